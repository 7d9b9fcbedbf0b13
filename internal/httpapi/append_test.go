package httpapi

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
)

func TestBodiesAreCutByContentType(t *testing.T) {
	n := newNode(t, Options{})
	for topic, c := range map[string]struct{ header, body, want string }{
		"text":         {asText, "a\n\n b \nc", "a|| b |c"},
		"windows":      {"Content-Type: Text/Plain", "\ufeffa\r\nb\r\r\n", "a|b\r"},
		"not-utf8":     {asText, "\xff\xfe\x00\n", "\xff\xfe\x00"},
		"nothing":      {asText, "", ""},
		"ndjson":       {asNDJSON, "{\"a\": 1}\r\n\n  \n[2]\n", `{"a": 1}|[2]`},
		"array":        {asJSON, "\ufeff[ {\"date\": 1.10, \"log\": \"<\\n>\"} ,\n\"s\", [1], null ]\n", `{"date": 1.10, "log": "<\n>"}|"s"|[1]|null`},
		"object":       {asJSON, "{\n \"a\": 1\n}\n", "{\n \"a\": 1\n}"},
		"json-stream":  {asJSON, `{"date":1}{"date":2} 3`, `{"date":1}|{"date":2}|3`},
		"curl-default": {"Content-Type: application/x-www-form-urlencoded", "a=b\nc", "a=b\nc"},
		"msgpack":      {"Content-Type: application/msgpack", "\x92\x01\x80\n", "\x92\x01\x80\n"},
	} {
		n.do("POST /v1/topics/"+topic+"/records", c.body, c.header).is(200)
		if got := n.values(topic, ""); got != c.want {
			t.Errorf("%s: got %q, want %q", topic, got, c.want)
		}
	}
}

func TestEmptyValuesAreNotTombstones(t *testing.T) {
	n := newNode(t, Options{})
	n.do("POST /v1/topics/t/records?key=a", "").is(200)
	n.do("POST /v1/topics/t/records?key=b", "\n", asText).is(200)
	n.do("POST /v1/topics/t/records?key=c", string(snappy.Encode(nil, nil)), "Content-Encoding: snappy").is(200)
	for _, key := range []string{"a", "b", "c"} {
		n.do("GET /v1/topics/t/keys/"+key, "").is(200)
	}
}

func compress(t *testing.T, encoding, text string) string {
	var out bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "snappy":
		return string(snappy.Encode(nil, []byte(text)))
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "zstd":
		w = must(zstd.NewWriter(&out))(t)
	}
	must(io.WriteString(w, text))(t)
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestCompressedBodies(t *testing.T) {
	n := newNode(t, Options{MaxBodyBytes: 64 << 10})
	for _, encoding := range []string{"gzip", "deflate", "zstd", "snappy"} {
		post, header := "POST /v1/topics/"+encoding+"/records", "Content-Encoding: "+encoding
		body := compress(t, encoding, "a\nb\n")
		n.do(post, body, asText, header).is(200)
		n.do(post, body[:len(body)-2], asText, header).is(400, "cannot read the body")
		n.do(post, "plain text", asText, header).is(400)
		n.do(post, compress(t, encoding, strings.Repeat("x", 64<<10+1)), asText, header).is(413)
		if got := n.values(encoding, ""); got != "a|b" {
			t.Errorf("%s: got %q", encoding, got)
		}
	}
	n.do("POST /v1/topics/t/records", "x", "Content-Encoding: br").is(415)
}

func TestRecordsRoundTripThroughAnotherTopic(t *testing.T) {
	n := newNode(t, Options{})
	n.do("POST /v1/topics/a/records?format=records", `
		{"key_base64": "/w==", "value_base64": "AP4=", "headers": {"h": "1", "g": null}, "timestamp": 5}
		{"key": "", "value": null, "timestamp": 6}`).is(200, `"count":2`)
	const want = `{"partition":0,"offset":0,"epoch":1,"timestamp":5,"key_base64":"/w==","value_base64":"AP4=","headers":[{"key":"h","value":"1"},{"key":"g","value":null}]}
{"partition":0,"offset":1,"epoch":1,"timestamp":6,"key":"","value":null,"headers":[]}
`
	first := n.do("GET /v1/topics/a/partitions/0/records", "").text
	n.do("POST /v1/topics/b/records?format=records", first, asNDJSON).is(200)
	if second := n.do("GET /v1/topics/b/partitions/0/records", "").text; first != want || second != want {
		t.Errorf("got\n%sand then\n%s", first, second)
	}
}

func TestAppendSaysWhereRecordsWent(t *testing.T) {
	n := newNode(t, Options{}, declare("t", settings.Overrides{"partitions": "3"}))
	n.do("POST /v1/topics/t/records?partition=2&acks=1", "x").is(200)
	got := decode[api.Appended](n.do("POST /v1/topics/t/records?format=records",
		`[{"value":1,"partition":2},{"value":2,"partition":0},{"value":3,"partition":2}]`, asJSON).is(200))
	want := []api.Placement{{Partition: 0, Count: 1, Epoch: 1}, {Partition: 2, Count: 2, FirstOffset: 1, LastOffset: 2, Epoch: 1}}
	if got.Count != 3 || !slices.Equal(got.Partitions, want) {
		t.Errorf("got %+v", got)
	}
}

