package tiering

import (
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

const (
	// uploadsAtOnce bounds the logs that upload in parallel; each holds a few parts in memory.
	uploadsAtOnce = 2
	// Small segments share a commit, up to these bounds.
	segmentsPerCommit = 32
	bytesPerCommit    = 32 << 20
	// rawBacklogBytes is the backlog beyond which compression is skipped to catch up.
	rawBacklogBytes = 256 << 20
)

// uploadQueue holds the logs that may have rolled segments to upload. A log
// stays marked as queued while it is served, so no two workers have the same one.
type uploadQueue struct {
	wake signal

	mu   sync.Mutex
	logs []*Log
}

func newUploadQueue() *uploadQueue { return &uploadQueue{wake: newSignal()} }

func (q *uploadQueue) push(l *Log) {
	if !l.uploadQueued.CompareAndSwap(false, true) {
		return
	}
	q.mu.Lock()
	q.logs = append(q.logs, l)
	q.mu.Unlock()
	q.wake.send()
}

func (q *uploadQueue) pop() *Log {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.logs) == 0 {
		return nil
	}
	l := q.logs[0]
	q.logs[0], q.logs = nil, q.logs[1:]
	if len(q.logs) > 0 {
		q.wake.send()
	}
	return l
}

// upload is one worker. A log whose upload failed is queued again by the next tick.
func (m *Manager) upload() {
	for m.ctx.Err() == nil {
		l := m.uploads.pop()
		if l == nil {
			select {
			case <-m.uploads.wake:
			case <-m.ctx.Done():
			}
			continue
		}
		err := l.uploading.try(l.uploadRolled)
		l.report(err)
		l.uploadQueued.Store(false)
		if err != nil {
			l.quietUntil.Store(0)
		} else if len(l.untiered()) > 0 {
			m.uploads.push(l)
		}
	}
}

// untiered returns the rolled segments with retained offsets that the manifest lacks.
func (l *Log) untiered() []hot.Segment {
	claimed := l.claimed.Load()
	if claimed == nil || l.ctx.Err() != nil {
		return nil
	}
	local := l.local.Load()
	segments := local.Segments()
	segments = segments[:len(segments)-1]
	tiered := max(claimed.View().End, local.Bounds().LogStart)
	for len(segments) > 0 && segments[0].End <= tiered {
		segments = segments[1:]
	}
	if l.leader != nil {
		return l.leader.uploadable(segments)
	}
	return segments
}

// uploadRolled uploads the oldest untiered segments, commits them, and only then evicts.
func (l *Log) uploadRolled() error {
	segments := l.untiered()
	if len(segments) == 0 {
		return nil
	}
	local, claimed := l.local.Load(), l.claimed.Load()
	if segments[0].Base > claimed.View().End {
		// What lay between expired before it was uploaded.
		if err := claimed.Trim(segments[0].Base); err != nil {
			return err
		}
	}
	base := claimed.View().End
	raw := local.BytesFrom(base) > rawBacklogBytes || l.m.disk.pressed()
	var objects []remote.Segment
	var size int64
	var failure error
	for _, s := range segments[:min(len(segments), segmentsPerCommit)] {
		key, done := claimed.NewKey(base)
		defer done()
		object, err := l.uploadSegment(key, s, base, raw)
		if failure = err; err != nil {
			l.orphaned()
			break
		}
		objects, base = append(objects, object), s.End
		if size += s.Bytes; size >= bytesPerCommit || l.copiedAside.Load() == s.End {
			break
		}
	}
	if len(objects) == 0 {
		return failure
	}
	if err := claimed.Append(objects, local.Epochs().Between(objects[0].Base, base)); err != nil {
		return err
	}
	l.committed()
	l.tiered(local, claimed.View())
	// A commit may make strays redundant, which is looked into ever more rarely.
	if l.commits++; len(claimed.Strays()) > 0 && l.commits&(l.commits-1) == 0 {
		l.sweepDue.Store(true)
	}
	return errors.Join(failure, l.evict())
}

