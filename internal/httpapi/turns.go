package httpapi

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// readerBytes is about what a read holds while it copies records out. One
	// that waits for appends holds nothing.
	readerBytes = 1 << 20
	minReaders  = 4
)

// readTurns bounds the reads in progress. Those of the remote tier keep their
// turns while the bucket hangs, so they leave a quarter to the rest.
type readTurns struct{ all, remote *semaphore.Weighted }

func newReadTurns(bytes int64) readTurns {
	n := max(minReaders, bytes/readerBytes)
	return readTurns{semaphore.NewWeighted(n), semaphore.NewWeighted(n - n/4)}
}

func (t readTurns) take(ctx context.Context, remote bool) (release func(), err error) {
	if !remote {
		return func() { t.all.Release(1) }, t.all.Acquire(ctx, 1)
	}
	if err := t.remote.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := t.all.Acquire(ctx, 1); err != nil {
		t.remote.Release(1)
		return nil, err
	}
	return func() {
		t.all.Release(1)
		t.remote.Release(1)
	}, nil
}

// takeReadTurn waits until there is memory for one more read.
func (c *call) takeReadTurn(ctx context.Context, remote bool) (release func(), err error) {
	turns := c.server.readers
	if c.fromPeer {
		turns = c.server.peerReaders
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if release, err = turns.take(ctx, remote); errors.Is(err, context.DeadlineExceeded) {
		err = api.Errorf(api.Busy, "too many reads are in progress")
	}
	return release, err
}

// mayNeedBucket reports, without waiting, whether one of logs is still loading
// or has evicted records from an offset on.
func mayNeedBucket(ctx context.Context, from int64, logs ...*tiering.Log) bool {
	noWait, cancel := context.WithCancel(ctx)
	cancel()
	return slices.ContainsFunc(logs, func(log *tiering.Log) bool {
		bounds, err := log.Bounds(noWait)
		return err != nil || max(from, bounds.Start) < bounds.LocalStart
	})
}
