package httpapi

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/settings"
)

const (
	// maxInflaters bounds the bodies that are being decompressed, each with a window of its own.
	maxInflaters = 2
	// maxZstdWindowBytes is the limit that RFC 9659 sets for HTTP.
	maxZstdWindowBytes = 8 << 20
)

var byteOrderMark = []byte("\ufeff")

// A bodyBudget bounds the memory of request bodies. Appends to topics with
// durability bucket keep theirs while the bucket is away, so they have a part of
// their own, and cannot hold up the rest.
type bodyBudget struct{ bucket, rest *semaphore.Weighted }

func newBodyBudget(each int64) bodyBudget {
	return bodyBudget{semaphore.NewWeighted(each), semaphore.NewWeighted(each)}
}

func (b bodyBudget) part(awaitsBucket bool) *semaphore.Weighted {
	if awaitsBucket {
		return b.bucket
	}
	return b.rest
}

// A reservation is one request's share of MaxInFlightBytes. It grows with what
// has arrived, so a slow client holds little, and it never waits, so requests
// cannot deadlock. One that needs more than the whole limit runs alone.
type reservation struct {
	budget       *semaphore.Weighted
	bytes, limit int64
}

func (s *Server) reserve(awaitsBucket bool) *reservation {
	return &reservation{budget: s.bodies.part(awaitsBucket), limit: s.opts.MaxInFlightBytes}
}

func (r *reservation) grow(n int) error {
	more := min(int64(n), r.limit-r.bytes)
	if !r.budget.TryAcquire(more) {
		return api.Errorf(api.Busy, "too many requests are in progress")
	}
	r.bytes += more
	return nil
}

func (r *reservation) release() { r.budget.Release(r.bytes) }

// readAll reads at most limit bytes, and charges them to the reservation.
func (r *reservation) readAll(from io.Reader, limit int64) ([]byte, error) {
	var total int64
	return io.ReadAll(readerFunc(func(p []byte) (int, error) {
		n, err := from.Read(p)
		if total += int64(n); total > limit {
			return 0, bodyTooLarge(limit)
		}
		if err := r.grow(n); err != nil {
			return 0, err
		}
		return n, err
	}))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func bodyTooLarge(limit int64) error {
	return api.Errorf(api.TooLarge, "the body is larger than %s", settings.FormatSize(limit))
}

// readBody returns the request's body, decompressed.
func (c *call) readBody(memory *reservation, limit int64) ([]byte, error) {
	if c.r.ContentLength > limit {
		return nil, bodyTooLarge(limit)
	}
	control := http.NewResponseController(c.w)
	body, err := memory.readAll(readerFunc(func(p []byte) (int, error) {
		_ = control.SetReadDeadline(time.Now().Add(maxStall)) // on a closed connection the read fails too
		return c.r.Body.Read(p)
	}), limit)
	if encoding := strings.ToLower(c.r.Header.Get("Content-Encoding")); err == nil && encoding != "" && encoding != "identity" {
		if err := c.server.inflaters.Acquire(c.r.Context(), 1); err != nil {
			return nil, err
		}
		defer c.server.inflaters.Release(1)
		body, err = inflate(memory, encoding, body, limit)
	}
	if _, explained := errors.AsType[*api.Error](err); err != nil && !explained {
		return nil, api.Errorf(api.BadRequest, "cannot read the body: %v", err)
	}
	return body, err
}

func inflate(memory *reservation, encoding string, body []byte, limit int64) ([]byte, error) {
	var r io.ReadCloser
	var err error
	switch encoding {
	case "gzip", "x-gzip":
		r, err = gzip.NewReader(bytes.NewReader(body))
	case "deflate":
		r, err = zlib.NewReader(bytes.NewReader(body))
	case "zstd":
		var decoder *zstd.Decoder
		decoder, err = zstd.NewReader(bytes.NewReader(body), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(uint64(max(maxZstdWindowBytes, limit))))
		r = decoder.IOReadCloser()
	case "snappy":
		return inflateSnappy(memory, body, limit)
	default:
		return nil, api.Errorf(api.BadEncoding, "Content-Encoding %.60q is not one of gzip, zstd, deflate, snappy", encoding)
	}
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return memory.readAll(r, limit)
}

// inflateSnappy reads the block format, which states its size and cannot be streamed.
func inflateSnappy(memory *reservation, body []byte, limit int64) ([]byte, error) {
	n, err := snappy.DecodedLen(body)
	if err != nil {
		return nil, err
	}
	if int64(n) > limit {
		return nil, bodyTooLarge(limit)
	}
	if err := memory.grow(n); err != nil {
		return nil, err
	}
	return snappy.Decode(make([]byte, n), body) // never nil, which would be a tombstone
}