// tiered counts a commit as shipping.
func (l *Log) tiered(local *hot.Log, view *manifest.View) {
	raise(&l.shippedStart, view.LogStart)
	if l.shipped.Load() < view.End {
		raise(&l.shipped, view.End)
		oldest := time.Now()
		for _, s := range slices.Backward(local.Segments()) {
			if s.End > view.End {
				oldest = s.FirstAppend
			}
		}
		if since := l.unshippedSince.Load(); since != 0 && l.shippedStart.Load() < local.Bounds().LogStart {
			oldest = time.Unix(0, since)
		}
		l.settle(oldest)
	}
	l.watchers.notify()
	l.m.shipper.wake.send()
}

// uploadSegment writes a segment's offsets from base on as one object.
func (l *Log) uploadSegment(key string, s hot.Segment, base int64, raw bool) (remote.Segment, error) {
	local, topic := l.local.Load(), l.settings.Load()
	// The bucket must not hold what a power loss could take from the disk.
	if err := local.Sync(s.End); err != nil {
		return remote.Segment{}, err
	}
	producers, err := local.Producers(s.End)
	if err != nil {
		return remote.Segment{}, err
	}
	// If this fails the span is empty, and the scan meets the cause.
	source, _, _ := local.Read(base, s.End, math.MaxInt)
	defer source.Release()
	w := remote.NewSegmentWriter(l.ctx, l.m.o.Client, key, remote.WriterOptions{
		Base: base, KeyFilters: topic.KeyIndex(), CountTombstones: true, Raw: raw, IndexInterval: topic.IndexIntervalBytes,
		Source: io.NewSectionReader(source, 0, int64(source.Len())),
	})
	endsDamaged, greatest := false, int64(-1)
	for b, err := range local.Scan(base, s.End) {
		if damage, ok := errors.AsType[*hot.DamageError](err); ok {
			w.ForgetSource()
			endsDamaged, err = true, l.uploadDamaged(w, s, max(damage.Base, base), damage)
		} else if err == nil {
			endsDamaged, greatest, err = false, max(greatest, b.MaxTimestamp()), w.Add(b)
		}
		if err != nil {
			w.Abort()
			return remote.Segment{}, err
		}
	}
	// Recovery cannot count the timestamps of batches that it finds damaged, and a
	// search by time would pass over them.
	if endsDamaged && s.MaxTimestamp <= greatest {
		s.MaxTimestamp = timestampAfter(local, s)
	}
	return w.Finish(remote.Trailer{
		End: s.End, FirstAppend: s.FirstAppend.UnixMilli(), LastAppend: s.LastAppend.UnixMilli(), Producers: producers,
		Epochs: local.Epochs().Between(base, s.End), MaxTimestamp: s.MaxTimestamp,
	})
}

// timestampAfter returns the greatest timestamp of the first sound batch after
// a segment or, if there is none, the time of the segment's last append.
func timestampAfter(local *hot.Log, s hot.Segment) int64 {
	for b, err := range local.Scan(s.End, local.Bounds().End) {
		if err == nil {
			return b.MaxTimestamp()
		}
	}
	return s.LastAppend.UnixMilli()
}

// uploadDamaged takes a damaged range from the tail, as far as that holds it,
// and lists the rest as damaged. The segment is kept for the operator either way.
func (l *Log) uploadDamaged(w *remote.SegmentWriter, s hot.Segment, from int64, damage *hot.DamageError) error {
	if err := l.setAside(s); err != nil {
		return err
	}
	runs, _ := l.m.tail.lookup(l.id)
	runs = slices.DeleteFunc(chain(runs, from, false), func(r run) bool { return r.base >= damage.End })
	for data, err := range l.m.readRuns(l.ctx, runs, from) {
		if errors.Is(err, ErrTailDamaged) {
			break
		}
		if err != nil {
			return err
		}
		for b, err := range record.Batches(data) {
			if err == nil && b.EndOffset() <= damage.End {
				err, from = w.Add(b), b.EndOffset()
			}
			if err != nil {
				return err
			}
		}
	}
	if from >= damage.End {
		l.logger().Warn("damage on the disk was repaired from the tail", "error", damage)
		return nil
	}
	l.logger().Error("records are lost; their segment was set aside", "from", from, "to", damage.End, "into", l.asideDir, "error", damage)
	w.AddDamage(from, damage.End)
	return nil
}
