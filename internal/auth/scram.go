package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"hash"
	"strings"

	"github.com/xdg-go/scram"
)

// scramIterations is Kafka's default, and the least that its clients accept.
const scramIterations = 4096

// scramConversation leaves the first message to the library, and checks the
// final one itself. Older versions of librdkafka, and so the kcat of many
// distributions, repeat their nonce there, which the library refuses. That is
// harmless, since the proof still covers the server's fresh nonce.
type scramConversation struct {
	auth  *Authenticator
	hash  scram.HashGeneratorFcn
	steps int

	// The first message sets the rest.
	user                     *User
	keys                     scram.StoredCredentials
	header                   string
	clientNonce, serverNonce string
	transcript               string
}

func (c *scramConversation) Step(message []byte) ([]byte, *User, error) {
	switch c.steps++; {
	case c.steps == 1:
		if challenge, ok := c.challenge(string(message)); ok {
			return []byte(challenge), nil, nil
		}
	case c.steps == 2 && c.transcript != "":
		if signature, ok := c.verify(string(message)); ok {
			return []byte(signature), c.user, nil
		}
	}
	// The cause is not given: it would quote the message, which may hold a password.
	return nil, nil, ErrCredentials
}

func (c *scramConversation) challenge(first string) (string, bool) {
	server, err := c.hash.NewServer(c.deriveKeys)
	if err != nil {
		return "", false
	}
	c.serverNonce = rand.Text()
	opening := server.WithNonceGenerator(func() string { return c.serverNonce }).NewConversation()
	challenge, err := opening.Step(first)
	if err != nil || !actsAsSelf(opening.AuthzID(), opening.Username()) {
		return "", false
	}
	// Having been accepted, it is "binding,identity,n=name,r=nonce" and any extensions.
	fields := strings.SplitN(first, ",", 5)
	c.header, c.clientNonce = fields[0]+","+fields[1]+",", strings.TrimPrefix(fields[3], "r=")
	c.transcript = first[len(c.header):] + "," + challenge
	return challenge, true
}

// deriveKeys runs at each login, for real users and strangers alike, so that
// neither the salt nor the delay tells them apart. Like Kafka, it takes
// passwords as they are, without SASLprep.
func (c *scramConversation) deriveKeys(name string) (scram.StoredCredentials, error) {
	account := c.auth.find(name)
	client, err := c.hash.NewClientUnprepped(name, account.password.Reveal(), "")
	if err != nil {
		return c.keys, err
	}
	salt := sign(sha256.New, []byte(c.auth.saltKey), name)
	c.user = account.user
	c.keys, err = client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: string(salt), Iters: scramIterations})
	return c.keys, err
}

// verify checks the client's proof as RFC 5802 says, and returns the server's.
func (c *scramConversation) verify(final string) (string, bool) {
	signed, encodedProof, _ := strings.Cut(final, ",p=")
	binding, rest, _ := strings.Cut(signed, ",r=")
	nonce, _, _ := strings.Cut(rest, ",")
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	sent := c.clientNonce + c.serverNonce
	if err != nil || len(proof) != len(c.keys.StoredKey) ||
		binding != "c="+base64.StdEncoding.EncodeToString([]byte(c.header)) ||
		nonce != sent && nonce != c.clientNonce+sent {
		return "", false
	}
	transcript := c.transcript + "," + signed
	clientKey := sign(c.hash, c.keys.StoredKey, transcript)
	subtle.XORBytes(clientKey, clientKey, proof)
	digest := c.hash()
	digest.Write(clientKey)
	if !hmac.Equal(digest.Sum(nil), c.keys.StoredKey) {
		return "", false
	}
	return "v=" + base64.StdEncoding.EncodeToString(sign(c.hash, c.keys.ServerKey, transcript)), true
}

func sign(newHash func() hash.Hash, key []byte, text string) []byte {
	mac := hmac.New(newHash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
