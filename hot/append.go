package hot

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

const (
	// writebackBytes is how much is written between two write-back hints.
	writebackBytes = 4 << 20
	// maxPooledJoinBytes bounds the buffers that are kept for joining batches.
	maxPooledJoinBytes = 4 << 20
)

var joinBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Appended says where batches went.
type Appended struct {
	Base, End int64
	Epoch     int32
	Duplicate bool // a retry: the offsets and epoch are those of the original
}

// Append writes admitted batches at the log's end, all or none, setting their
// offsets and leader epoch in place. It keeps none of their bytes. A batch of an
// idempotent producer must come alone. After ErrFailed or ErrClosed the batches
// may be in the log; after any other error they are not.
func (l *Log) Append(epoch int32, batches ...record.Batch) (Appended, error) {
	l.writeMu.Lock()
	a, err := l.append(epoch, batches)
	l.writeMu.Unlock()
	if err != nil {
		return Appended{}, err
	}
	return a, l.syncIfDue(a.End)
}

func (l *Log) append(epoch int32, batches []record.Batch) (Appended, error) {
	now := time.Now().UnixMilli()
	if a, err := l.admit(epoch, batches, now); err != nil || a.Duplicate {
		return a, err
	}
	base := l.end.Load()
	next := extent{end: base, timestamp: -1}
	for _, b := range batches {
		b.Place(next.end, epoch)
		next.include(b)
	}
	if next.size > maxSegmentBytes || next.end < base || next.end-base > maxSegmentOffsets {
		return Appended{}, fmt.Errorf("%w: one append must fit a segment", record.ErrTooLarge)
	}
	a := Appended{Base: base, End: next.end, Epoch: epoch}
	if len(batches) == 0 {
		return a, nil
	}
	if l.mustRoll(next, now) {
		if err := l.roll(base, now); err != nil {
			return Appended{}, err
		}
	}
	if len(batches) == 1 {
		return a, l.write(batches[0], now)
	}
	buf := joinBuffers.Get().(*[]byte)
	*buf = slices.Grow((*buf)[:0], int(next.size))
	for _, b := range batches {
		*buf = append(*buf, b...)
	}
	err := l.write(*buf, now)
	if cap(*buf) <= maxPooledJoinBytes {
		joinBuffers.Put(buf)
	}
	return a, err
}

// admit decides whether batches may follow the log's end, and recognises a retry.
func (l *Log) admit(epoch int32, batches []record.Batch, now int64) (Appended, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped != nil {
		return Appended{}, l.stopped
	}
	if last := lastEpoch(l.epochs); epoch < last {
		return Appended{}, fmt.Errorf("%w: leader epoch %d after %d", ErrBackwards, epoch, last)
	}
	for _, b := range batches {
		if len(b) < record.HeaderSize || b.Size() != len(b) {
			return Appended{}, fmt.Errorf("%w: not one whole batch", record.ErrCorrupt)
		}
		if !idempotent(b) {
			continue
		}
		if len(batches) > 1 {
			return Appended{}, fmt.Errorf("%w: an idempotent batch must be appended alone", record.ErrInvalid)
		}
		if a, err := l.producers.check(b, now); err != nil || a.Duplicate {
			a.Epoch = l.epochs.At(a.Base)
			return a, err
		}
	}
	if l.lostEnd > 0 {
		l.lostEnd, l.stale = 0, true
	}
	return Appended{}, nil
}

// Replicate writes whole batches that keep their offsets and leader epochs.
// Offsets may skip but neither may go backwards. Bad input writes nothing; after
// an I/O error some of the first batches may have been written, as Bounds tells.
func (l *Log) Replicate(batches []byte) error {
	l.writeMu.Lock()
	err := l.replicate(batches)
	end := l.end.Load()
	l.writeMu.Unlock()
	if err != nil {
		return err
	}
	return l.syncIfDue(end)
}

func (l *Log) replicate(data []byte) error {
	if err := l.checkReplica(data); err != nil {
		return err
	}
	now := time.Now().UnixMilli()
	for len(data) > 0 {
		first := firstBatch(data)
		run := extent{timestamp: -1}
		run.include(first)
		if err := l.makeRoom(first.BaseOffset(), run, now); err != nil {
			return err
		}
		// Take the following batches that need no further preparation.
		s, set := l.active(), l.settings.Load()
		for run.size < int64(len(data)) {
			b, longer := firstBatch(data[run.size:]), run
			longer.include(b)
			if b.BaseOffset() != run.end && !s.Gaps || !s.fits(longer, set) {
				break
			}
			run = longer
		}
		if err := l.write(data[:run.size], now); err != nil {
			return err
		}
		data = data[run.size:]
	}
	return nil
}

func (l *Log) checkReplica(data []byte) error {
	if err := l.writable(); err != nil {
		return err
	}
	end, epoch := l.end.Load(), lastEpoch(l.Epochs())
	for b, err := range record.Batches(data) {
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return err
		}
		if b.BaseOffset() < end || b.EndOffset() <= b.BaseOffset() || b.LeaderEpoch() < epoch {
			return fmt.Errorf("%w: offset %d of leader epoch %d, where the log has reached offset %d and epoch %d",
				ErrBackwards, b.BaseOffset(), b.LeaderEpoch(), end, epoch)
		}
		end, epoch = b.EndOffset(), b.LeaderEpoch()
	}
	return nil
}

