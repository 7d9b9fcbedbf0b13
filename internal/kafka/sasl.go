package kafka

import (
	"bytes"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// login is the state of a connection's SASL exchange. There is at most one:
// sessions do not expire, so no client has cause to authenticate again.
type login struct {
	begun        bool
	conversation auth.Conversation // nil unless the exchange is under way
	bareTokens   bool              // after a v0 handshake, each frame is a token and not a request
	failure      error             // closes the connection once the client has been told
}

func (c *conn) saslHandshake(request *kmsg.SASLHandshakeRequest) *kmsg.SASLHandshakeResponse {
	response := kmsg.NewPtrSASLHandshakeResponse()
	response.SupportedMechanisms = c.opts.Auth.Mechanisms()
	if c.login.begun {
		response.ErrorCode = kerr.IllegalSaslState.Code
		c.login.failure = fmt.Errorf("second handshake: %w", kerr.IllegalSaslState)
		return response
	}
	conversation, err := c.opts.Auth.NewConversation(request.Mechanism)
	if err != nil {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		c.login.failure = err
		return response
	}
	c.login = login{begun: true, conversation: conversation, bareTokens: request.Version == 0}
	c.user = nil // a client certificate gives way to the name that SASL proves
	return response
}

func (c *conn) saslAuthenticate(request *kmsg.SASLAuthenticateRequest) *kmsg.SASLAuthenticateResponse {
	response := kmsg.NewPtrSASLAuthenticateResponse()
	if c.login.conversation == nil {
		c.login.failure = refuse(kerr.IllegalSaslState, "no SASL exchange is under way")
	} else {
		response.SASLAuthBytes, c.login.failure = c.converse(request.SASLAuthBytes)
	}
	response.ErrorCode, response.ErrorMessage = describeError(c.login.failure)
	return response
}

// bareToken continues an exchange that has no way to report a failure.
func (c *conn) bareToken(token []byte) error {
	reply, err := c.converse(bytes.Clone(token))
	if err != nil {
		return err
	}
	o := c.out.outbox()
	o.beginFrame()
	o.buf = append(o.buf, reply...)
	o.endFrame()
	return nil
}

func (c *conn) converse(token []byte) ([]byte, error) {
	reply, user, err := c.login.conversation.Step(token)
	if err != nil {
		return nil, refuse(kerr.SaslAuthenticationFailed, "authentication failed: %v", err)
	}
	if user != nil {
		c.login = login{begun: true}
		c.become(user)
	}
	return reply, nil
}
