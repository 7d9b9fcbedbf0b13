package engine

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"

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

// commitTable is what the offsets topic says, up to a position in each partition that the node leads.
type commitTable struct {
	topic     *Topic // Nil while there is none.
	positions []commitPosition
	started   time.Time // When the node began to lead these partitions.
	followed  time.Time // When the table last had everything.
	groups    map[string]map[topicPartition]commitEntry
	bytes     int64

	// latest holds the last write to each partition, which under bucket
	// durability cannot be read until it is acknowledged.
	latest map[int32]commitWrite
}

type commitPosition struct {
	next  int64 // Or -1 before the first read.
	epoch int32 // Of the record before next, or -1 if none has been read.
}

// follow reads what is new in the topic. After an error a later call resumes.
func (t *commitTable) follow(ctx context.Context, topic *Topic) error {
	if t.topic == nil || t.topic.ID != topic.ID || !sameLeads(t.topic, topic) {
		t.latest, t.started = map[int32]commitWrite{}, time.Now()
		t.restart()
	}
	t.topic = topic
	if keep := topic.Settings.DeleteRetention; keep >= 0 && time.Since(t.followed) > keep {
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

// sameLeads reports whether the node leads the same partitions, in the same epochs, in two snapshots of a topic.
func sameLeads(old, topic *Topic) bool {
	for n, log := range old.Partitions {
		if log != topic.Partitions[n] && (old.Leads(int32(n)) || topic.Leads(int32(n))) {
			return false
		}
	}
	return true
}

func (t *commitTable) restart() {
	t.positions, t.followed, t.groups, t.bytes = nil, time.Now(), map[string]map[topicPartition]commitEntry{}, 0
}

func (t *commitTable) read(ctx context.Context) error {
	for i, log := range t.topic.Partitions {
		if i == len(t.positions) {
			t.positions = append(t.positions, commitPosition{-1, -1})
		}
		if !t.topic.Leads(int32(i)) {
			continue
		}
		at := &t.positions[i]
		if at.next < 0 {
			bounds, err := log.Bounds(ctx)
			if err != nil {
				return err
			}
			at.next = bounds.Start
		}
		for r, err := range log.Records(ctx, tiering.Query{From: at.next, Epoch: at.epoch, To: -1}) {
			if err != nil {
				return err
			}
			t.apply(r)
			*at = commitPosition{r.Offset + 1, r.Epoch}
		}
	}
	return nil
}

// settle makes the table include every write so far. Whoever writes on the
// strength of an entry calls it first, or might undo a commit under way.
func (t *commitTable) settle(ctx context.Context) error {
	if t.topic == nil {
		return nil
	}
	for _, partition := range slices.Sorted(maps.Keys(t.latest)) {
		if err := t.latest[partition].await(ctx); err != nil {
			return err
		}
		delete(t.latest, partition)
	}
	return t.follow(ctx, t.topic)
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
	t.bytes += t.growth(key.Group, commitChanges{name: entry})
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
	if limit := t.topic.Settings.MaxMessageBytes; limit > 0 {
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
	partition := groupPartition(group, len(t.topic.Partitions))
	log := t.topic.Partitions[partition]
	if err := log.CheckInSync(); err != nil {
		return commitWrite{}, err
	}
	receipt, err := log.Append(ctx, batches...)
	if err != nil {
		return commitWrite{}, err
	}
	t.latest[partition] = commitWrite{log, receipt}
	return t.latest[partition], nil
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
