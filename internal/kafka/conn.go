package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/record"
)

const (
	// maxControlBytes bounds every request but Produce. kmsg checks each length
	// against the bytes that remain, so decoding allocates in proportion to it.
	maxControlBytes = 1 << 20
	// maxLoginBytes bounds a frame from a client that is not yet known.
	maxLoginBytes = 16 << 10
	// loginTimeout bounds the TLS handshake and SASL together.
	loginTimeout = 10 * time.Second
	// maxRequestEntries bounds the topics, partitions and other array elements of a request.
	maxRequestEntries = 50_000
)

var (
	errUnsupported     = errors.New("unsupported request")
	errUnauthenticated = errors.New("request before authentication")
	errTooManyEntries  = fmt.Errorf("request has more than %d topics, partitions and other entries", maxRequestEntries)
)

// header is the start of a request.
type header struct {
	key, version  int16
	correlationID int32
	flexible      bool
}

// conn is one client's connection. It belongs to the goroutine that runs serve.
type conn struct {
	*Server
	socket net.Conn
	in     *frameReader
	out    *sender
	broker endpoint // our address, as this client is told it

	user     *auth.User // nil until the client may make requests
	login    login
	clientID string
	software string // the client library, if it has said

	batch      [1]record.Batch // the argument of Append, which would otherwise be allocated
	poll       pollState
	turnedAway turnedAway // stays nil on a single node

	answering share // of Server.answers, for the request being handled
}

func newConn(s *Server, socket net.Conn, advertised endpoint) *conn {
	if s.opts.TLS != nil {
		socket = tls.Server(socket, s.opts.TLS)
	}
	stall := min(maxStall, s.opts.IdleTimeout)
	return &conn{
		Server: s,
		socket: socket,
		in:     newFrameReader(s.stopping, socket, s.budget, s.opts.IdleTimeout, stall),
		out:    newSender(s.running, socket, stall),
		broker: advertised,
	}
}

func (c *conn) serve() {
	defer c.socket.Close()
	defer context.AfterFunc(c.stopping, c.in.interrupt)()
	err := c.greet()
	for err == nil {
		err = c.step()
	}
	c.in.close()
	c.out.close()
	if !isHangUp(err) {
		c.warn("closed a Kafka connection", "client", c.socket.RemoteAddr(), "client_id", c.clientID, "error", err)
	}
}

// isHangUp reports whether err is an ordinary end of a connection.
func isHangUp(err error) bool {
	for _, ordinary := range []error{
		io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, os.ErrDeadlineExceeded,
		context.Canceled, syscall.ECONNRESET, syscall.EPIPE,
	} {
		if errors.Is(err, ordinary) {
			return true
		}
	}
	return false
}

// greet learns what can be known of a client before its first request.
func (c *conn) greet() (err error) {
	if c.broker == (endpoint{}) {
		if c.broker, err = parseEndpoint(c.socket.LocalAddr().String()); err != nil {
			return fmt.Errorf("no address to advertise: %w", err)
		}
	}
	c.in.cutoff = time.Now().Add(min(loginTimeout, c.opts.IdleTimeout))
	if secure, ok := c.socket.(*tls.Conn); ok {
		ctx, cancel := context.WithDeadline(c.stopping, c.in.cutoff)
		defer cancel()
		if err := secure.HandshakeContext(ctx); err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
		c.become(c.opts.Auth.Certificate(secure.ConnectionState()))
	} else {
		c.become(c.opts.Auth.Anonymous())
	}
	return nil
}

// become sets who the client is; nil means that it has yet to prove it.
func (c *conn) become(user *auth.User) {
	if c.user = user; user != nil {
		c.in.cutoff = time.Time{}
	}
}

// step handles one frame. An error ends the connection.
func (c *conn) step() error {
	if !c.in.ready() || c.out.full() {
		c.in.done()
		if err := c.out.flush(); err != nil {
			return err
		}
	}
	limits := c.limits
	if c.user == nil {
		limits = frameLimits{produce: maxLoginBytes, other: maxLoginBytes}
	}
	frame, err := c.in.next(limits)
	if err != nil {
		return err
	}
	return c.handle(frame)
}

func (c *conn) handle(frame []byte) error {
	if c.login.bareTokens {
		return c.bareToken(frame)
	}
	d := decoder{rest: frame}
	h := header{key: d.int16(), version: d.int16(), correlationID: d.int32()}
	if id := d.string(); id != c.clientID {
		c.clientID = strings.Clone(id)
	}
	if d.failed {
		return fmt.Errorf("%w: its header is cut short", errMalformed)
	}
	if h.key < 0 || int(h.key) >= len(c.apis) || c.apis[h.key].handle == nil {
		return fmt.Errorf("%w: %s (key %d)", errUnsupported, kmsg.NameForKey(h.key), h.key)
	}
	api := &c.apis[h.key]
	if h.version < api.min || h.version > api.max {
		if h.key == apiVersionsKey {
			return c.refuseAPIVersions(h)
		}
		return fmt.Errorf("%w: %s v%d", errUnsupported, api.key.Name(), h.version)
	}
	if c.user == nil && !api.beforeLogin {
		return fmt.Errorf("%w: %s", errUnauthenticated, api.key.Name())
	}
	h.flexible = h.version >= api.firstFlexible
	d.flexible = h.flexible
	if d.skipTags(); d.failed {
		return fmt.Errorf("%w: its header is cut short", errMalformed)
	}
	if err := api.handle(c, h, d.rest); err != nil {
		return fmt.Errorf("%s v%d: %w", api.key.Name(), h.version, err)
	}
	return nil
}

func (c *conn) respond(h header, response kmsg.Response) error {
	o := c.out.outbox()
	o.beginResponse(h)
	response.SetVersion(h.version)
	buf := response.AppendTo(o.buf)
	if buf == nil {
		o.dropFrame()
		return fmt.Errorf("%w: it names something too long to repeat", errMalformed)
	}
	o.buf = buf
	o.endFrame()
	return nil
}
