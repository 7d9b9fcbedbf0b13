package remote

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
)

const (
	// fewAttempts bounds the attempts in a row that achieve nothing.
	fewAttempts = 5
	// storeWorkSlack is the time allowed for joining parts or deleting a batch
	// of keys, during which a store shows no progress.
	storeWorkSlack = 50 * time.Second
)

var errStalled = errors.New("the request made no progress")

type bucketOp struct {
	name string
	kind requestKind
}

var (
	opGet          = bucketOp{"get", kindRead}
	opPut          = bucketOp{"put", kindWrite}
	opList         = bucketOp{"list", kindList}
	opDelete       = bucketOp{"delete", kindDelete}
	opStartUpload  = bucketOp{"start_upload", kindWrite}
	opPutPart      = bucketOp{"put_part", kindWrite}
	opFinishUpload = bucketOp{"finish_upload", kindWrite}
	opAbortUpload  = bucketOp{"abort_upload", kindDelete}
	opListUploads  = bucketOp{"list_uploads", kindList}
)

// bucketRequest says what is being sent and how hard to try.
type bucketRequest struct {
	op      bucketOp
	key     string
	slack   time.Duration // added to the stall timeout
	persist bool          // retry every failure until the context ends
}

// attempt is one try at a request.
type attempt struct {
	began      time.Time
	bytes      atomic.Int64
	progressAt atomic.Int64 // as a time.Duration since began

	// advanced is set by a read whose next attempt resumes further on.
	advanced bool
}

// progress notes that the request is alive and has moved n more bytes.
func (a *attempt) progress(n int) {
	a.bytes.Add(int64(n))
	a.progressAt.Store(int64(time.Since(a.began)))
}

// idle is the time since the last progress.
func (a *attempt) idle() time.Duration {
	return time.Since(a.began) - time.Duration(a.progressAt.Load())
}

// callerError is a failure on this side of the wire. It is not retried, and says
// nothing about the bucket.
type callerError struct{ error }

func (e callerError) Unwrap() error { return e.error }

// isAnswer reports whether err comes from a bucket that is working.
func isAnswer(err error) bool {
	return err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict)
}

func isCallerError(err error) bool {
	_, ok := errors.AsType[callerError](err)
	return ok
}

// send calls try until the bucket answers, or r allows no more attempts.
func (c *Client) send(ctx context.Context, r bucketRequest, try func(context.Context, *attempt) error) error {
	var failure error
	for failures := 0; ctx.Err() == nil; {
		err := c.backoff.await(ctx, r.op.kind, failure != nil)
		sent, a := err == nil, &attempt{began: time.Now()}
		if sent {
			err = c.sendOnce(ctx, r, a, try)
			if isAnswer(err) || isCallerError(err) {
				return err
			}
		}
		if ctx.Err() != nil {
			break
		}
		failure = err
		if !sent && c.backoff.advancing(r.op.kind) {
			continue // a turn lost to a read that gets somewhere is no reason to give up
		}
		if a.advanced {
			failures = 0
		}
		failures++
		refused := sent && (errors.Is(err, ErrDenied) || errors.Is(err, ErrMisconfigured))
		if !r.persist && (refused || failures == fewAttempts) {
			return err
		}
		if sent {
			_ = pause.For(ctx, retryPause(failures-1)) // the loop checks ctx
		}
	}
	if failure == nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w; the last failure was: %w", ctx.Err(), failure)
}

// sendOnce makes one attempt and tells the back-off and the observer about it.
func (c *Client) sendOnce(ctx context.Context, r bucketRequest, a *attempt, try func(context.Context, *attempt) error) error {
	watched, stop := a.watch(ctx, c.options.StallTimeout+r.slack)
	err := try(watched, a)
	if !isAnswer(err) && errors.Is(context.Cause(watched), errStalled) {
		err = fmt.Errorf("%w for %v", errStalled, a.idle().Round(time.Millisecond))
	}
	stop()
	if err != nil {
		err = fmt.Errorf("%s %s: %w", r.op.name, r.key, err)
	}

	failure := err
	switch {
	case isAnswer(err):
		failure = nil
		if c.backoff.succeeded(r.op.kind) {
			c.options.Logger.Info("the bucket is answering again", "request", r.op.name)
		}
	case ctx.Err() == nil && !isCallerError(err):
		if c.backoff.failed(r.op.kind, err, a.advanced) {
			c.options.Logger.Warn("bucket requests are failing; backing off", "error", err)
		}
	}
	if c.options.OnRequest != nil {
		c.options.OnRequest(r.op.name, a.bytes.Load(), time.Since(a.began), failure)
	}
	return err
}

// watch returns a context that ends with errStalled once a has been idle for limit.
func (a *attempt) watch(ctx context.Context, limit time.Duration) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var timer atomic.Pointer[time.Timer]
	var check func()
	check = func() {
		if left := limit - a.idle(); left > 0 && ctx.Err() == nil {
			timer.Store(time.AfterFunc(left, check))
			return
		}
		cancel(errStalled)
	}
	timer.Store(time.AfterFunc(limit, check))
	return ctx, func() {
		cancel(nil)
		timer.Load().Stop()
	}
}
