package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// MaxGroupNameBytes bounds a group's name, as the key of a commit's record does.
	MaxGroupNameBytes = math.MaxInt16
	// MaxCommitMetadataBytes bounds the metadata of one commit.
	MaxCommitMetadataBytes = 4096
	// commitShare is the part of the memory limit that all commits may take together.
	commitShare = 8
	// askingPatience bounds how long one commit waits for the leaders on other nodes.
	askingPatience = 2 * time.Second
	// lossNotice is how long a member may take to notice that the log was cut back.
	lossNotice = 10 * time.Minute
)

// The errors of [Offsets].
var (
	ErrGroupName      = fmt.Errorf("a group's name must have 1 to %d bytes", MaxGroupNameBytes)
	ErrCommitMetadata = fmt.Errorf("a commit's metadata may have at most %d bytes", MaxCommitMetadataBytes)
	ErrTooManyCommits = fmt.Errorf("committed offsets may take at most 1/%d of the memory limit; delete unused groups or raise it", commitShare)
	ErrGroupActive    = errors.New("the group has members")
	ErrUnknownGroup   = errors.New("no such group")
	ErrNotCoordinator = errors.New("another node coordinates the group")
	ErrNoCoordinator  = errors.New("the group has no coordinator at the moment")
)

// Commit is a group's position in a partition.
type Commit struct {
	Topic     string
	Partition int32
	// Offset is the next one to read.
	Offset int64
	// Epoch is the leader epoch of the record before Offset. Commit -1 to have
	// it looked up; it stays -1 if there is no such record.
	Epoch    int32
	Metadata string

	// The store sets the rest.

	// Time is when the commit was made, or last renewed against expiry.
	Time time.Time
	// EpochInferred says that Epoch comes from the log, not from the committer.
	EpochInferred bool
}

// Match selects partitions.
type Match func(topic string, partition int32) bool

func matchAll(string, int32) bool { return true }

// Offsets holds the committed offsets of groups. They are records of
// [OffsetsTopic]: a change is an append, and the tables in memory only ever
// follow that topic, on its writer as on a read replica.
type Offsets struct {
	engine    *Engine
	retention time.Duration // Negative for ever.

	mu       sync.Mutex
	tables   map[int32]*commitTable // By partition.
	holds    map[string]int         // By group.
	released map[string]time.Time   // When a group's last hold ended.
}

func newOffsets(e *Engine, retention time.Duration) *Offsets {
	return &Offsets{
		engine: e, retention: retention, tables: map[int32]*commitTable{},
		holds: map[string]int{}, released: map[string]time.Time{},
	}
}

// tableOf returns the table of a partition of the offsets topic, or nil if another node leads it.
func (o *Offsets) tableOf(n int32) *commitTable {
	o.mu.Lock()
	defer o.mu.Unlock()
	// Looked up under the lock, an older log cannot replace a newer one.
	if topic, err := o.engine.Topic(OffsetsTopic); err != nil || !topic.Leads(n) {
		delete(o.tables, n)
	} else if t := o.tables[n]; t == nil || t.log != topic.Partitions[n] {
		o.tables[n] = newCommitTable(topic.Partitions[n])
	}
	return o.tables[n]
}

// bytes returns about how much memory the tables take.
func (o *Offsets) bytes() (total int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range o.tables {
		total += t.bytes.Load()
	}
	return total
}

// withGroup runs use with a group's table to itself, and up to date. The table
// is empty, and takes no writes, while there is no offsets topic.
func (o *Offsets) withGroup(ctx context.Context, group string, use func(*commitTable) error) error {
	behind := o.engine.behind()
	topic, err := o.engine.Topic(OffsetsTopic)
	if err != nil && behind {
		return ErrNoCoordinator
	} else if err != nil {
		return use(&commitTable{})
	}
	t := o.tableOf(groupPartition(group, len(topic.Partitions)))
	if t == nil {
		return fmt.Errorf("group %q: %w", group, ErrNotCoordinator)
	}
	return t.with(ctx, topic, use)
}

// withEachTable is withGroup for each of the node's tables in turn.
func (o *Offsets) withEachTable(ctx context.Context, use func(*commitTable) error) error {
	topic, err := o.engine.Topic(OffsetsTopic)
	if err != nil {
		return nil // There are none.
	}
	var errs []error
	for n := range int32(len(topic.Partitions)) {
		if t := o.tableOf(n); t != nil {
			errs = append(errs, t.with(ctx, topic, use))
		}
	}
	return errors.Join(errs...)
}

// Coordinator returns the node that holds a group's commits, and the epoch in
// which it does. A single node does so for as long as it runs.
func (o *Offsets) Coordinator(group string) (node, epoch int32, err error) {
	if !o.engine.Clustered() {
		return 0, 0, nil
	}
	topic, err := o.engine.EnsureTopic(OffsetsTopic)
	if err != nil {
		return 0, 0, fmt.Errorf("%w: %w", ErrNoCoordinator, err)
	}
	a := topic.Assignment(groupPartition(group, len(topic.Partitions)))
	if a.Leader == replication.NoNode {
		return 0, 0, ErrNoCoordinator
	}
	return a.Leader, a.Epoch, nil
}

