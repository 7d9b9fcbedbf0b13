package httpapi

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
)

const (
	// askToRead names the question whose answer is a stream, as the client gets it.
	askToRead = "read"
	// relayBytes is all that a read holds on a node that only passes it on.
	relayBytes = 32 << 10
)

type readRequest struct {
	Place place
	Query url.Values
	// Events asks for server-sent events.
	Events bool
}

// readRecords has the partition's leader serve a read. Once it has begun, a
// change of leader ends it as any failure does, and the client resumes.
func (c *call) readRecords() error {
	p, err := c.place(auth.Read)
	if err != nil {
		return err
	}
	if id := c.r.Header.Get("Last-Event-ID"); id != "" {
		offset, epoch, _ := strings.Cut(id, ":")
		c.query.Set("from", offset)
		c.query.Set("epoch", epoch)
	}
	in := readRequest{p, c.query, strings.Contains(strings.ToLower(c.r.Header.Get("Accept")), "text/event-stream")}
	out := &stream{w: c.w, events: in.Events}
	ctx, cancel := c.untilStop()
	defer cancel()
	err = c.atLeader(ctx, p, func(node int32) error {
		if node == c.engine.NodeID() {
			return c.serveRead(in)
		}
		return forward(ctx, c, node, askToRead, in, out.relay)
	})
	if err == nil || !in.Events || !c.engine.Clustered() {
		return err
	}
	// An EventSource tries again after a broken stream, but never after a 503.
	failure := c.server.explain(c.r, err)
	if statuses[failure.Code] == http.StatusServiceUnavailable {
		out.finish(failure)
	}
	return failure
}

// relay passes on the stream of another node. If that breaks, so does this one.
func (s *stream) relay(from *http.Response) error {
	for _, name := range []string{api.HeaderFrom, api.HeaderTo} {
		s.w.Header()[name] = from.Header[name]
	}
	buffer := make([]byte, relayBytes)
	err := s.flush()
	for err == nil {
		var n int
		n, err = from.Body.Read(buffer)
		if s.pending = buffer[:n]; s.flush() != nil {
			err = errGone
		}
	}
	if !errors.Is(err, io.EOF) {
		panic(http.ErrAbortHandler)
	}
	return nil
}
