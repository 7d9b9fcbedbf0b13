package httpapi

import (
	"bufio"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/settings"
)

const readT = "GET /v1/topics/t/partitions/0/records"

func TestRangesAcrossTiers(t *testing.T) {
	n := newNode(t, Options{}, declare("t", settings.Overrides{"segment.bytes": "200", "local.retention.bytes": "0", "key.index": "true"}))
	for i := range 10 {
		n.do("POST /v1/topics/t/records?format=records", fmt.Sprintf(`{"key":"k%d","value":%d,"timestamp":%d}`, i%3, i, (i+1)*1000)).is(200)
	}
	eventually(t, func() bool {
		return decode[api.Topic](n.do("GET /v1/topics/t", "")).Partitions[0].LocalStart >= 6
	})
	for query, want := range map[string]string{
		"":                           "0|1|2|3|4|5|6|7|8|9",
		"from=&epoch=&to=&limit=2":   "0|1",
		"from=3&to=5":                "3|4",
		"from=8&epoch=1&to=99":       "8|9",
		"from=-3&to=-1":              "7|8",
		"from=-99&limit=1":           "0",
		"from=end":                   "",
		"from=5&to=2":                "",
		"limit=0&wait=forever":       "",
		"key=k1":                     "1|4|7",
		"key=":                       "",
		"key=k0&from=1&limit=2":      "3|6",
		"from=9&wait=1ms":            "9",
		"from=8&to=end&wait=forever": "8|9",
		"from=2100-01-01":            "",
		"from=8&to=-1m&wait=forever": "8|9",
		"from=1970-01-01T00:00:02.5Z&to=1970-01-01T01:00:05+01:00": "2|3",
	} {
		if got := n.values("t", query); got != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
	n.do("GET /v1/topics/t/keys/k2", "").is(200, "8")
}

func TestBadPositions(t *testing.T) {
	n := newNode(t, Options{})
	n.post("t", "a\nb\nc\n")
	n.do("DELETE /v1/topics/t/partitions/0/records?to=1", "").is(200, `{"start":1}`)
	n.do(readT+"?from=0", "").is(416, "holds offsets 1 to 3")
	n.do(readT+"?from=4&wait=forever", "").is(416)
	n.do(readT+"?from=2&epoch=5", "").is(409, `"truncated"`)
	n.do(readT+"?from=9&epoch=1", "").is(409, `"truncated"`)
	for _, query := range []string{"from=yesterday", "limit=-1", "wait=5", "epoch=0", "from=1&from=2", "from=%zz"} {
		n.do(readT+"?"+query, "").is(400)
	}
	n.do("GET /v1/topics/t/partitions/1/records", "").is(404)
	n.do("GET /v1/topics/t/partitions/x/records", "").is(400)
	n.do("GET /v1/topics/absent/partitions/0/records", "").is(404)
	n.do("DELETE /v1/topics/t/partitions/0/records", "").is(400)
	if got := n.values("t", ""); got != "b|c" {
		t.Errorf("got %q", got)
	}
}

func expectLine(t *testing.T, lines *bufio.Reader, want string) {
	t.Helper()
	if line, err := lines.ReadString('\n'); err != nil || !strings.Contains(line, want) {
		t.Fatalf("got %q, %v; want %s", line, err, want)
	}
}

func expectEnd(t *testing.T, lines *bufio.Reader, want error) {
	t.Helper()
	if line, err := lines.ReadString('\n'); line != "" || fmt.Sprint(err) != want.Error() {
		t.Fatalf("got %q, %v; want %v", line, err, want)
	}
}

func TestFollowersGetEachRecordAndHoldNoTurn(t *testing.T) {
	n := newNode(t, Options{MaxInFlightBytes: readerBytes})
	n.post("t", "old")
	var followers []*bufio.Reader
	for range 2 * minReaders {
		response := n.open(readT+"?from=end&wait=forever&limit=2", nil)
		if from := response.Header.Get(api.HeaderFrom); from != "1" {
			t.Errorf("begins at %q", from)
		}
		followers = append(followers, bufio.NewReader(response.Body))
	}
	for _, value := range []string{"one", "two"} {
		n.post("t", value)
		for _, lines := range followers {
			expectLine(t, lines, value)
		}
	}
	for _, lines := range followers {
		expectEnd(t, lines, io.EOF)
	}
}

func TestFollowingBetweenTimesToCome(t *testing.T) {
	n := newNode(t, Options{})
	n.post("t", "old")
	lines := bufio.NewReader(n.open(readT+"?from=2200-01-01&to=2201-01-01&wait=forever", nil).Body)
	for _, year := range []string{"2199", "2200", "2201"} {
		n.do("POST /v1/topics/t/records?format=records", `{"value":"`+year+`","timestamp":"`+year+`-06-01T00:00:00Z"}`).is(200)
	}
	expectLine(t, lines, `"2200"`)
	expectEnd(t, lines, io.EOF)
}

func TestAReadThatFailsMidwayDoesNotLookComplete(t *testing.T) {
	for name, interrupt := range map[string]func(*testNode){
		"stop":   (*testNode).Stop,
		"delete": func(n *testNode) { n.do("DELETE /v1/topics/t", "").is(204) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, Options{})
			n.post("t", "a")
			lines := bufio.NewReader(n.open(readT+"?wait=forever", nil).Body)
			expectLine(t, lines, `"value":"a"`)
			interrupt(n)
			expectLine(t, lines, `{"code":"unavailable"`)
			expectEnd(t, lines, io.ErrUnexpectedEOF)
		})
	}
}