// Hold marks a group as having members until release is called, once. Only
// members change its commits meanwhile, and they do not expire.
func (o *Offsets) Hold(group string) (release func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.holds[group]++
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.holds[group]--; o.holds[group] == 0 {
			delete(o.holds, group)
			o.released[group] = time.Now()
		}
	}
}

func (o *Offsets) checkIdle(group string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.holds[group] > 0 {
		return fmt.Errorf("group %q: %w", group, ErrGroupActive)
	}
	return nil
}

// Check returns the error for which a call with this commit would be refused.
func (o *Offsets) Check(c Commit) error {
	_, err := o.target(c)
	return err
}

func (o *Offsets) target(c Commit) (*Topic, error) {
	topic, err := o.engine.Topic(c.Topic)
	if err != nil {
		return nil, err
	}
	if _, err = topic.Partition(c.Partition); err == nil && len(c.Metadata) > MaxCommitMetadataBytes {
		err = ErrCommitMetadata
	}
	return topic, err
}

// Commit stores positions for a group without members, all or none, and returns
// once they are as durable as acks=all makes them. After an error of ctx or of
// the storage they may still have been stored.
func (o *Offsets) Commit(ctx context.Context, group string, commits ...Commit) error {
	return o.commit(ctx, group, false, func() error { return o.checkIdle(group) }, commits)
}

// CommitAsMember is Commit for a member of the group. It fails with the error of
// check, which runs when no other commit can come between it and the write.
func (o *Offsets) CommitAsMember(ctx context.Context, group string, check func() error, commits ...Commit) error {
	return o.commit(ctx, group, true, check, commits)
}

func (o *Offsets) commit(ctx context.Context, group string, member bool, check func() error, commits []Commit) error {
	if group == "" || len(group) > MaxGroupNameBytes {
		return ErrGroupName
	}
	if len(commits) == 0 {
		return check()
	}
	if o.engine.o.ReadOnly {
		return tiering.ErrReadOnly
	}
	changes := make(commitChanges, len(commits))
	asking, cancel := context.WithTimeout(ctx, askingPatience)
	defer cancel()
	for _, c := range commits {
		entry, err := o.entryFor(ctx, asking, c, member)
		if err != nil {
			return err
		}
		changes[topicPartition{c.Topic, c.Partition}] = &entry
	}
	if _, err := o.engine.EnsureTopic(OffsetsTopic); err != nil {
		return err
	}
	var written commitWrite
	err := o.withGroup(ctx, group, func(t *commitTable) (err error) {
		if err := check(); err != nil {
			return err
		}
		if growth := t.growth(group, changes); growth > 0 && o.bytes()+growth > o.engine.MemoryBytes()/commitShare {
			return ErrTooManyCommits
		}
		written, err = t.write(ctx, group, changes)
		return err
	})
	if err != nil {
		return err
	}
	return written.await(ctx) // Outside the turn, so that concurrent commits share an fsync.
}

// entryFor ties a commit to its topic's id and to a leader epoch. Another
// node is asked only for as long as asking lasts.
func (o *Offsets) entryFor(ctx, asking context.Context, c Commit, member bool) (commitEntry, error) {
	topic, err := o.target(c)
	if err != nil {
		return commitEntry{}, err
	}
	entry := commitEntry{topicID: topic.ID, offset: c.Offset, epoch: max(c.Epoch, -1), metadata: c.Metadata, time: time.Now().UnixMilli()}
	// An old epoch is what makes a commit subject to clamping, so a wrong one
	// rewinds the group. Some clients repeat the epoch of an earlier commit. A
	// member has had its position checked by the leader, so the log knows better,
	// unless it has only just lost records.
	a := topic.Assignment(c.Partition)
	if doubtful := member && c.Epoch < a.Epoch; c.Offset <= 0 || c.Epoch >= 0 && !doubtful {
		return entry, nil
	}
	if !topic.Leads(c.Partition) {
		ctx = asking
	}
	epochs, err := o.engine.epochs(ctx, topic, c.Partition)
	if err != nil && topic.Leads(c.Partition) {
		return commitEntry{}, err
	}
	// Without its leader's answer, the partition's epoch is an upper bound.
	actual, next := a.Epoch, a.Epoch
	if err == nil {
		_, end := epochs.EndOf(c.Epoch, math.MaxInt64)
		actual, next = epochs.At(c.Offset-1), epochs.At(end)
	}
	if actual > entry.epoch && (c.Epoch < 0 || !a.MayHaveLost(c.Epoch, next, time.Now().Add(-lossNotice))) {
		entry.epoch, entry.inferred = actual, true
	}
	return entry, nil
}

