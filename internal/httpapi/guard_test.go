package httpapi

import (
	"encoding/base64"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tierlog/tierlog/internal/auth"
)

// everyRequest lists a request for each operation, and for the mounted handlers.
func everyRequest() []string {
	lines := []string{"GET /metrics", "GET /", "GET /ui/page.js"}
	fill := strings.NewReplacer("{topic}", "t", "{n}", "0", "{key...}", "k", "{group}", "g")
	for path, operations := range routes {
		for method := range operations {
			lines = append(lines, method+" "+fill.Replace(path))
		}
	}
	return lines
}

var mounted = Options{Metrics: http.HandlerFunc(alive), Page: http.HandlerFunc(alive)}

func TestOpenAPIListsExactlyTheRoutes(t *testing.T) {
	served := map[string][]string{"GET /healthz": nil, "GET /readyz": nil, "GET /metrics": nil}
	for path, operations := range routes {
		for method, op := range operations {
			served[method+" "+specPath(path)] = op.params
		}
	}
	document, described := must(spec())(t), map[string][]string{}
	for path, item := range document.Paths.Map() {
		for method, op := range item.Operations() {
			var params []string
			for _, p := range op.Parameters {
				if p.Value.In == "query" {
					params = append(params, p.Value.Name)
				}
			}
			described[method+" "+path] = params
		}
	}
	if diff := cmp.Diff(served, described); diff != "" {
		t.Error(diff)
	}
	codes := document.Components.Schemas["Error"].Value.Properties["code"].Value.Enum
	for code := range maps.Keys(statuses) {
		if !slices.Contains(codes, any(string(code))) || len(codes) != len(statuses) {
			t.Errorf("%s against %v", code, codes)
		}
	}

	n := newNode(t, Options{})
	n.do("GET /openapi.yaml", "").is(200, openAPI)
	n.do("GET /v2/status", "").is(404, `"not_found"`)
	if allow := n.do("POST /v1/topics/t", "").is(405).Header.Get("Allow"); allow != "DELETE, GET, PATCH, PUT" {
		t.Errorf("Allow: %s", allow)
	}
}

func basic(user, password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestEveryRequestNeedsCredentialsAndTheRight(t *testing.T) {
	o, password, all := mounted, auth.NewSecret("secret"), auth.Grants{auth.Admin: {auth.Everything}}
	o.Auth = must(auth.New(
		auth.Account{Name: "root", Password: password, Topics: all, Groups: all},
		auth.Account{Name: "outsider", Password: password, Topics: auth.Grants{auth.Read: {"other"}}},
		auth.Account{Name: "writer", Password: password, Topics: auth.Grants{auth.Append: {"t"}}},
		auth.Account{Name: "reader", Password: password, Topics: auth.Grants{auth.Read: {"t"}}, Groups: auth.Grants{auth.Read: {"g"}}},
	))(t)
	n := newNode(t, o)
	root := basic("root", "secret")
	n.do("POST /v1/topics/t/records?key=k", "v", root).is(200)
	n.do("POST /v1/topics/hidden/records", "v", root).is(200)
	n.do("PUT /v1/groups/g/offsets", `{"offsets":[{"topic":"t","offset":0},{"topic":"hidden","offset":0}]}`, root).is(200)

	anyUser := []string{"GET /", "GET /ui/page.js", "GET /v1/status", "GET /v1/topics", "GET /v1/groups"}
	allowed := map[string][]string{
		"outsider": nil,
		"writer":   {"GET /v1/topics/t", "POST /v1/topics/t/records", "POST /v1/flush"},
		"reader":   {"GET /v1/topics/t", readT, "GET /v1/topics/t/keys/k", "GET /v1/groups/g/offsets", "PUT /v1/groups/g/offsets"},
	}
	for _, line := range everyRequest() {
		if n.do(line, "").is(401).Header.Get("WWW-Authenticate") == "" {
			t.Errorf("%s: no challenge", line)
		}
		n.do(line, "", basic("root", "wrong")).is(401)
		for user, lines := range allowed {
			a := n.do(line, `{"offsets":[{"topic":"t","offset":0}]}`, basic(user, "secret"))
			want := slices.Contains(lines, line) || slices.Contains(anyUser, line)
			if want && a.StatusCode/100 != 2 || !want && a.StatusCode != 403 || strings.Contains(a.text, "hidden") {
				t.Errorf("%s as %s: got %d %s", line, user, a.StatusCode, a.text)
			}
		}
	}
	n.do("PUT /v1/groups/g/offsets", `{"offsets":[{"topic":"hidden","offset":1}]}`, basic("reader", "secret")).is(403)
	n.do("GET /metrics", "", root).is(200)
	n.do("GET /readyz", "").is(200)
}

func TestOtherOriginsAreKeptOut(t *testing.T) {
	o := mounted
	o.Loopback = true
	n := newNode(t, o)
	for _, line := range everyRequest() {
		for _, header := range []string{
			"Origin: http://elsewhere.example", "Origin: null", "Origin: http://127.0.0.1:1",
			"Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site",
			"Host: rebound.example:8092", "Host: localhost.example", "Host: notlocalhost",
		} {
			n.do(line, "", header).is(403)
		}
	}
	for _, header := range []string{"Origin: " + n.url, "Sec-Fetch-Site: same-origin", "Sec-Fetch-Site: none", "Host: LocalHost:1", "Host: [::1]:8092"} {
		n.do("GET /v1/status", "", header).is(200)
	}
	link := []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}
	n.do("GET /", "", link...).is(200)
	n.do("POST /v1/flush", "", link...).is(403)
	newNode(t, Options{}).do("GET /v1/status", "", "Host: tierlog.example").is(200)
}

func TestProbes(t *testing.T) {
	standby, stopping := newStandby(t, mounted), newNode(t, mounted)
	stopping.do("GET /readyz", "").is(200)
	stopping.Stop()
	for _, n := range []*testNode{standby, stopping} {
		n.do("GET /healthz", "").is(200)
		n.do("GET /readyz", "").is(503)
		n.do("POST /v1/topics/t/records", "x").is(503, `"busy"`)
		for path, want := range map[string]int{"/healthz": 200, "/readyz": 503, "/metrics": 200, "/v1/status": 404, "/": 404} {
			w := httptest.NewRecorder()
			if n.Probes().ServeHTTP(w, httptest.NewRequest("GET", path, nil)); w.Code != want {
				t.Errorf("%s among the probes: got %d", path, w.Code)
			}
		}
	}
}
