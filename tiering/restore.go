package tiering

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// replayWindowBytes bounds the runs that one restore holds in memory.
const replayWindowBytes = 1 << 20

// history is what the bucket holds of a log.
type history struct {
	view     *manifest.View
	logStart int64
	// runs continue the log from floor, where the segments end, to end.
	runs       []run
	floor, end int64
	epochs     record.Epochs
}

// chain picks, from runs in the order of lookup, those that continue a log from
// an offset without a hole. With anywhere it begins at the first run instead.
func chain(runs []run, from int64, anywhere bool) (picked []run) {
	if anywhere && len(runs) > 0 {
		from = runs[0].base
	}
	epoch := int32(-1)
	for _, r := range runs {
		if r.base <= from && from < r.end && r.epoch >= epoch {
			picked = append(picked, r)
			from, epoch = r.end, r.epoch
		}
	}
	return picked
}

func newHistory(view *manifest.View, runs []run, tailStart int64) history {
	h := history{view: view, logStart: max(view.LogStart, tailStart), epochs: view.Epochs}
	h.floor = max(view.End, h.logStart)
	last := view.Epochs.At(view.End - 1)
	runs = slices.DeleteFunc(slices.Clone(runs), func(r run) bool { return r.epoch < last })
	h.runs, h.end = chain(runs, h.floor, false), h.floor
	for _, r := range h.runs {
		h.epochs, h.end = h.epochs.Extend(record.Epochs{{Epoch: r.epoch, Offset: r.base}}), r.end
	}
	return h
}

// agreedEnd returns the offset up to which a directory and the bucket hold the same records.
func (h history) agreedEnd(local *hot.Log) int64 {
	b := local.Bounds()
	end := min(b.End, h.end)
	return local.Epochs().Diverge(h.epochs, min(max(b.Start, b.LogStart, h.logStart), end), end)
}

// reconcile makes the disk hold the log that the bucket does, and whatever this
// disk has added to it.
func (l *Log) reconcile(view *manifest.View) error {
	runs, tailStart := l.m.tail.lookup(l.id)
	// Another node's tail is not counted on to last: its part is shipped again.
	own := newHistory(view, runs, tailStart)
	h, local := own, l.local.Load()
	if local == nil {
		var err error
		if l.leader != nil {
			if runs, tailStart, err = l.withInherited(view, runs, tailStart); err != nil {
				return err
			}
			h = newHistory(view, runs, tailStart)
		}
		if local, err = l.restore(h); err != nil {
			return err
		}
		if err := l.setAsideStrays(runs, h); err != nil {
			return errors.Join(err, l.closeLocal(local))
		}
		defer l.publish(local)
	} else if agreed := h.agreedEnd(local); agreed < h.end && l.leader != nil {
		l.leader.unfit.Store(true)
		return fmt.Errorf("the bucket holds records from offset %d that this leader lacks", agreed)
	} else if agreed < h.end {
		// Readers and writers have used this directory under the current leader
		// epoch, so it can only be mended under the next.
		err := fmt.Errorf("%s: the bucket holds records from offset %d that the disk lacks; start again to restore them", l.name, agreed)
		err = errors.Join(err, local.SetTenure(-l.m.currentMark()))
		l.m.stop(err)
		return err
	}
	if err := local.SetLogStart(h.logStart); err != nil {
		return err
	}
	if b := local.Bounds(); b.Start > max(view.End, b.LogStart) {
		return fmt.Errorf("the manifest ends at offset %d, but the disk was evicted up to %d; run tierlog verify --repair: %w", view.End, b.Start, manifest.ErrLost)
	}
	l.m.tail.drop(l.id, h.stray)
	raise(&l.exposed, h.end)
	raise(&l.shipped, own.end)
	raise(&l.shippedStart, own.logStart)
	return local.Evict(view.Compacted)
}

// stray reports whether a run is cut off from the log by a lost tail object.
func (h history) stray(r run) bool {
	return r.end > h.floor && (r.end > h.end || h.epochs.At(r.end-1) != r.epoch)
}

func (l *Log) setAsideStrays(runs []run, h history) error {
	for _, r := range runs {
		if !h.stray(r) {
			continue
		}
		data, err := l.m.readRun(l.ctx, r)
		if err != nil {
			return err
		}
		name := filepath.Join(l.asideDir, fmt.Sprintf("%020d-%d.log", r.base, r.epoch))
		if err := errors.Join(l.m.o.FS.MkdirAll(l.asideDir), vfs.WriteFile(l.m.o.FS, name, data)); err != nil {
			return err
		}
		l.logger().Error("records after a hole in the tail were set aside", "from", r.base, "to", r.end, "file", name)
	}
	return nil
}

