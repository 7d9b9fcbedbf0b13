package manifest

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
)

// TopicID names one life of a topic: a topic that is deleted and created again
// gets a new id. Its text form is 32 hex digits.
type TopicID [16]byte

// NewTopicID returns a random id.
func NewTopicID() (id TopicID) {
	rand.Read(id[:])
	return id
}

// String returns the text form, as it appears in object keys.
func (id TopicID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (id TopicID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *TopicID) UnmarshalText(text []byte) error {
	raw, err := hex.AppendDecode(nil, text)
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("topic id %q is not 32 hex digits", text)
	}
	*id = TopicID(raw)
	return nil
}
