// Package auth decides who a client is and what it may do. The Kafka and HTTP
// listeners share one Authenticator and one TLS configuration.
package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
)

// ErrCredentials is the answer to every failed login. It does not reveal
// whether the user exists.
var ErrCredentials = errors.New("wrong user name or password")

// Account describes one user.
type Account struct {
	Name string
	// Password is unset for a user who logs in only with a client certificate.
	Password       Secret
	Topics, Groups Grants
}

// Authenticator holds the accounts. It is safe for concurrent use.
type Authenticator struct {
	accounts  map[string]*account
	anonymous *User
	// stranger stands in for unknown users, so that they fail by the same steps.
	stranger *account
	saltKey  string
}

type account struct {
	user     *User
	password Secret
	digest   [sha256.Size]byte
}

// New returns an Authenticator. With no accounts, every client has every right.
func New(accounts ...Account) (*Authenticator, error) {
	a := &Authenticator{
		accounts: make(map[string]*account, len(accounts)),
		stranger: newAccount(nil, Secret{}),
		saltKey:  rand.Text(),
	}
	for _, c := range accounts {
		if c.Name == "" || a.accounts[c.Name] != nil {
			return nil, fmt.Errorf("user name %q is empty or used twice", c.Name)
		}
		a.accounts[c.Name] = newAccount(&User{c.Name, c.Topics, c.Groups}, c.Password)
	}
	if len(accounts) == 0 {
		all := Grants{Admin: {Everything}}
		a.anonymous = &User{"anonymous", all, all}
	}
	return a, nil
}

// newAccount gives a user without a password one that nobody knows.
func newAccount(user *User, password Secret) *account {
	if password.Reveal() == "" {
		password = NewSecret(rand.Text())
	}
	return &account{user, password, sha256.Sum256([]byte(password.Reveal()))}
}

func (a *Authenticator) find(name string) *account {
	if found := a.accounts[name]; found != nil {
		return found
	}
	return a.stranger
}

// Anonymous returns the user of a client without credentials: one with every
// right if there are no accounts, else nil.
func (a *Authenticator) Anonymous() *User { return a.anonymous }

// Password returns the user with this name and password, or ErrCredentials.
// The time it takes says nothing about the right password.
func (a *Authenticator) Password(name, password string) (*User, error) {
	found, digest := a.find(name), sha256.Sum256([]byte(password))
	if subtle.ConstantTimeCompare(digest[:], found.digest[:]) == 0 {
		return nil, ErrCredentials
	}
	return found.user, nil
}

// Certificate returns the user named by the common name of a verified client
// certificate. Failing that it returns Anonymous.
func (a *Authenticator) Certificate(state tls.ConnectionState) *User {
	if len(state.VerifiedChains) > 0 {
		if found := a.accounts[state.VerifiedChains[0][0].Subject.CommonName]; found != nil {
			return found.user
		}
	}
	return a.anonymous
}
