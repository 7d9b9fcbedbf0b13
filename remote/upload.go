package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// The first part ends once it has minPartBytes in memory, which is the least
	// that S3 accepts, or maxPartBytes in all. The others but the last take its
	// size, because some stores insist on equal parts.
	minPartBytes = 5 << 20
	maxPartBytes = 16 << 20
	// partsAtOnce bounds the parts that one upload holds, filling or in flight.
	partsAtOnce = 4
	// uploadMemoryBytes bounds their memory, and has room for any one part.
	uploadMemoryBytes = partsAtOnce * minPartBytes
	// maxUploadParts is S3's limit.
	maxUploadParts = 10_000
	// abortTimeout bounds the clean-up of a failed upload, which may be holding
	// up a shutdown. AbortUploads collects what it leaves.
	abortTimeout = 2 * time.Second
)

// Upload streams one segment object to the bucket in at most 20 MiB of memory:
// as one request if it is small, and otherwise as parts that are sent while the
// next is written. It must end with Commit or Abort, and is not safe for
// concurrent use.
type Upload struct {
	client *Client
	key    string // the bucket's
	ctx    context.Context
	fail   context.CancelCauseFunc // ends ctx with the first error

	size          int64
	partBytes     int // the size of a full part
	filling       *uploadPart
	sent          []*uploadPart
	parts, blocks *semaphore.Weighted
	senders       sync.WaitGroup
	ended         bool

	started   chan struct{} // closed once multipart is set, or never will be
	multipart *Multipart
}

// Upload begins an object under a key that has never been used. It makes no
// request yet. If ctx ends, the upload fails.
func (c *Client) Upload(ctx context.Context, key string) *Upload {
	u := &Upload{
		client: c, partBytes: maxPartBytes, started: make(chan struct{}),
		parts: semaphore.NewWeighted(partsAtOnce), blocks: semaphore.NewWeighted(uploadMemoryBytes / uploadBlockBytes),
	}
	u.ctx, u.fail = context.WithCancelCause(ctx)
	var err error
	if u.key, err = c.bucketKey(key); err != nil {
		u.fail(err)
	}
	return u
}

// Write copies p into the object. It waits while too much is in flight.
func (u *Upload) Write(p []byte) (int, error) { return u.write(p, origin{}) }

// write is Write for bytes that need no memory if they have an origin. That is
// read until the upload ends, and must not change.
func (u *Upload) write(p []byte, from origin) (int, error) {
	written := 0
	for u.ctx.Err() == nil && written < len(p) {
		if len(u.sent) == 0 && u.filling != nil && u.filling.copied >= minPartBytes {
			u.partBytes = u.filling.size
		}
		if u.filling != nil && u.filling.size == u.partBytes {
			u.sendPart()
		}
		if err := u.makeRoom(from); err != nil {
			u.fail(err)
			break
		}
		rest := p[written:]
		n := u.filling.add(rest[:min(len(rest), u.partBytes-u.filling.size)], from.plus(written))
		written += n
		u.size += int64(n)
	}
	return written, context.Cause(u.ctx)
}

// makeRoom waits until there is a part to fill, with the memory that it needs.
func (u *Upload) makeRoom(from origin) error {
	if u.filling == nil {
		if len(u.sent) == maxUploadParts {
			return fmt.Errorf("upload %s: larger than %d bytes", u.key, u.size)
		}
		if err := u.parts.Acquire(u.ctx, 1); err != nil {
			return err
		}
		u.filling = new(uploadPart)
	}
	if u.filling.needsBlock(from) {
		if err := u.blocks.Acquire(u.ctx, 1); err != nil {
			return err
		}
		u.filling.addBlock(from)
	}
	return nil
}

