package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
)

// The end of a request body drains from the socket's buffer unobserved, so a
// write is allowed the time that this takes on a slow link.
const (
	socketBufferBytes      = 4 << 20
	slowLinkBytesPerSecond = 128 << 10
)

var (
	errBodyUnreadable = errors.New("cannot read the bytes to be written")
	errFalseConflict  = errors.New("the store refuses If-Match with the object's current ETag")
)

// Swap replaces the object at key if its version is old, or creates it if old is
// empty, and returns the new version. The body must differ from all that the key
// has held or that another writer could send. Swap does not keep it.
//
// Swap retries every failure until the outcome is known. ErrConflict means that
// the key now holds something other than old or body; an attempt whose reply was
// lost may have landed before that. If ctx ends first the outcome is unknown, and
// the write may still land later.
func (c *Client) Swap(ctx context.Context, key string, body []byte, old Version) (Version, error) {
	o := PutOptions{IfAbsent: old == "", IfVersion: old}
	return c.putIf(ctx, key, sectionOf(body), o, true)
}

// Create writes a new object from the first size bytes of body, by the rules of
// Swap. It reads body more than once, and not after it returns. An error from
// body ends the call with the outcome unknown.
func (c *Client) Create(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	_, err := c.putIf(ctx, key, io.NewSectionReader(body, 0, size), PutOptions{IfAbsent: true}, true)
	return err
}

func sectionOf(b []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(b), 0, int64(len(b)))
}

// putIf makes a conditional write. A refusal may be caused by an earlier attempt
// of the same write, so it is settled by reading the object back.
func (c *Client) putIf(ctx context.Context, key string, body *io.SectionReader, o PutOptions, persist bool) (Version, error) {
	key, err := c.bucketKey(key)
	if err != nil {
		return "", err
	}
	if c.options.NoFencing {
		o.IfAbsent, o.IfVersion = false, ""
	}
	for round := 0; ; round++ {
		version, err := c.put(ctx, key, body, o, persist)
		if errors.Is(err, ErrConflict) {
			version, err = c.readBack(ctx, key, body, o.IfVersion, persist)
		}
		if err == nil {
			return c.checkVersion(version)
		}
		if !persist || !errors.Is(err, errFalseConflict) {
			return "", err
		}
		if err := pause.For(ctx, retryPause(round)); err != nil {
			return "", fmt.Errorf("%w; the last failure was: %w", err, errFalseConflict)
		}
	}
}

// readBack returns the object's version if it holds body.
func (c *Client) readBack(ctx context.Context, key string, body *io.SectionReader, old Version, persist bool) (Version, error) {
	var version Version
	var ours bool
	err := c.send(ctx, bucketRequest{op: opGet, key: key, persist: persist}, func(ctx context.Context, a *attempt) error {
		stored, v, err := c.bucket.Get(ctx, key, 0, -1)
		if err != nil {
			return err
		}
		defer stored.Close()
		version = v
		ours, err = sameBytes(watchedBody{stored, a}, body)
		return err
	})
	switch {
	case err != nil && !errors.Is(err, ErrNotFound):
		return "", err
	case err == nil && ours:
		return version, nil
	case err == nil && old != "" && version == old:
		return "", errFalseConflict
	}
	return "", fmt.Errorf("put %s: %w", key, ErrConflict)
}

func (c *Client) put(ctx context.Context, key string, body *io.SectionReader, o PutOptions, persist bool) (Version, error) {
	var version Version
	r := bucketRequest{op: opPut, key: key, persist: persist}
	err := c.sendBody(ctx, r, body, func(ctx context.Context, body *io.SectionReader) (err error) {
		version, err = c.bucket.Put(ctx, key, body, o)
		return err
	})
	return version, err
}

// sendBody is send for a request with a body. Each attempt gets its own reader,
// from the first byte.
func (c *Client) sendBody(ctx context.Context, r bucketRequest, body *io.SectionReader, try func(context.Context, *io.SectionReader) error) error {
	r.slack = time.Duration(min(body.Size(), socketBufferBytes)) * time.Second / slowLinkBytesPerSecond
	return c.send(ctx, r, func(ctx context.Context, a *attempt) error {
		lent := &lentBody{body: body, attempt: a}
		err := try(ctx, io.NewSectionReader(lent, 0, body.Size()))
		if readErr := lent.revoke(); readErr != nil {
			return callerError{fmt.Errorf("%w: %w", errBodyUnreadable, readErr)}
		}
		if err == nil {
			a.bytes.Store(body.Size())
		}
		return err
	})
}

// lentBody lends a body to one attempt and reports its progress. net/http may go
// on reading after a request has returned, by when the memory has another use.
type lentBody struct {
	attempt *attempt

	mu   sync.Mutex
	body io.ReaderAt // nil once revoked
	err  error
}

func (b *lentBody) ReadAt(p []byte, pos int64) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.body == nil {
		return 0, fs.ErrClosed
	}
	b.attempt.progress(0) // not counted: a driver reads once for the checksum and once to send
	n, err := b.body.ReadAt(p, pos)
	if n == len(p) {
		return n, nil
	}
	if b.err = err; errors.Is(err, io.EOF) {
		b.err = io.ErrUnexpectedEOF
	}
	return n, b.err
}

// revoke ends the loan and returns the error that the body gave, if any.
func (b *lentBody) revoke() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.body = nil
	return b.err
}
