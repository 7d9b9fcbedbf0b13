package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

// Topic is a snapshot of a topic. Callers must not change it.
type Topic struct {
	Name     string
	ID       manifest.TopicID
	Settings settings.Topic
	// Overrides are the settings that were given for this topic, as they were typed.
	Overrides settings.Overrides
	// Declared is set for a topic that the configuration names, and Internal for OffsetsTopic.
	Declared, Internal bool
	Partitions         []*tiering.Log

	manager  *tiering.Manager
	dataDirs []string
	// assignments is nil on a single node.
	assignments []replication.Assignment
}

// Assignment says which nodes hold a partition, and which leads it.
func (t *Topic) Assignment(n int32) replication.Assignment {
	if t.assignments == nil {
		return replication.Alone(t.manager.LeaderEpochOf(tiering.Partition{Topic: t.ID, Number: n}))
	}
	return t.assignments[n]
}

// Leads reports whether this node leads a partition.
func (t *Topic) Leads(n int32) bool { return t.assignments == nil || t.Partitions[n].Leading() != nil }

// Partition returns a partition's log, or ErrUnknownPartition.
func (t *Topic) Partition(n int32) (*tiering.Log, error) {
	if n < 0 || int(n) >= len(t.Partitions) {
		return nil, fmt.Errorf("%w: topic %q has %d partitions, so no number %d", ErrUnknownPartition, t.Name, len(t.Partitions), n)
	}
	return t.Partitions[n], nil
}

// DataDir returns the data directory that holds a partition, or "" if none does.
func (t *Topic) DataDir(n int32) string { return t.dataDirs[n] }

// topicSet is a snapshot of the node's topics.
type topicSet struct {
	store  manifest.TopicID
	sorted []*Topic
	byName map[string]*Topic
	byID   map[manifest.TopicID]*Topic
	// revision is that of the catalog, and view what the cluster last said.
	revision int64
	view     View
	// replaced is closed when there is a newer snapshot.
	replaced chan struct{}
}

// locator says where a partition that the node has not opened yet is. It may
// leave the data directory to be chosen.
type locator func(name string) (dataDir string, origin tiering.Origin)

// PartitionName returns the name of a partition's directory.
func PartitionName(topic string, n int32) string { return fmt.Sprintf("%s-%d", topic, n) }

// loadTopics opens the journal's topics. With outdated,
// the directories are expected to need a restore.
func (e *Engine) loadTopics(outdated bool) error {
	catalog := e.catalog.snapshot().Catalog
	found, err := e.disks.scan(catalog)
	if err != nil {
		return err
	}
	// A log starts to restore as soon as it is opened, and must know what room there is.
	if outdated {
		for name, dataDir := range found {
			if err := e.manager.CountIdle(filepath.Join(dataDir, name)); err != nil {
				return err
			}
		}
	}
	if err := e.countAside(); err != nil {
		return err
	}
	err = e.apply(catalog, func(name string) (string, tiering.Origin) {
		if dir, ok := found[name]; ok {
			return dir, tiering.OnDisk
		}
		return "", tiering.InBucket
	})
	if err != nil {
		return err
	}
	return e.disks.keepBallast(len(e.Topics()))
}

func (e *Engine) tendDisks(context.Context) error {
	if err := e.countAside(); err != nil {
		return err
	}
	return e.disks.keepBallast(len(e.Topics()))
}

func (e *Engine) countAside() error {
	bytes, err := e.disks.asideBytes()
	if err == nil {
		e.manager.CountAside(bytes)
	}
	return err
}

