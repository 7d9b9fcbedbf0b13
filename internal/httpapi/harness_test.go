package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/group"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
)

var spec = sync.OnceValues(func() (*openapi3.T, error) {
	openapi3filter.RegisterBodyDecoder("application/x-ndjson", openapi3filter.PlainBodyDecoder)
	openapi3filter.RegisterBodyDecoder("text/event-stream", openapi3filter.PlainBodyDecoder)
	document, err := openapi3.NewLoader().LoadFromData([]byte(openAPI))
	if err != nil {
		return nil, err
	}
	return document, document.Validate(context.Background())
})

// A testNode is a server on a real engine. It holds every response against openapi.yaml.
type testNode struct {
	*Server
	t      *testing.T
	spec   *openapi3.T
	engine *engine.Engine
	url    string
	// client is the node's own: closing any test server drops the default one's connections.
	client *http.Client
	// outage makes every request to the bucket fail.
	outage atomic.Bool
}

func newNode(t *testing.T, o Options, tweaks ...func(*engine.Options)) *testNode {
	t.Helper()
	n := newStandby(t, o)
	options := engine.Options{
		DataDirs: []string{t.TempDir()}, CheckInterval: 10 * time.Millisecond, Linger: time.Millisecond,
		Bucket: membucket.New().Connect(func(membucket.Request) (fault membucket.Fault) {
			if n.outage.Load() {
				fault.Err = errors.New("the bucket is away")
			}
			return fault
		}),
	}
	for _, tweak := range tweaks {
		tweak(&options)
	}
	var err error
	if n.engine, err = engine.Open(t.Context(), options); err != nil {
		t.Fatal(err)
	}
	groups := group.NewCoordinator(n.engine, n.opts.Logger)
	t.Cleanup(func() {
		n.outage.Store(false)
		groups.Close()
		if err := n.engine.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	n.Ready(n.engine, groups, nil)
	return n
}

func newStandby(t *testing.T, o Options) *testNode {
	t.Helper()
	if o.Auth == nil {
		o.Auth = must(auth.New())(t)
	}
	n := &testNode{Server: New(o), t: t, spec: must(spec())(t)}
	web := httptest.NewServer(n.Server)
	t.Cleanup(web.Close)
	n.url, n.client = web.URL, web.Client()
	return n
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func declare(topic string, overrides settings.Overrides) func(*engine.Options) {
	return func(o *engine.Options) { o.Topics = map[string]settings.Overrides{topic: overrides} }
}

// open sends a request such as "GET /v1/status", with headers such as "Accept: text/plain".
func (n *testNode) open(line string, body io.Reader, headers ...string) *http.Response {
	n.t.Helper()
	method, target, _ := strings.Cut(line, " ")
	request := must(http.NewRequestWithContext(n.t.Context(), method, n.url+target, body))(n.t)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if request.Header.Set(name, value); name == "Host" {
			request.Host = value
		}
	}
	response := must(n.client.Do(request))(n.t)
	n.t.Cleanup(func() { response.Body.Close() })
	return response
}

type answer struct {
	*http.Response
	t    *testing.T
	text string
}

func (n *testNode) do(line, body string, headers ...string) answer {
	n.t.Helper()
	response := n.open(line, strings.NewReader(body), headers...)
	a := answer{response, n.t, string(must(io.ReadAll(response.Body))(n.t))}
	_, pattern := n.mux.Handler(response.Request)
	path := n.spec.Paths.Value(specPath(pattern))
	if path == nil || path.GetOperation(response.Request.Method) == nil {
		return a
	}
	route := &routers.Route{Spec: n.spec, Operation: path.GetOperation(response.Request.Method)}
	err := openapi3filter.ValidateResponse(n.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: response.Request, Route: route},
		Status:                 a.StatusCode, Header: a.Header, Body: io.NopCloser(strings.NewReader(a.text)),
		Options: &openapi3filter.Options{IncludeResponseStatus: true},
	})
	if err != nil {
		n.t.Errorf("%s departs from openapi.yaml: %v", line, err)
	}
	return a
}

func specPath(pattern string) string {
	return strings.ReplaceAll(strings.TrimPrefix(pattern, "GET "), "...", "")
}

// is checks the status, and that the body mentions each text.
func (a answer) is(status int, mentions ...string) answer {
	a.t.Helper()
	ok := a.StatusCode == status
	for _, text := range mentions {
		ok = ok && strings.Contains(a.text, text)
	}
	if !ok {
		a.t.Errorf("%s %s: got %d %.300s, want %d with %q", a.Request.Method, a.Request.URL.RequestURI(), a.StatusCode, a.text, status, mentions)
	}
	return a
}

func decode[T any](a answer) (document T) {
	a.t.Helper()
	if err := json.Unmarshal([]byte(a.text), &document); err != nil {
		a.t.Fatalf("%v in %s", err, a.text)
	}
	return document
}

const (
	asText   = "Content-Type: text/plain; charset=utf-8"
	asJSON   = "Content-Type: application/json"
	asNDJSON = "Content-Type: application/x-ndjson"
)

func (n *testNode) post(topic, lines string) {
	n.t.Helper()
	n.do("POST /v1/topics/"+topic+"/records", lines, asText).is(200)
}

// records reads partition 0.
func (n *testNode) records(topic, query string) (records []api.Record) {
	n.t.Helper()
	for line := range strings.Lines(n.do("GET /v1/topics/"+topic+"/partitions/0/records?"+query, "").is(200).text) {
		var document map[string]any
		if err := errors.Join(json.Unmarshal([]byte(line), &document), n.spec.Components.Schemas["Record"].Value.VisitJSON(document)); err != nil {
			n.t.Fatalf("%s is no Record of openapi.yaml: %v", line, err)
		}
		records = append(records, must(api.ParseRecord([]byte(line)))(n.t))
	}
	return records
}

// values joins the values of partition 0 with "|".
func (n *testNode) values(topic, query string) string {
	n.t.Helper()
	var values []string
	for _, r := range n.records(topic, query) {
		values = append(values, string(r.Value))
	}
	return strings.Join(values, "|")
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the condition never held")
		}
	}
}
