package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xdg-go/scram"
)

// ErrMechanism is returned for a SASL mechanism that is not on offer.
var ErrMechanism = errors.New("unsupported SASL mechanism")

const (
	plain       = "PLAIN"
	scramSHA256 = "SCRAM-SHA-256"
	scramSHA512 = "SCRAM-SHA-512"
)

// Conversation is the server's side of one SASL exchange.
type Conversation interface {
	// Step takes the client's next message and returns the reply. The exchange
	// is over once it returns a user or an error. The error is safe to log and
	// to send to the client.
	Step(message []byte) (reply []byte, user *User, err error)
}

// Mechanisms lists the SASL mechanisms on offer: none if there are no accounts.
func (a *Authenticator) Mechanisms() []string {
	if len(a.accounts) == 0 {
		return nil
	}
	return []string{plain, scramSHA256, scramSHA512}
}

// NewConversation starts an exchange, or fails with ErrMechanism.
func (a *Authenticator) NewConversation(mechanism string) (Conversation, error) {
	if !slices.Contains(a.Mechanisms(), mechanism) {
		return nil, fmt.Errorf("%w %.40q", ErrMechanism, mechanism)
	}
	switch mechanism {
	case scramSHA256:
		return &scramConversation{auth: a, hash: scram.SHA256}, nil
	case scramSHA512:
		return &scramConversation{auth: a, hash: scram.SHA512}, nil
	}
	return plainConversation{a}, nil
}

type plainConversation struct{ auth *Authenticator }

func (c plainConversation) Step(message []byte) ([]byte, *User, error) {
	fields := strings.SplitN(string(message), "\x00", 3)
	if len(fields) != 3 || !actsAsSelf(fields[0], fields[1]) {
		return nil, nil, ErrCredentials
	}
	user, err := c.auth.Password(fields[1], fields[2])
	return nil, user, err
}

// actsAsSelf refuses SASL's way of logging in as one user on behalf of another.
func actsAsSelf(actAs, name string) bool { return actAs == "" || actAs == name }