// Fetch returns a group's commits by topic and partition, without those of
// deleted topics. One that lies in a lost tail is clamped to the end of its
// epoch, so that the group skips none of the records that took those offsets.
func (o *Offsets) Fetch(ctx context.Context, group string) ([]Commit, error) {
	return o.FetchSome(ctx, group, matchAll)
}

// FetchSome is Fetch for the partitions that match, which are the only ones it may load.
func (o *Offsets) FetchSome(ctx context.Context, group string, match Match) ([]Commit, error) {
	var entries map[topicPartition]commitEntry
	err := o.withGroup(ctx, group, func(t *commitTable) error {
		entries = maps.Clone(t.groups[group])
		return nil
	})
	if err != nil {
		return nil, err
	}
	var commits []Commit
	for _, name := range slices.SortedFunc(maps.Keys(entries), topicPartition.compare) {
		entry := entries[name]
		if !match(name.topic, name.partition) {
			continue
		}
		topic := o.topicOf(name, entry)
		if topic == nil && o.engine.behind() {
			return nil, fmt.Errorf("%w: this node has yet to learn of topic %q", tiering.ErrUnavailable, name.topic)
		} else if topic == nil {
			continue
		}
		if entry, err = o.clamp(ctx, topic, name.partition, entry); err != nil {
			return nil, err
		}
		commits = append(commits, Commit{
			Topic: name.topic, Partition: name.partition, Offset: entry.offset, Epoch: entry.epoch,
			Metadata: entry.metadata, Time: time.UnixMilli(entry.time), EpochInferred: entry.inferred,
		})
	}
	return commits, nil
}

// topicOf returns the topic that a commit applies to, or nil if that is gone.
func (o *Offsets) topicOf(name topicPartition, entry commitEntry) *Topic {
	topic, err := o.target(Commit{Topic: name.topic, Partition: name.partition})
	if err != nil || entry.tied() && entry.topicID != topic.ID {
		return nil
	}
	return topic
}

func (o *Offsets) clamp(ctx context.Context, topic *Topic, partition int32, entry commitEntry) (commitEntry, error) {
	if a := topic.Assignment(partition); entry.epoch < 0 || entry.epoch >= a.Epoch && a.Leader != replication.NoNode {
		return entry, nil
	}
	epochs, err := o.engine.epochs(ctx, topic, partition)
	if _, end := epochs.EndOf(entry.epoch, math.MaxInt64); err == nil && entry.offset > end {
		entry.offset, entry.epoch = end, epochs.At(end-1)
	}
	return entry, err
}

// Groups returns the names of this node's groups that have commits, sorted.
func (o *Offsets) Groups(ctx context.Context) ([]string, error) {
	var names []string
	err := o.withEachTable(ctx, func(t *commitTable) error {
		for group := range t.groups {
			if o.known(t, group) {
				names = append(names, group)
			}
		}
		return nil
	})
	slices.Sort(names)
	return names, err
}

// Has reports whether a group has commits.
func (o *Offsets) Has(ctx context.Context, group string) (has bool, err error) {
	err = o.withGroup(ctx, group, func(t *commitTable) error {
		has = o.known(t, group)
		return nil
	})
	return has, err
}

func (o *Offsets) known(t *commitTable, group string) bool {
	for name, entry := range t.groups[group] {
		if o.topicOf(name, entry) != nil {
			return true
		}
	}
	return false
}

// Delete removes all commits of a group that has no members.
func (o *Offsets) Delete(ctx context.Context, group string) error {
	return o.delete(ctx, group, matchAll, func(t *commitTable) error {
		err := o.checkIdle(group)
		if err == nil && !o.known(t, group) {
			err = fmt.Errorf("group %q: %w", group, ErrUnknownGroup)
		}
		return err
	})
}

// DeleteSome removes a group's commits for the partitions that match, members or not.
func (o *Offsets) DeleteSome(ctx context.Context, group string, match Match) error {
	return o.delete(ctx, group, match, func(*commitTable) error { return nil })
}

func (o *Offsets) delete(ctx context.Context, group string, match Match, check func(*commitTable) error) error {
	if o.engine.o.ReadOnly {
		return tiering.ErrReadOnly
	}
	var written commitWrite
	err := o.withGroup(ctx, group, func(t *commitTable) error {
		err := t.settle(ctx)
		if err == nil {
			err = check(t)
		}
		if err != nil {
			return err
		}
		changes := commitChanges{}
		for name := range t.groups[group] {
			if match(name.topic, name.partition) {
				changes[name] = nil
			}
		}
		written, err = t.write(ctx, group, changes)
		return err
	})
	if err != nil {
		return err
	}
	return written.await(ctx)
}

type topicPartition struct {
	topic     string
	partition int32
}

func (a topicPartition) compare(b topicPartition) int {
	return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
}
