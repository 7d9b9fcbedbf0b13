package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
)

// maxDocumentBytes bounds a body that holds settings or offsets.
const maxDocumentBytes = 1 << 20

// A call is one request on its way through a handler.
type call struct {
	*backend
	server *Server
	w      http.ResponseWriter
	r      *http.Request
	user   *auth.User
	query  url.Values
	// fromPeer is set on a question from another node, which has no user.
	fromPeer bool
}

func (c *call) parseQuery(params []string) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return api.Errorf(api.BadRequest, "bad query: %v", err)
	}
	for name, values := range c.query {
		if !slices.Contains(params, name) {
			return api.Errorf(api.BadRequest, "unknown parameter %.60q%s", name, settings.Suggest(name, params))
		}
		if len(values) > 1 {
			return api.Errorf(api.BadRequest, "parameter %s is given %d times", name, len(values))
		}
	}
	return nil
}

// number returns a parameter that counts from 0, or -1 if it is absent or empty.
func (c *call) number(name string) (int32, error) {
	if c.query.Get(name) == "" {
		return -1, nil
	}
	return parseNumber(name, c.query.Get(name))
}

func parseNumber(name, text string) (int32, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, api.Errorf(api.BadRequest, "%s: %.60q is not a number from 0 to %d", name, text, math.MaxInt32)
	}
	return int32(n), nil
}

// key returns the key parameter, or nil if it is absent. An empty key is a key.
func (c *call) key() []byte {
	if !c.query.Has("key") {
		return nil
	}
	return []byte(c.query.Get("key"))
}

func (c *call) forbid(format string, args ...any) error {
	return api.Errorf(api.Forbidden, "user %q may not %s", c.user.Name, fmt.Sprintf(format, args...))
}

var verbs = map[auth.Right]string{auth.Read: "read", auth.Append: "append to", auth.Admin: "administer"}

// checkTopic passes a legal name on which the user holds a right. A user
// without it cannot tell whether the topic exists.
func (c *call) checkTopic(right auth.Right, name string) error {
	if err := settings.CheckTopicName(name); err != nil {
		return err
	}
	if !c.user.CanTopic(right, name) {
		return c.forbid("%s topic %q", verbs[right], name)
	}
	return nil
}

func (c *call) topic(right auth.Right, name string) (*engine.Topic, error) {
	if err := c.checkTopic(right, name); err != nil {
		return nil, err
	}
	return c.engine.Topic(name)
}

// place returns the partition that the path names.
func (c *call) place(right auth.Right) (place, error) {
	topic, err := c.topic(right, c.r.PathValue("topic"))
	if err != nil {
		return place{}, err
	}
	n, err := parseNumber("partition", c.r.PathValue("n"))
	if err != nil {
		return place{}, err
	}
	_, err = topic.Partition(n)
	return placeOf(topic, n), err
}

// selectPlaces returns one partition of a topic or, given nil, all.
func selectPlaces(topic *engine.Topic, partition *int32) ([]place, error) {
	if partition == nil {
		return placesOf(topic), nil
	}
	_, err := topic.Partition(*partition)
	return []place{placeOf(topic, *partition)}, err
}

// bounded returns the request's context, limited to maxWait.
func (c *call) bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.r.Context(), maxWait)
}

// untilStop returns the request's context, which also ends when the server stops.
func (c *call) untilStop() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(c.r.Context())
	unhook := context.AfterFunc(c.server.stopping, cancel)
	return ctx, func() {
		unhook()
		cancel()
	}
}

// readDocument decodes a JSON body. An empty one leaves the document as it is.
func readDocument[T any](c *call, into *T) error {
	memory := c.server.reserve(false)
	defer memory.release()
	body, err := c.readBody(memory, min(maxDocumentBytes, c.server.opts.MaxBodyBytes))
	if body = bytes.TrimSpace(bytes.TrimPrefix(body, byteOrderMark)); err != nil || len(body) == 0 {
		return err
	}
	if err := api.Decode(body, into); err != nil {
		return api.Errorf(api.BadRequest, "%v", err)
	}
	return nil
}

func reply[T any](w http.ResponseWriter, status int, document T) error {
	body, err := json.Marshal(document)
	if err != nil {
		return err
	}
	send(w, status, "application/json", append(body, '\n'))
	return nil
}

// send writes a whole response. If that fails, there is nobody left to tell.
func send(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(maxStall))
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
