package auth

import (
	"fmt"
	"os"
	"strings"
)

// Secret holds a password. Printing, logging or marshalling it, or a struct
// that contains it, does not show the password.
type Secret struct {
	// Behind a pointer, even reflection by fmt prints only an address.
	text *string
}

// NewSecret wraps text.
func NewSecret(text string) Secret { return Secret{&text} }

// SecretFromFile reads a secret, less the byte order mark and line ends that editors add.
func SecretFromFile(path string) (Secret, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Secret{}, err
	}
	text := strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
	if text == "" {
		return Secret{}, fmt.Errorf("%s is empty", path)
	}
	return NewSecret(text), nil
}

// Reveal returns the password, or "" if there is none.
func (s Secret) Reveal() string {
	if s.text == nil {
		return ""
	}
	return *s.text
}
