package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/pause"
)

// maxTries bounds the tries in a row, without progress, of an append or of a
// read that does not follow.
const maxTries = 20

// Append sends one body. It tries again only when the server says that it wrote nothing.
func (c *Client) Append(ctx context.Context, topic string, query url.Values, contentType string, body []byte) (api.Appended, error) {
	r := request{"POST", path("topics", topic, "records"), query, http.Header{"Content-Type": {contentType}}, body}
	for try := 1; ; try++ {
		appended, err := fetch[api.Appended](ctx, c, r)
		if !HasCode(err, api.Busy) || try == maxTries || pause.For(ctx, retryPause) != nil {
			return appended, err
		}
	}
}

// Get returns the newest record of a key. A nil partition means all.
func (c *Client) Get(ctx context.Context, topic, key string, partition *int32) (api.Record, error) {
	query := url.Values{}
	if partition != nil {
		query.Set("partition", strconv.Itoa(int(*partition)))
	}
	line, err := fetch[json.RawMessage](ctx, c, request{"GET", path("topics", topic, "keys", key), query, http.Header{"Accept": {"application/x-ndjson"}}, nil})
	if err != nil {
		return api.Record{}, err
	}
	return api.ParseRecord(line)
}

// Read selects records of one partition.
type Read struct {
	Topic     string
	Partition int32
	// From and To are positions. To may be empty.
	From, To string
	// Key, unless nil, selects the records of one key.
	Key    []byte
	Follow bool
	// Limit is the most records to read, or 0 for all.
	Limit int
}

// A Visitor receives a read. An error from it ends the read.
type Visitor interface {
	Record(api.Record) error
	// Idle is called when no further record is at hand.
	Idle() error
	// Interrupted is told once of each outage that the read will try to outlast.
	Interrupted(error)
}

// Read visits each selected record once, in order. If the connection breaks it
// resumes at the position reached, and so notices a log that was truncated meanwhile.
func (c *Client) Read(ctx context.Context, r Read, v Visitor) error {
	s := &session{client: c, Read: r, visitor: v, query: url.Values{"from": {r.From}, "to": {r.To}}}
	if r.Key != nil {
		s.query.Set("key", string(r.Key))
	}
	if r.Follow {
		s.query.Set("wait", "forever")
	}
	for {
		err := s.stream(ctx)
		transient := errors.Is(err, ErrConnection) || HasCode(err, api.Busy) || HasCode(err, api.Unavailable)
		if s.tries++; !transient || s.tries >= maxTries && !r.Follow {
			return err
		}
		if s.tries == 1 {
			v.Interrupted(err)
		}
		if err := pause.For(ctx, retryPause); err != nil {
			return err
		}
	}
}

// A session is a Read across connections. Its query holds the position reached.
type session struct {
	Read
	client   *Client
	visitor  Visitor
	query    url.Values
	received int
	tries    int
}

func (s *session) stream(ctx context.Context) error {
	if s.Limit > 0 {
		s.query.Set("limit", strconv.Itoa(s.Limit-s.received))
	}
	response, err := s.client.do(ctx, request{method: "GET", path: recordsPath(s.Topic, s.Partition), query: s.query})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	// "end" and "-1h" must mean on the next connection what they meant on this one.
	// A fixed time does so as it is, and may have no offset yet.
	if !isFixedTime(s.query.Get("from")) {
		s.query.Set("from", response.Header.Get(api.HeaderFrom))
	}
	if to := response.Header.Get(api.HeaderTo); to != "" {
		s.query.Set("to", to)
	}

	lines := bufio.NewReaderSize(response.Body, 32<<10)
	for {
		if buffered, _ := lines.Peek(lines.Buffered()); bytes.IndexByte(buffered, '\n') < 0 {
			if err := s.visitor.Idle(); err != nil {
				return err
			}
		}
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			return nil
		}
		if err != nil {
			return s.client.connectionError(ctx, err)
		}
		if err := s.visit(line); err != nil {
			return err
		}
	}
}

func isFixedTime(position string) bool {
	p, err := api.ParsePosition(position, time.Time{})
	return err == nil && p.Anchor == api.AtTime && !strings.HasPrefix(position, "-")
}

func (s *session) visit(line []byte) error {
	r, err := api.ParseRecord(line)
	if err != nil {
		if failure := new(api.Error); json.Unmarshal(line, failure) == nil && failure.Code != "" {
			return failure
		}
		return err
	}
	s.received, s.tries = s.received+1, 0
	s.query.Set("from", strconv.FormatInt(r.Offset+1, 10))
	if s.query.Del("epoch"); r.Epoch >= 0 {
		s.query.Set("epoch", strconv.Itoa(int(r.Epoch)))
	}
	return s.visitor.Record(r)
}
