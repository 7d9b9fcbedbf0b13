package s3proxy

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// Fault says what goes wrong with a request. The zero Fault is nothing.
type Fault struct {
	Delay time.Duration // comes first

	// Status is answered in place of the store's reply. The body is Body, or an S3
	// error with Code if that is set.
	Status     int
	Code, Body string
	// Drop closes the connection in place of a reply.
	Drop bool
	// Stall stays silent until the client gives up: in place of a reply or, with
	// CutAfter, in place of closing the connection.
	Stall bool
	// Applied sends the request to the store although its reply is replaced.
	Applied bool

	// CutAfter closes the connection after this many bytes of a longer response body.
	CutAfter int64
	// BytesPerSecond slows the response body.
	BytesPerSecond int64
	// Rewrite edits the status or header of the store's response.
	Rewrite func(*http.Response)
}

// First returns a hook that gives fault to the first n requests that match.
func First(n int, match func(*http.Request) bool, fault Fault) func(*http.Request) Fault {
	var seen atomic.Int64
	return func(r *http.Request) Fault {
		if match(r) && seen.Add(1) <= int64(n) {
			return fault
		}
		return Fault{}
	}
}

// Method returns a match for First that goes by the method.
func Method(method string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.Method == method }
}

func (f Fault) replacesReply() bool {
	return f.Status != 0 || f.Drop || f.Stall && f.CutAfter <= 0
}

func (f Fault) reply(w http.ResponseWriter, r *http.Request) error {
	// Until the body is read, the server does not notice a client that leaves.
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return err
	}
	if f.Status == 0 {
		return f.end(r)
	}
	if f.Code != "" {
		f.Body = fmt.Sprintf("<Error><Code>%s</Code><Message>injected by the proxy</Message></Error>", f.Code)
	}
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(f.Status)
	_, err := io.WriteString(w, f.Body)
	return err
}

// end returns the error that drops the connection, once the stall is over.
func (f Fault) end(r *http.Request) error {
	if f.Stall {
		<-r.Context().Done()
	}
	return errDropped
}
