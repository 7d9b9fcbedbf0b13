package engine

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// Kafka's versions of a commit's key and value. Keys of higher versions are
	// other kinds of record, such as a group's members.
	commitKeyVersion   = 1
	commitValueVersion = 4
	// inferredEpochTag is an empty tagged field of the value, far above those
	// that Kafka defines. Kafka skips it.
	inferredEpochTag = 10_000

	// commitBatchBytes is the size at which a write starts another batch.
	commitBatchBytes = 128 << 10
	// commitOverheadBytes is about what an entry takes in memory beside its strings.
	commitOverheadBytes = 160
)

// commitEntry is the value of a commit's record.
type commitEntry struct {
	topicID  manifest.TopicID
	offset   int64
	time     int64 // Unix milliseconds.
	metadata string
	epoch    int32
	inferred bool
}

// tied reports whether the commit names its topic's id, which older versions of Kafka leave out.
func (e commitEntry) tied() bool { return e.topicID != manifest.TopicID{} }

// commitChanges are new entries of one group. Nil deletes.
type commitChanges map[topicPartition]*commitEntry

// commitTable is what one partition of the offsets topic says, up to a position.
// It lasts for as long as the partition's log does, which in a cluster is one leader epoch.
type commitTable struct {
	log     *tiering.Log
	started time.Time
	bytes   atomic.Int64

	// turn guards the rest. It may be held while waiting for the bucket.
	turn     chan struct{}
	settings *settings.Topic
	next     int64     // Or -1 before the first read.
	epoch    int32     // Of the record before next, or -1 if none has been read.
	followed time.Time // When the table last had everything.
	groups   map[string]map[topicPartition]commitEntry
	// latest is the last write, which may not be readable until it is acknowledged.
	latest commitWrite
}

func newCommitTable(log *tiering.Log) *commitTable {
	t := &commitTable{log: log, started: time.Now(), turn: make(chan struct{}, 1)}
	t.restart()
	return t
}

// with runs use with the table to itself, and up to date.
func (t *commitTable) with(ctx context.Context, topic *Topic, use func(*commitTable) error) error {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	t.settings = &topic.Settings
	if err := t.follow(ctx); err != nil {
		return err
	}
	return use(t)
}

// follow reads what is new in the partition. After an error a later call resumes.
func (t *commitTable) follow(ctx context.Context) error {
	if keep := t.settings.DeleteRetention; keep >= 0 && time.Since(t.followed) > keep {
		t.restart() // Compaction may have dropped tombstones that the table has not seen.
	}
	err := t.read(ctx)
	if errors.Is(err, tiering.ErrTruncated) || errors.Is(err, tiering.ErrOutOfRange) {
		t.restart()
		err = t.read(ctx)
	}
	if err == nil {
		t.followed = time.Now()
	}
	return err
}

func (t *commitTable) restart() {
	t.next, t.epoch, t.followed, t.groups = -1, -1, time.Now(), map[string]map[topicPartition]commitEntry{}
	t.bytes.Store(0)
}

func (t *commitTable) read(ctx context.Context) error {
	if t.next < 0 {
		bounds, err := t.log.Bounds(ctx)
		if err != nil {
			return err
		}
		t.next = bounds.Start
	}
	for r, err := range t.log.Records(ctx, tiering.Query{From: t.next, Epoch: t.epoch, To: -1}) {
		if err != nil {
			return err
		}
		t.apply(r)
		t.next, t.epoch = r.Offset+1, r.Epoch
	}
	return nil
}

// settle makes the table include every write so far. Whoever writes on the
// strength of an entry calls it first, or might undo a commit under way.
func (t *commitTable) settle(ctx context.Context) error {
	if t.latest.log == nil {
		return nil
	}
	if err := t.latest.await(ctx); err != nil {
		return err
	}
	return t.follow(ctx)
}

