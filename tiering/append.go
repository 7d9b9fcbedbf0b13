package tiering

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
)

// Receipt says where appended batches went. For the retry of an idempotent
// batch it says where the original did.
type Receipt struct {
	Base, End int64
	Epoch     int32
	// AppendTime is the records' timestamp under log-append time, and otherwise -1.
	AppendTime int64
}

// Append validates batches and writes them at consecutive offsets, all or none.
// They are not acknowledged until Await has returned. It may change the batches
// in place, and keeps none of them. After ErrNotLeader nothing was written.
func (l *Log) Append(ctx context.Context, batches ...record.Batch) (Receipt, error) {
	r, err := l.append(ctx, batches)
	if err != nil && (errors.Is(err, ErrUnavailable) || errors.Is(err, ErrDiskFull) || errors.Is(err, ErrNotLeader) || errors.Is(err, ctx.Err())) {
		l.refusals.add(batches)
	}
	return r, err
}

func (l *Log) append(ctx context.Context, batches []record.Batch) (Receipt, error) {
	began := time.Now()
	s := l.settings.Load()
	local, err := l.openForWriting(ctx, s)
	if err != nil {
		return Receipt{}, err
	}
	if err := l.refusals.check(batches, local); err != nil {
		return Receipt{}, err
	}
	rules := admissionRules(s, began)
	var records, size int64
	for i := range batches {
		if batches[i], err = record.Admit(batches[i], rules); err != nil {
			return Receipt{}, err
		}
		records, size = records+int64(batches[i].Count()), size+int64(len(batches[i]))
	}
	if err := l.m.disk.admit(ctx, size); err != nil {
		return Receipt{}, err
	}
	var a hot.Appended
	if l.leader != nil {
		a, err = l.leader.append(local, batches, began)
	} else {
		a, err = local.Append(l.m.LeaderEpoch(), batches...)
	}
	if err != nil {
		return Receipt{}, l.localError(err)
	}
	if !a.Duplicate {
		l.appendedRecords.Add(records)
		l.appendedBytes.Add(size)
	}
	if err := l.changed(began); err != nil {
		return Receipt{}, err
	}
	if observe := l.m.o.Observer.Append; observe != nil {
		observe(time.Since(began))
	}
	r := Receipt{Base: a.Base, End: a.End, Epoch: a.Epoch, AppendTime: -1}
	if s.LogAppendTime {
		r.AppendTime = rules.Now
	}
	return r, nil
}

// Check returns the error with which Append would refuse a batch for its content.
func (l *Log) Check(b record.Batch) error {
	_, err := record.Admit(b, admissionRules(l.settings.Load(), time.Now()))
	return err
}

func (l *Log) openForWriting(ctx context.Context, s *settings.Topic) (*hot.Log, error) {
	switch {
	case l.m.o.ReadOnly:
		return nil, ErrReadOnly
	case l.m.draining.Load():
		return nil, l.closedError()
	case s.Durability == settings.Bucket:
		if _, err := l.attach(ctx); err != nil {
			return nil, err
		}
	}
	return l.open(ctx)
}

// changed tells the shipper and the readers of a write. A write that a drain
// may have missed is not acknowledged.
func (l *Log) changed(at time.Time) error {
	if l.unshippedSince.Load() == 0 {
		l.unshippedSince.CompareAndSwap(0, at.UnixNano())
	}
	if l.bucketDurable() {
		l.m.shipper.wake.send()
	}
	if !l.bucketDurable() || l.leader != nil {
		l.watchers.notify()
	}
	if l.m.draining.Load() {
		return fmt.Errorf("%s: %w", l.name, ErrClosed)
	}
	return nil
}

// localError translates an error of the hot tier.
func (l *Log) localError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, hot.ErrClosed):
		return l.closedError()
	case errors.Is(err, hot.ErrNoSpace):
		l.m.disk.squeeze()
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	case l.leader != nil && errors.Is(err, hot.ErrFailed):
		l.report(err)
		return err
	default:
		return err
	}
}

var codecs = map[string]record.Codec{
	"uncompressed": record.None, "gzip": record.Gzip, "snappy": record.Snappy, "lz4": record.LZ4, "zstd": record.Zstd,
}

func admissionRules(s *settings.Topic, now time.Time) record.Rules {
	r := record.Rules{
		MaxBytes: int(s.MaxMessageBytes), LogAppendTime: s.LogAppendTime, RequireKey: s.Compact,
		Now: now.UnixMilli(), MaxBefore: milliseconds(s.TimestampBeforeMax), MaxAfter: milliseconds(s.TimestampAfterMax),
	}
	if s.Compression != "producer" {
		r.Codec, r.Recompress = codecs[s.Compression]
	}
	return r
}

// milliseconds keeps -1, which stands for no limit.
func milliseconds(d time.Duration) int64 {
	if d < 0 {
		return -1
	}
	return d.Milliseconds()
}

// Acked reports whether Await would return at once. With all the writer asked
// for acks=all, and otherwise for acks=1.
func (l *Log) Acked(r Receipt, all bool) bool {
	if all && l.leader != nil && l.leader.committed.Load() < r.End {
		return false
	}
	switch l.settings.Load().Durability {
	case settings.Bucket:
		return l.shipped.Load() >= r.End
	case settings.Disk:
		return !all || l.local.Load().Bounds().Synced >= r.End
	default:
		return true
	}
}

// Await returns once appended batches are as durable as the topic promises.
// After an error they may or may not survive.
func (l *Log) Await(ctx context.Context, r Receipt, all bool) error {
	if l.Acked(r, all) {
		return nil
	}
	// The shipper takes only synced bytes; a failed sync is reported from here.
	if l.settings.Load().Durability != settings.PageCache {
		if err := l.local.Load().Sync(r.End); err != nil {
			return l.localError(err)
		}
	}
	if all && l.leader != nil {
		if err := l.leader.awaitCommit(ctx, r.End); err != nil {
			return err
		}
	}
	if !l.bucketDurable() {
		return nil
	}
	l.m.waiting.Add(1)
	defer l.m.waiting.Add(-1)
	return l.waitFor(ctx, func() bool { return l.shipped.Load() >= r.End })
}

// Trim moves the log start up to an offset, and returns the log start.
func (l *Log) Trim(ctx context.Context, offset int64) (int64, error) {
	s := l.settings.Load()
	local, err := l.openForWriting(ctx, s)
	if err != nil {
		return 0, err
	}
	if err := l.awaitSettled(ctx, local); err != nil {
		return 0, err
	}
	b := l.bounds(local)
	switch {
	case offset < 0 || offset > b.End:
		return 0, l.outOfRange(offset, b)
	case offset > b.Start && s.DeletionProtection:
		return 0, fmt.Errorf("trimming %s: %w", l.name, ErrProtected)
	}
	if err := l.raiseLogStart(local, offset); err != nil {
		return 0, err
	}
	if l.leader != nil {
		err = l.leader.awaitLogStart(ctx, offset)
	}
	if err == nil && s.Durability == settings.Bucket {
		err = l.waitFor(ctx, func() bool { return l.shippedStart.Load() >= offset })
	}
	return max(offset, b.Start), err
}

func (l *Log) raiseLogStart(local *hot.Log, offset int64) error {
	if offset <= local.Bounds().LogStart {
		return nil
	}
	// A power loss must not leave the log's end below its start.
	if err := local.Sync(offset); err != nil {
		return l.localError(err)
	}
	if err := local.SetLogStart(offset); err != nil {
		return l.localError(err)
	}
	return l.changed(time.Now())
}