// apply makes the node's topics those of a catalog. Calls must not overlap.
func (e *Engine) apply(catalog manifest.Catalog, locate locator) error {
	old := e.topics.Load()
	next := &topicSet{
		store: catalog.Store, revision: catalog.Revision, replaced: make(chan struct{}),
		byName: map[string]*Topic{}, byID: map[manifest.TopicID]*Topic{},
	}
	// Settings are resolved before anything is opened or removed, so that a
	// catalog which is refused can be tried again.
	for _, entry := range catalog.Topics {
		t := old.byID[entry.ID]
		if t == nil || len(t.Partitions) != int(entry.Partitions) || !maps.Equal(t.Overrides, entry.Settings) {
			var err error
			if t, err = e.describe(entry); err != nil {
				return fmt.Errorf("topic %q: %w", entry.Name, err)
			}
		}
		next.sorted, next.byID[t.ID] = append(next.sorted, t), t
	}
	// A deleted topic's directories go first: a new topic may have taken its name.
	for _, t := range old.sorted {
		if _, kept := next.byID[t.ID]; !kept {
			if err := e.removeTopic(t); err != nil {
				e.manager.Stop(err)
				return err
			}
		}
	}
	place := e.disks.placer(old.sorted)
	for _, t := range next.sorted {
		if was := old.byID[t.ID]; t != was {
			e.openTopic(t, was, locate, place)
		}
	}
	if e.member != nil {
		next.view = e.member.view
		e.member.cast(next.sorted, place)
	}
	for _, t := range next.sorted {
		next.byName[t.Name], next.byID[t.ID] = t, t
	}
	slices.SortFunc(next.sorted, func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
	e.topics.Store(next)
	close(old.replaced)
	return nil
}

// openTopic gives a topic from describe its logs: those of its last snapshot, if any, and new ones.
func (e *Engine) openTopic(t, old *Topic, locate locator, place func() string) {
	if old != nil {
		t.copyPartitions(old)
	}
	for _, log := range t.Partitions {
		log.Configure(&t.Settings)
	}
	for n := int32(len(t.Partitions)); n < t.Settings.Partitions; n++ {
		dataDir, origin := locate(PartitionName(t.Name, n))
		if dataDir == "" && e.member == nil {
			dataDir = place()
		}
		t.dataDirs = append(t.dataDirs, dataDir)
		o := t.logOptions(n, origin)
		if e.member != nil {
			t.assignments = append(t.assignments, replication.Unassigned())
			o.Role = &replication.Role{Self: e.member.self, Assignment: replication.Unassigned()}
		}
		t.Partitions = append(t.Partitions, e.manager.OpenLog(o))
	}
}

func (t *Topic) copyPartitions(old *Topic) {
	t.Partitions, t.dataDirs, t.assignments = slices.Clone(old.Partitions), slices.Clone(old.dataDirs), slices.Clone(old.assignments)
}

func (t *Topic) logOptions(n int32, origin tiering.Origin) tiering.LogOptions {
	name := PartitionName(t.Name, n)
	return tiering.LogOptions{
		Partition: tiering.Partition{Topic: t.ID, Number: n}, Name: name, Origin: origin, Settings: &t.Settings,
		Dir: filepath.Join(t.dataDirs[n], name), AsideDir: filepath.Join(t.dataDirs[n], asideDirName, name),
	}
}

// describe returns a catalog entry as a Topic without logs.
func (e *Engine) describe(entry manifest.Topic) (*Topic, error) {
	t := &Topic{Name: entry.Name, ID: entry.ID, Overrides: entry.Settings, Internal: entry.Name == OffsetsTopic, manager: e.manager}
	_, t.Declared = e.o.Topics[t.Name]
	var err error
	t.Settings, err = e.resolve(entry.Name, entry.Settings)
	t.Settings.Partitions = entry.Partitions
	return t, err
}

func (e *Engine) removeTopic(t *Topic) error {
	if err := e.manager.CloseLogs(t.Partitions); err != nil {
		e.o.Logger.Warn("a deleted topic did not close cleanly", "topic", t.Name, "error", err)
	}
	var errs []error
	for n, dataDir := range t.dataDirs {
		if dataDir != "" {
			name := PartitionName(t.Name, int32(n))
			errs = append(errs, e.disks.discard(dataDir, name), e.manager.CountIdle(filepath.Join(dataDir, name)))
		}
	}
	return errors.Join(append(errs, e.disks.emptyTrash())...)
}