func TestABadLineRefusesTheWholeRequest(t *testing.T) {
	n := newNode(t, Options{}, declare("t", settings.Overrides{
		"partitions": "2", "cleanup.policy": "compact", "max.message.bytes": "1000", "message.timestamp.after.max.ms": "1h",
	}))
	const good = `{"key":"k","value":"v","partition":0}`
	for bad, status := range map[string]int{
		`{"key":"k","value":}`:                  400,
		`{"key":"k"}`:                           400,
		`{"value":"no key"}`:                    400,
		`{"key":"k","value":"v","partition":2}`: 400,
		`{"key":"k","value":"v","timestamp":"9999-01-01T00:00:00Z"}`: 400,
		`{"key":"k","value":"` + strings.Repeat("x", 1000) + `"}`:    413,
	} {
		n.do("POST /v1/topics/t/records?format=records", good+"\n\n"+bad+"\n"+good, asNDJSON).is(status, `"line":3`, "line 3: ")
		n.do("POST /v1/topics/t/records?format=records", "[\n"+good+",\n"+bad+",\n"+good+"]", asJSON).is(status, `"line":3`)
	}
	if got := n.values("t", ""); got != "" {
		t.Errorf("refused requests wrote %q", got)
	}

	n.do("POST /v1/topics/new/records", "1\nnope\n", asNDJSON).is(400, `"line":2`)
	n.do("POST /v1/topics/new/records", "{}\n{}\n[1,\n", asJSON).is(400, `"line":3`)
	n.do("POST /v1/topics/new/records?fromat=records", "").is(400, `did you mean \"format\"`)
	n.do("POST /v1/topics/new/records?acks=0", "").is(400)
	crowded := `{"value":"v","headers":{` + strings.Repeat(`"":1,`, record.MaxHeaders) + `"":1}}`
	n.do("POST /v1/topics/new/records?format=records", good+"\n"+crowded, asNDJSON).is(413, `"line":2`, "headers, and the limit")
	n.do("GET /v1/topics/new", "").is(404)
	n.do("POST /v1/topics/a%2Fb/records", "x").is(400, "invalid topic name")
	n.do("POST /v1/topics/"+engine.OffsetsTopic+"/records?key=k", "x").is(403)
}

func TestOversizedRequests(t *testing.T) {
	n := newNode(t, Options{MaxBodyBytes: 200_000})
	large := strings.Repeat("x\n", 100_001)
	n.do("POST /v1/topics/t/records", large, asText).is(413, "larger than 200000")
	if chunked := n.open("POST /v1/topics/t/records", io.MultiReader(strings.NewReader(large)), asText); chunked.StatusCode != 413 {
		t.Errorf("without a length: got %s", chunked.Status)
	}
	n.do("POST /v1/topics/t/records", strings.Repeat("\n", maxRecords+1), asText).is(413, "records")
}

func TestBackPressureOfMemory(t *testing.T) {
	n := newNode(t, Options{MaxInFlightBytes: 4096})
	other := n.reserve(false)
	if err := other.grow(4000); err != nil {
		t.Fatal(err)
	}
	n.do("POST /v1/topics/t/records", "refused").is(503, `"busy"`)
	other.release()
	// Alone, even a request above the limit runs; and each gives back what it took.
	large := strings.Repeat("x", 5000)
	n.post("t", large)
	eventually(t, func() bool { return n.bodies.rest.TryAcquire(4096) })
	if got := n.values("t", ""); got != large {
		t.Errorf("got %.20q", got)
	}
}

func TestBackPressureOfAFullDisk(t *testing.T) {
	n := newNode(t, Options{}, func(o *engine.Options) { o.DiskBytes = 2 << 20 })
	n.post("t", "first")
	n.outage.Store(true)
	value := strings.Repeat("x", 512<<10)
	for range 8 {
		if a := n.do("POST /v1/topics/t/records", value); a.StatusCode != 200 {
			a.is(503, "disk limit")
			n.do("GET /v1/status", "").is(200, "the bucket is away")
			return
		}
	}
	t.Error("4 MiB went onto a disk of 2 MiB")
}

func FuzzSplittersCutAtTheLinesTheyName(f *testing.F) {
	f.Add([]byte("[1,\n{\"a\": [2]}]\n\"x\" {"))
	f.Add([]byte("\ufeff1\r\n\n2"))
	f.Fuzz(func(t *testing.T, body []byte) {
		lines := bytes.SplitAfter(body, []byte("\n"))
		for _, split := range []splitter{splitLines, splitJSONLines, splitJSON} {
			err := split(body, func(line int, text []byte) error {
				first, _, _ := bytes.Cut(text, []byte("\n"))
				if !bytes.Contains(lines[line-1], first) {
					t.Errorf("%q is not on line %d", text, line)
				}
				return nil
			})
			if err != nil && !strings.HasPrefix(fmt.Sprint(err), "line ") {
				t.Errorf("%v names no line", err)
			}
		}
	})
}