// makeRoom readies the active segment for a batch that may begin above the log's end.
func (l *Log) makeRoom(base int64, next extent, now int64) error {
	end := l.end.Load()
	if next.end-end > maxSegmentOffsets {
		return l.roll(base, now) // too far for a relative offset: the old segment takes the gap
	}
	if l.mustRoll(next, now) || next.end-l.active().base > maxSegmentOffsets {
		if err := l.roll(end, now); err != nil {
			return err
		}
	}
	if s := l.active(); base != end && !s.Gaps {
		l.mu.Lock()
		s.Gaps, l.needCheckpoint = true, true
		l.mu.Unlock()
	}
	return nil
}

// write puts placed batches at the end of the active segment, and publishes them.
func (l *Log) write(data []byte, now int64) error {
	if l.needCheckpoint {
		if err := l.commit(nil); err != nil {
			return err
		}
		l.needCheckpoint = false
	}
	s, set := l.active(), l.settings.Load()
	f, err := s.file.Acquire()
	if err != nil {
		return err
	}
	l.reserve(s, f, s.Size+int64(len(data)), set.SegmentBytes)
	if _, err := f.WriteAt(data, s.Size); err != nil {
		return l.undoWrite(s, f, err)
	}

	l.mu.Lock()
	if s.Size == 0 {
		s.FirstAppend = now
	}
	s.LastAppend = now
	indexes, indexDue := s.index, false
	for rest := data; len(rest) > 0; {
		b := firstBatch(rest)
		rest = rest[len(b):]
		l.recent.add(b.BaseOffset()-s.base, b.EndOffset()-s.base, s.Size, int64(len(b)))
		indexDue = l.count(s, b, set.IndexIntervalBytes) || indexDue
	}
	l.charge(s)
	l.bytes.Add(int64(len(data)))
	l.end.Store(s.End)
	pinned := l.pin(s, f)
	l.mu.Unlock()

	if !pinned {
		s.file.Release()
	}
	if indexDue {
		l.flushIndex(indexes, false)
	}
	// With no fsync in sight, the kernel is the better judge of when to write.
	if set.Durability != settings.PageCache || (set.FlushInterval >= 0 && set.FlushInterval < time.Minute) {
		l.hintWriteback(s)
	}
	return nil
}

// count adds the batch at the end of s to the segment's summary and indexes,
// and to the log's epochs and producers. It reports whether the indexes are due
// a flush. The caller holds mu, or has the log to itself.
func (l *Log) count(s *segment, b record.Batch, interval int64) bool {
	if epoch := b.LeaderEpoch(); epoch > lastEpoch(l.epochs) {
		l.epochs = l.epochs.Extend(record.Epochs{{Epoch: epoch, Offset: b.BaseOffset()}})
		l.stale = true
	}
	l.producers.add(b, s.LastAppend)
	at := s.add(b)
	return s.index.Add(at, s.Peak, interval)
}

// undoWrite removes what a failed write may have left, and takes over the caller's hold on f.
func (l *Log) undoWrite(s *segment, f vfs.File, cause error) error {
	if err := f.Truncate(s.Size); err != nil {
		s.file.Release()
		return l.abort(fmt.Errorf("undo a failed write (%w): %w", cause, err))
	}
	l.mu.Lock()
	pinned := l.pin(s, f)
	l.mu.Unlock()
	if !pinned {
		s.file.Release()
	}
	return noSpace(cause)
}

// flushIndex only reports a failure: the entries stay in memory, and the file is rebuilt if they never reach it.
func (l *Log) flushIndex(x *index.Files, release bool) {
	if err := x.Flush(release); err != nil {
		l.shared.Logger.Debug("index entries stay in memory", "dir", l.dir, "err", err)
	}
}

// hintWriteback starts finished pages on their way to the disk, so that an fsync
// finds little left to do. Even starting can take milliseconds, so the writer does not wait.
func (l *Log) hintWriteback(s *segment) {
	if s.Size/writebackBytes == s.hinted/writebackBytes {
		return
	}
	if !l.hinting.CompareAndSwap(false, true) {
		return
	}
	from, to := s.hinted, s.Size-s.Size%writebackBytes
	s.hinted = to
	l.hints.Go(func() {
		defer l.hinting.Store(false)
		if f, err := s.file.Acquire(); err == nil {
			f.StartWriteback(from, to-from)
			s.file.Release()
		}
	})
}

// syncIfDue applies flush.messages, and the bound on unsynced files.
func (l *Log) syncIfDue(end int64) error {
	messages := l.settings.Load().FlushMessages
	if messages >= 0 && end-l.synced.Load() >= messages ||
		l.shared.unsynced.Load() > int64(cmp.Or(l.shared.MaxUnsynced, defaultMaxUnsynced)) {
		return l.Sync(end)
	}
	return nil
}

func (l *Log) writable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stopped
}

// firstBatch cuts the first batch from data that holds whole ones.
func firstBatch(data []byte) record.Batch { return data[:record.Batch(data).Size()] }

func lastEpoch(e record.Epochs) int32 { return e.At(math.MaxInt64) }
