package s3proxy

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// client keeps its connection until that breaks. An http.Transport also leaves
// a sound one if its writing goroutine is 50 ms late.
type client struct{ conn net.Conn }

func (c *client) post(url, body string) (reply []byte, err error) {
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.conn == nil {
		if c.conn, err = net.Dial("tcp", request.Host); err != nil {
			return nil, err
		}
	}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	if err := request.Write(c.conn); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(c.conn), request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func (c *client) close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

func TestForwardsCountsAndFails(t *testing.T) {
	var applied atomic.Int32
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		applied.Add(1)
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, r.Host+r.RequestURI+string(body))
	}))
	defer store.Close()
	p, err := Start(store.URL, Shape{})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	var sender client
	defer sender.close()

	echo := strings.TrimPrefix(p.URL, "http://") + "/b/a%20key?x=body"
	for _, c := range []struct {
		fault   Fault
		want    string
		broken  bool
		applied int32
	}{
		{Fault{}, echo, false, 1},
		{Fault{Status: 503, Body: "busy"}, "busy", false, 0},
		{Fault{Status: 500, Body: "lost", Applied: true}, "lost", false, 1},
		{Fault{CutAfter: 1000}, echo, false, 1},
		{Fault{CutAfter: 3}, "127", true, 1},
		{Fault{Drop: true}, "", true, 0},
	} {
		p.Inject(First(1, Method(http.MethodPost), c.fault))
		got, err := sender.post(p.URL+"/b/a%20key?x=", "body")
		if n := applied.Swap(0); string(got) != c.want || (err != nil) != c.broken || n != c.applied {
			t.Errorf("%+v: got %q and %v; the store saw %d requests", c.fault, got, err, n)
		}
	}
	if !maps.Equal(p.Counts(), map[Route]int{{"POST", "/b/a key"}: 6}) || p.Count("GET", "") != 0 || p.Count("", "key") != 6 || p.Connections() != 2 {
		t.Errorf("counted %v on %d connections", p.Counts(), p.Connections())
	}
	if p.Reset(); p.Count("", "")+p.Connections() != 0 {
		t.Error("Reset left counts")
	}
}

func TestPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		n, err := io.Copy(io.Discard, pace(t.Context(), bytes.NewReader(make([]byte, 9e6)), S3Like().BytesPerSecond))
		if took := time.Since(began); n != 9e6 || err != nil || took != 100*time.Millisecond {
			t.Errorf("moved %d bytes in %v of simulated time: %v", n, took, err)
		}
	})
}
