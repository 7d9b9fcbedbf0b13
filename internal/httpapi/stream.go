package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/tierlog/tierlog/internal/api"
)

// streamBufferBytes is how much of a response is gathered before it is sent.
const streamBufferBytes = 64 << 10

// errGone stands for any failure to write to the client.
var errGone = api.Errorf(api.Unavailable, "the client has gone, or stopped reading")

// A stream writes records as JSON lines, or as server-sent events. Until it
// has begun, a failure can still get a status code of its own.
type stream struct {
	w       http.ResponseWriter
	events  bool
	begun   bool
	pending []byte
}

// begin tells an EventSource where to resume if the stream breaks before its first record.
func (s *stream) begin(offset int64, epoch int32) {
	switch {
	case s.events && epoch >= 0:
		s.pending = fmt.Appendf(s.pending, "id: %d:%d\n\n", offset, epoch)
	case s.events:
		s.pending = fmt.Appendf(s.pending, "id: %d\n\n", offset)
	}
}

func (s *stream) record(r api.Record) error {
	if s.events {
		// The id is the position after the record, which is what a browser sends when it reconnects.
		s.pending = fmt.Appendf(s.pending, "id: %d:%d\ndata: ", r.Offset+1, r.Epoch)
		s.pending = append(r.AppendJSON(s.pending), "\n\n"...)
	} else {
		s.pending = append(r.AppendJSON(s.pending), '\n')
	}
	if len(s.pending) < streamBufferBytes {
		return nil
	}
	return s.write()
}

func (s *stream) heartbeat() {
	if s.events {
		s.pending = append(s.pending, ":\n\n"...)
	}
}

func (s *stream) write() error {
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", "application/x-ndjson")
		if s.events {
			s.w.Header().Set("Content-Type", "text/event-stream")
		}
	}
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(maxStall)) // on a closed connection the write fails too
	_, err := s.w.Write(s.pending)
	if s.pending = s.pending[:0]; err != nil {
		return errGone
	}
	return nil
}

// flush sends everything so far, and lets go of the buffer before a wait.
func (s *stream) flush() error {
	err := s.write()
	if s.pending = nil; err != nil || http.NewResponseController(s.w).Flush() != nil {
		return errGone
	}
	return nil
}

// finish ends the response. After a failure it breaks the connection, so that
// even a client that skips the last line cannot take the read for complete.
func (s *stream) finish(failure *api.Error) {
	if failure == nil {
		if s.events {
			s.pending = append(s.pending, "event: end\ndata: {}\n\n"...)
		}
		_ = s.write() // there is nobody left to tell
		return
	}
	format := "%s\n"
	if s.events {
		format = "event: error\ndata: %s\n\n"
	}
	document, _ := json.Marshal(failure) // an api.Error always marshals
	s.pending = fmt.Appendf(s.pending, format, document)
	_ = s.flush() // likewise
	panic(http.ErrAbortHandler)
}