func TestServerSentEventsResume(t *testing.T) {
	n := newNode(t, Options{})
	const events = "Accept: text/event-stream"
	n.do("POST /v1/topics/t/records", "a\n\ndata: forged").is(200)
	lines := bufio.NewReader(n.open(readT, nil, events).Body)
	for _, want := range []string{"id: 1:1\n", `"value":"a\n\ndata: forged"`, "\n"} {
		expectLine(t, lines, want)
	}
	n.post("t", "b")
	expectLine(t, lines, "id: 2:1\n")

	resumed := n.do(readT+"?from=start&wait=0", "", events, "Last-Event-ID: 1:1").is(200, `"value":"b"`, "event: end\n")
	if !strings.HasPrefix(resumed.text, "id: 2:1\n") {
		t.Errorf("got %q", resumed.text)
	}
	n.do(readT, "", events, "Last-Event-ID: 1:3").is(409)
}

func TestEventsFromTheEndResumeBeforeTheirFirstRecord(t *testing.T) {
	n := newNode(t, Options{})
	n.post("t", "old")
	first, _, _ := strings.Cut(n.do(readT+"?from=end&wait=0", "", asEvents).is(200).text, "\n")
	id, ok := strings.CutPrefix(first, "id: ")
	if !ok {
		t.Fatalf("the stream begins with %q, so an EventSource would ask for the end anew", first)
	}
	n.post("t", "meanwhile")
	n.do(readT+"?from=end&wait=0", "", asEvents, "Last-Event-ID: "+id).is(200, `"value":"meanwhile"`)
}

func TestKeys(t *testing.T) {
	n := newNode(t, Options{}, declare("t", settings.Overrides{"partitions": "3"}))
	for _, key := range []string{"plain", "a/b", "/", "a b+c?#%", "\xff\x00", ""} {
		post, get := "POST /v1/topics/t/records?key="+url.QueryEscape(key), "GET /v1/topics/t/keys/"+url.PathEscape(key)
		n.do(get, "").is(404)
		n.do(post, "old").is(200)
		placed := decode[api.Appended](n.do(post, "<script>\xff").is(200)).Partitions[0]
		a := n.do(get, "").is(200)
		got := []string{a.text, a.Header.Get("Content-Type"), a.Header.Get(api.HeaderPartition), a.Header.Get(api.HeaderOffset)}
		if want := fmt.Sprint([]any{"<script>\xff", "application/octet-stream", placed.Partition, placed.LastOffset}); fmt.Sprint(got) != want {
			t.Errorf("%q: got %q, want %q", key, got, want)
		}
		n.do(get, "", "Accept: application/x-ndjson").is(200, `"value_base64"`)
		n.do(fmt.Sprintf("%s?partition=%d", get, (placed.Partition+1)%3), "").is(404)
		n.do(post+"&format=records", `{"value":null}`).is(200)
		n.do(get, "").is(404)
	}
}