// apply enters a record. What it cannot read stays out of the table, and so is
// never renewed, expired or deleted.
func (t *commitTable) apply(r record.Record) {
	var key kmsg.OffsetCommitKey
	if key.ReadFrom(r.Key) != nil || key.Version < 0 || key.Version > commitKeyVersion {
		return
	}
	name := topicPartition{key.Topic, key.Partition}
	entry := decodeCommit(r.Value)
	t.bytes.Add(t.growth(key.Group, commitChanges{name: entry}))
	entries := t.groups[key.Group]
	switch {
	case entry == nil:
		if delete(entries, name); len(entries) == 0 {
			delete(t.groups, key.Group)
		}
	case entries == nil:
		t.groups[key.Group] = map[topicPartition]commitEntry{name: *entry}
	default:
		entries[name] = *entry
	}
}

// growth returns by how many bytes changes would make the table grow.
func (t *commitTable) growth(group string, changes commitChanges) int64 {
	var growth int64
	for name, entry := range changes {
		fixed := commitOverheadBytes + len(group) + len(name.topic)
		if entry != nil {
			growth += int64(fixed + len(entry.metadata))
		}
		if old, ok := t.groups[group][name]; ok {
			growth -= int64(fixed + len(old.metadata))
		}
	}
	return growth
}

// decodeCommit returns nil for a tombstone, and for a value that it cannot read.
func decodeCommit(value []byte) *commitEntry {
	var v kmsg.OffsetCommitValue
	if v.ReadFrom(value) != nil || v.Version < 0 || v.Version > commitValueVersion {
		return nil
	}
	entry := &commitEntry{topicID: v.TopicID, offset: v.Offset, epoch: v.LeaderEpoch, metadata: v.Metadata, time: v.CommitTimestamp}
	v.UnknownTags.Each(func(tag uint32, _ []byte) { entry.inferred = entry.inferred || tag == inferredEpochTag })
	return entry
}

func encodeCommit(group string, name topicPartition, entry *commitEntry) record.Record {
	key := kmsg.OffsetCommitKey{Version: commitKeyVersion, Group: group, Topic: name.topic, Partition: name.partition}
	r := record.Record{Timestamp: time.Now().UnixMilli(), Key: key.AppendTo(nil)}
	if entry != nil {
		v := kmsg.OffsetCommitValue{
			Version: commitValueVersion, Offset: entry.offset, LeaderEpoch: entry.epoch,
			Metadata: entry.metadata, CommitTimestamp: entry.time, TopicID: entry.topicID,
		}
		if entry.inferred {
			v.UnknownTags.Set(inferredEpochTag, []byte{})
		}
		r.Value = v.AppendTo(nil)
	}
	return r
}

// commitWrite is an append to the offsets topic. The zero value is none.
type commitWrite struct {
	log     *tiering.Log
	receipt tiering.Receipt
}

func (w commitWrite) await(ctx context.Context) error {
	if w.log == nil {
		return nil
	}
	return w.log.Await(ctx, w.receipt, true)
}

// write appends changes, all or none. The table learns of them by following.
func (t *commitTable) write(ctx context.Context, group string, changes commitChanges) (commitWrite, error) {
	if len(changes) == 0 {
		return commitWrite{}, nil
	}
	room := commitBatchBytes
	if limit := t.settings.MaxMessageBytes; limit > 0 {
		room = int(min(limit-record.HeaderSize, commitBatchBytes))
	}
	var runs [][]record.Record
	size := 0
	for _, name := range slices.SortedFunc(maps.Keys(changes), topicPartition.compare) {
		r := encodeCommit(group, name, changes[name])
		if size += record.MaxSize(r); runs == nil || size > room {
			runs, size = append(runs, nil), record.MaxSize(r)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], r)
	}
	batches := make([]record.Batch, len(runs))
	for i, run := range runs {
		var err error
		if batches[i], err = record.Build(record.None, run); err != nil {
			return commitWrite{}, err
		}
	}
	if err := t.log.CheckInSync(); err != nil {
		return commitWrite{}, err
	}
	receipt, err := t.log.Append(ctx, batches...)
	if err != nil {
		return commitWrite{}, err
	}
	t.latest = commitWrite{t.log, receipt}
	return t.latest, nil
}

// groupPartition places a group where Kafka does, by Java's hash of its name.
func groupPartition(group string, partitions int) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(group)) {
		hash = 31*hash + int32(unit)
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % int32(partitions)
}
