package s3proxy

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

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
		var got []byte
		response, err := http.Post(p.URL+"/b/a%20key?x=", "", strings.NewReader("body"))
		if err == nil {
			got, err = io.ReadAll(response.Body)
			err = errors.Join(err, response.Body.Close())
		}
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
