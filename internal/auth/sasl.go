package auth

import (
	"crypto/hmac"
	"crypto/sha256"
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

	// scramIterations is Kafka's default, and the least that its clients accept.
	scramIterations = 4096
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
		return a.newSCRAM(scram.SHA256)
	case scramSHA512:
		return a.newSCRAM(scram.SHA512)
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

type scramConversation struct {
	auth   *Authenticator
	server *scram.ServerConversation
}

// newSCRAM derives keys at each login, for real users and strangers alike, so
// neither the salt nor the delay tells them apart. Like Kafka, it takes
// passwords as they are, without SASLprep.
func (a *Authenticator) newSCRAM(hash scram.HashGeneratorFcn) (Conversation, error) {
	server, err := hash.NewServer(func(name string) (scram.StoredCredentials, error) {
		client, err := hash.NewClientUnprepped(name, a.find(name).password.Reveal(), "")
		if err != nil {
			return scram.StoredCredentials{}, err
		}
		salt := hmac.New(sha256.New, []byte(a.saltKey))
		salt.Write([]byte(name))
		return client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: string(salt.Sum(nil)), Iters: scramIterations})
	})
	if err != nil {
		return nil, err
	}
	return scramConversation{a, server.NewConversation()}, nil
}

func (c scramConversation) Step(message []byte) ([]byte, *User, error) {
	// The library's errors quote the client's message, which may hold a password.
	reply, err := c.server.Step(string(message))
	if err != nil || !actsAsSelf(c.server.AuthzID(), c.server.Username()) {
		return nil, nil, ErrCredentials
	}
	if !c.server.Valid() {
		return []byte(reply), nil, nil
	}
	return []byte(reply), c.auth.find(c.server.Username()).user, nil
}
