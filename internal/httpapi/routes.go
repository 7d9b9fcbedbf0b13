package httpapi

import (
	_ "embed"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
)

//go:embed openapi.yaml
var openAPI string

// An operation is one method of one path of the API.
type operation struct {
	// params are the query parameters that it takes; any other is refused.
	params []string
	// handle returns an error only while it has not begun its response.
	handle func(*call) error
}

var routes = map[string]map[string]operation{
	"/v1/status": {"GET": {nil, (*call).status}},
	"/v1/flush":  {"POST": {nil, (*call).flush}},
	"/v1/topics": {"GET": {nil, (*call).listTopics}},
	"/v1/topics/{topic}": {
		"GET":    {nil, (*call).showTopic},
		"PUT":    {nil, (*call).createTopic},
		"PATCH":  {nil, (*call).alterTopic},
		"DELETE": {nil, (*call).deleteTopic},
	},
	"/v1/topics/{topic}/records": {
		"POST": {[]string{"format", "key", "partition", "acks"}, (*call).appendRecords},
	},
	"/v1/topics/{topic}/partitions/{n}/records": {
		"GET":    {[]string{"from", "epoch", "to", "key", "limit", "wait"}, (*call).readRecords},
		"DELETE": {[]string{"to"}, (*call).trim},
	},
	"/v1/topics/{topic}/keys/{key...}": {"GET": {[]string{"partition"}, (*call).getKey}},
	"/v1/groups":                       {"GET": {nil, (*call).listGroups}},
	"/v1/groups/{group}":               {"DELETE": {nil, (*call).deleteGroup}},
	"/v1/groups/{group}/offsets": {
		"GET": {nil, (*call).showGroup},
		"PUT": {nil, (*call).commitOffsets},
	},
}

func (s *Server) newMux() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", alive)
	mux.HandleFunc("GET /readyz", s.ready)
	for path, operations := range routes {
		mux.Handle(path, s.guarded(func(c *call) error { return c.dispatch(operations) }))
	}
	mux.Handle("GET /openapi.yaml", s.guarded(func(c *call) error {
		c.w.Header().Set("Content-Type", "application/yaml")
		_, _ = io.WriteString(c.w, openAPI) // the client has gone
		return nil
	}))
	if s.opts.Metrics != nil {
		mux.Handle("GET /metrics", s.guarded(func(c *call) error {
			if !c.user.CanCluster(auth.Read) {
				return c.forbid("read every topic, which the metrics cover")
			}
			s.opts.Metrics.ServeHTTP(c.w, c.r)
			return nil
		}))
	}
	if s.opts.Page != nil {
		page := s.guarded(func(c *call) error {
			s.opts.Page.ServeHTTP(c.w, c.r)
			return nil
		})
		mux.Handle("GET /{$}", page)
		mux.Handle("GET /ui/", page)
	}
	mux.Handle("/", s.guarded(func(c *call) error {
		return api.Errorf(api.NotFound, "there is no %.200q; /openapi.yaml lists the routes", c.r.URL.Path)
	}))
	return mux
}

func (c *call) dispatch(operations map[string]operation) (err error) {
	op, ok := operations[c.r.Method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(operations)), ", ")
		c.w.Header().Set("Allow", allowed)
		return api.Errorf(api.MethodNotAllowed, "this path takes %s", allowed)
	}
	if err := c.parseQuery(op.params); err != nil {
		return err
	}
	if c.backend, err = c.server.serving(); err != nil {
		return err
	}
	return op.handle(c)
}

// serving returns the backend, or the reason why the node is not ready.
func (s *Server) serving() (*backend, error) {
	b := s.backend.Load()
	switch {
	case s.stopping.Err() != nil:
		return nil, api.Errorf(api.Busy, "the server is stopping")
	case b == nil:
		return nil, api.Errorf(api.Busy, "the server is starting, or waits as a standby for the bucket's lease")
	}
	return b, nil
}

func alive(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, "ok\n") // the client has gone
}

func (s *Server) ready(w http.ResponseWriter, r *http.Request) {
	if _, err := s.serving(); err != nil {
		s.fail(w, r, err)
		return
	}
	alive(w, r)
}