// sendPart sends the part being filled, in the background.
func (u *Upload) sendPart() {
	part, index := u.filling, len(u.sent)
	pos := u.size - int64(part.size)
	u.filling, u.sent = nil, append(u.sent, part)
	u.senders.Go(func() {
		if index == 0 {
			u.start()
		}
		<-u.started
		r := bucketRequest{op: opPutPart, key: u.key}
		err := u.client.sendBody(u.ctx, r, part.body(), func(ctx context.Context, body *io.SectionReader) (err error) {
			p := Part{Number: index + 1, Pos: pos, Body: body}
			part.receipt, err = u.client.bucket.PutPart(ctx, *u.multipart, p)
			return err
		})
		if err != nil {
			u.fail(err)
		}
		u.blocks.Release(int64(part.release()))
		u.parts.Release(1)
	})
}

// start sets u.multipart, or fails the upload so that no part is sent.
func (u *Upload) start() {
	defer close(u.started)
	err := u.client.send(u.ctx, bucketRequest{op: opStartUpload, key: u.key}, func(ctx context.Context, _ *attempt) error {
		m, err := u.client.bucket.StartUpload(ctx, u.key)
		if err == nil {
			u.multipart = &m
		}
		return err
	})
	if err != nil {
		u.fail(err)
	}
}

// Commit ends the upload, and returns nil once the whole object is in the bucket.
// After an error the object may exist or appear later, but never in part.
func (u *Upload) Commit() error {
	defer u.Abort()
	if err := context.Cause(u.ctx); err != nil {
		return err
	}
	if len(u.sent) == 0 {
		body := sectionOf(nil)
		if u.filling != nil {
			body = u.filling.body()
		}
		version, err := u.client.put(u.ctx, u.key, body, PutOptions{Segment: true}, false)
		if err == nil {
			_, err = u.client.checkVersion(version) // without one, the reply may be a gateway's
		}
		return err
	}
	u.sendPart()
	u.senders.Wait()
	if err := context.Cause(u.ctx); err != nil {
		return err
	}
	if err := u.finish(); err != nil {
		return err
	}
	u.multipart = nil
	return nil
}

func (u *Upload) finish() error {
	receipts := make([]string, len(u.sent))
	for i, part := range u.sent {
		receipts[i] = part.receipt
	}
	r := bucketRequest{op: opFinishUpload, key: u.key, slack: storeWorkSlack}
	err := u.client.send(u.ctx, r, func(ctx context.Context, _ *attempt) error {
		return u.client.bucket.FinishUpload(ctx, *u.multipart, receipts)
	})
	if errors.Is(err, ErrNotFound) {
		// An attempt whose reply was lost has finished the upload if the object
		// exists and ends where it should.
		key := strings.TrimPrefix(u.key, u.client.prefix)
		if n, readErr := u.client.ReadAt(u.ctx, key, make([]byte, 2), u.size-1); readErr == nil && n == 1 {
			return nil
		}
	}
	return err
}

// Abort ends the upload and discards its parts, even if its context has ended.
// After Commit or Abort it does nothing.
func (u *Upload) Abort() {
	if u.ended {
		return
	}
	u.ended = true
	u.fail(fmt.Errorf("upload %s: %w", u.key, fs.ErrClosed))
	u.senders.Wait()
	if u.filling != nil {
		u.filling.release()
	}
	if u.multipart == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), abortTimeout)
	defer cancel()
	if err := u.client.abortUpload(ctx, *u.multipart); err != nil {
		u.client.options.Logger.Warn("an upload's parts are left for a later sweep", "key", u.key, "error", err)
	}
}

// AbortUploads discards the unfinished uploads below prefix whose keys abandoned
// reports true for. They are what a killed process leaves behind.
func (c *Client) AbortUploads(ctx context.Context, prefix string, abandoned func(key string) bool) error {
	uploads, err := completeListing(ctx, c, opListUploads, prefix, c.bucket.ListUploads)
	if err != nil {
		return err
	}
	for _, m := range uploads {
		if !abandoned(strings.TrimPrefix(m.Key, c.prefix)) {
			continue
		}
		if err := c.abortUpload(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) abortUpload(ctx context.Context, m Multipart) error {
	return c.send(ctx, bucketRequest{op: opAbortUpload, key: m.Key}, func(ctx context.Context, _ *attempt) error {
		return c.bucket.AbortUpload(ctx, m)
	})
}
