package client

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tierlog/tierlog/internal/api"
)

type quietVisitor struct{}

func (quietVisitor) Record(api.Record) error { return errors.New("there are no records") }
func (quietVisitor) Idle() error             { return nil }
func (quietVisitor) Interrupted(error)       {}

func TestWhereAReadResumesBeforeItsFirstRecord(t *testing.T) {
	for from, want := range map[string]string{
		"end":                  "7",
		"-1h":                  "7",
		"2200-01-01":           "2200-01-01",
		"2200-01-01T00:00:00Z": "2200-01-01T00:00:00Z",
	} {
		synctest.Test(t, func(t *testing.T) {
			asked := make(chan string, 2)
			c, disconnect := InProcess(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set(api.HeaderFrom, "7")
				if asked <- r.URL.Query().Get("from"); len(asked) == 1 {
					_ = http.NewResponseController(w).Flush() // if it fails, so does the test
					panic(http.ErrAbortHandler)
				}
			}))
			defer disconnect()
			if err := c.Read(t.Context(), Read{Topic: "t", From: from, Follow: true}, quietVisitor{}); err != nil {
				t.Fatal(err)
			}
			if first, second := <-asked, <-asked; first != from || second != want {
				t.Errorf("asked for %s and then %s, want %s and then %s", first, second, from, want)
			}
		})
	}
}

func TestAProxyWithoutTheServerCountsAsNoAnswer(t *testing.T) {
	for _, status := range []int{500, 502, 503, 504, 524} {
		synctest.Test(t, func(t *testing.T) {
			var requests atomic.Int32
			c, disconnect := InProcess(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if requests.Add(1) <= 2 {
					http.Error(w, "<html>", status)
				}
			}))
			defer disconnect()
			if _, err := c.Append(t.Context(), "t", nil, "text/plain", []byte("v")); !MayHaveApplied(err) || requests.Load() != 1 {
				t.Errorf("status %d: %d appends ended with %v, want one of unknown outcome", status, requests.Load(), err)
			}
			if err := c.Read(t.Context(), Read{Topic: "t", From: "0"}, quietVisitor{}); err != nil {
				t.Errorf("status %d ended a read: %v", status, err)
			}
		})
	}
}