// restore opens a directory that is missing, behind or from an earlier tenure,
// and brings it up to date.
func (l *Log) restore(h history) (*hot.Log, error) {
	if err := l.m.tail.damage(); err != nil {
		return nil, err
	}
	local, err := l.openLocal()
	if err != nil {
		return nil, err
	}
	mark := l.m.currentMark()
	b := local.Bounds()
	// The mark can be lost, but only this tenure wrote its leader epochs. In a
	// cluster, it was for what the directory holds that its node was elected.
	ours := l.leader != nil || WrittenIn(local, l.m.o.Tenure) || (b.End > b.Start && local.Epochs().At(b.End-1) >= l.m.o.Tenure)
	if !ours && b.LogStart > h.logStart {
		// Its log start never reached the bucket, and would hide another writer's records.
		l.logger().Warn("a directory from before a takeover was set aside", "into", l.asideDir)
		bytes, err := Footprint(l.m.o.FS, l.dir)
		if err := errors.Join(err, l.closeLocal(local), SetAside(l.m.o.FS, l.dir, l.asideDir)); err != nil {
			return nil, err
		}
		l.m.disk.aside.Add(bytes)
		return l.restore(h)
	}
	// Records beyond the bucket's end stay only if no other writer has shown readers a log without them.
	if agreed := h.agreedEnd(local); agreed < b.End && (!ours || agreed < h.end) {
		if l.leader != nil {
			err = local.LowerLogStart(agreed)
		}
		if agreed == h.logStart {
			agreed = b.Start // where they parted is no longer known
		}
		l.logger().Warn("records that diverged from the bucket were set aside", "from", agreed, "to", b.End, "into", l.asideDir)
		if err == nil {
			err = local.Truncate(agreed)
		}
	}
	l.m.disk.setIdle(l.dir, 0)
	// The guard evicts only from logs that serve, and this one may need the room to get there.
	if err == nil && l.m.disk.pressed() {
		err = local.Evict(h.view.End)
	}
	if err == nil {
		err = l.replay(local, h)
	}
	if err == nil {
		if len(h.runs) > 0 {
			local.Backdate(time.UnixMilli(h.runs[len(h.runs)-1].began))
		}
		err = local.Sync(local.Bounds().End)
	}
	if err == nil {
		err = errors.Join(local.SetLogStart(h.logStart), local.SetTenure(mark))
	}
	if err != nil {
		return nil, errors.Join(err, l.closeLocal(local))
	}
	return local, nil
}

// replay appends what the bucket holds beyond the directory's end. If that end
// lies within the segment objects, the directory starts afresh after them.
func (l *Log) replay(local *hot.Log, h history) error {
	from := max(local.Bounds().End, h.floor)
	restart := local.Bounds().End < h.floor
	for data, err := range l.m.readRuns(l.ctx, chain(h.runs, from, false), from) {
		if err != nil {
			return err
		}
		// The log start may lie inside the first batch.
		if base := record.Batch(data).BaseOffset(); restart || (base < h.floor && local.Bounds().End == h.floor) {
			if err := l.restart(local, h, min(from, base)); err != nil {
				return err
			}
			restart = false
		}
		// A read replica has no uploads that could make room: its writer's limit bounds it.
		if !l.m.o.ReadOnly {
			if err := l.m.disk.admit(l.ctx, int64(len(data))); err != nil {
				return err
			}
		}
		if err := local.Replicate(data); err != nil {
			return err
		}
	}
	if restart {
		return l.restart(local, h, from)
	}
	return nil
}

func (l *Log) restart(local *hot.Log, h history, offset int64) error {
	var producers []byte
	if h.view.End > h.view.LogStart {
		last, err := h.view.Find(l.ctx, h.view.End-1)
		if err != nil {
			return err
		}
		producers, err = remote.Producers(l.ctx, l.m.o.Client, last)
		if _, damaged := errors.AsType[*remote.DamageError](err); damaged {
			l.logger().Error("producer state is lost, so a retried batch may be appended twice", "error", err)
		} else if err != nil {
			return err
		}
	}
	return local.Reset(offset, h.view.Epochs, producers)
}

// readRuns yields the batches of consecutive runs that end above from, each
// once, a run at a time.
func (m *Manager) readRuns(ctx context.Context, runs []run, from int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for len(runs) > 0 {
			n, size := 1, int64(runs[0].size)
			for ; n < min(len(runs), tailReadsAtOnce) && size < replayWindowBytes; n++ {
				size += int64(runs[n].size)
			}
			window := make([][]byte, n)
			g, ctx := errgroup.WithContext(ctx)
			for i := range window {
				g.Go(func() (err error) {
					window[i], err = m.readRun(ctx, runs[i])
					return err
				})
			}
			if err := g.Wait(); err != nil {
				yield(nil, err)
				return
			}
			for i, data := range window {
				if data = skipBelow(data, from); len(data) > 0 && !yield(data, nil) {
					return
				}
				from = runs[i].end
			}
			runs = runs[n:]
		}
	}
}

// skipBelow drops the leading batches that end at or below offset.
func skipBelow(data []byte, offset int64) []byte {
	for b, err := range record.Batches(data) {
		if err != nil || b.EndOffset() > offset {
			break
		}
		data = data[len(b):]
	}
	return data
}

// readRun reads through the cache, so that partitions share the download of an object.
func (m *Manager) readRun(ctx context.Context, r run) ([]byte, error) {
	key, data := r.object.id.key(), make([]byte, r.size)
	for range 2 {
		if err := m.cache.ReadAt(ctx, key, data, r.position); err != nil {
			return nil, err
		}
		if crc32.Checksum(data, castagnoli) == r.crc {
			return data, nil
		}
		m.cache.Forget(key)
	}
	return nil, fmt.Errorf("%s: byte %d: offsets %d to %d fail their checksum: %w", key, r.position, r.base, r.end, ErrTailDamaged)
}
