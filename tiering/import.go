package tiering

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/record"
)

// Import writes whole batches that keep their offsets, and gives them this
// node's leader epoch in place. Offsets may skip, except that the first batch
// of a process must begin at the log's end, where that epoch then begins.
// Batches below the end are ignored, so a call that failed can be repeated.
// Once the log has reached logStart, its start is raised to it.
//
// The batches do not pass the topic's rules for producers. Nothing else may
// append to the log meanwhile.
func (l *Log) Import(ctx context.Context, batches []byte, logStart int64) error {
	local, err := l.openForWriting(ctx, l.settings.Load())
	if err != nil {
		return err
	}
	batches = skipBelow(batches, local.Bounds().End)
	for b, err := range record.Batches(batches) {
		if err != nil {
			return err
		}
		b.Place(b.BaseOffset(), l.m.LeaderEpoch())
	}
	if len(batches) > 0 {
		if err := l.m.disk.admit(ctx, int64(len(batches))); err != nil {
			return err
		}
		if err := local.Replicate(batches); err != nil {
			return l.localError(err)
		}
		if err := l.changed(time.Now()); err != nil {
			return err
		}
	}
	if local.Bounds().End < logStart {
		return nil
	}
	return l.raiseLogStart(local, logStart)
}
