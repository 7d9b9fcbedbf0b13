package settings

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// ErrTopicName is matched by the errors of CheckTopicName.
var ErrTopicName = errors.New("invalid topic name")

const maxTopicNameBytes = 249

// CheckTopicName applies Kafka's rules. A name that passes is safe in a path.
func CheckTopicName(name string) error {
	switch {
	case name == "" || len(name) > maxTopicNameBytes:
		return fmt.Errorf("%w: it must have 1 to %d characters", ErrTopicName, maxTopicNameBytes)
	case name == "." || name == "..":
		return fmt.Errorf("%w %q: it is a directory's name", ErrTopicName, name)
	case strings.ContainsFunc(name, illegalInTopicName):
		return fmt.Errorf("%w %q: only ASCII letters, digits, '.', '_' and '-' are allowed", ErrTopicName, name)
	}
	return nil
}

func illegalInTopicName(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
}

// maxSuggestBytes bounds the names that Suggest spends time on.
const maxSuggestBytes = 128

// Suggest returns a clause to append to an error about an unknown name. It
// offers the nearest candidate, or is empty if none is near.
func Suggest(name string, candidates []string) string {
	if len(name) > maxSuggestBytes {
		return ""
	}
	nearest, least := "", max(2, len(name)/2)+1
	for _, candidate := range candidates {
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); d < least {
			nearest, least = candidate, d
		}
	}
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", nearest)
}
