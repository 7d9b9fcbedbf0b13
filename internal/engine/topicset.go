package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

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

	dataDirs []string
}

// Partition returns a partition's log, or ErrUnknownPartition.
func (t *Topic) Partition(n int32) (*tiering.Log, error) {
	if n < 0 || int(n) >= len(t.Partitions) {
		return nil, fmt.Errorf("%w: topic %q has %d partitions, so no number %d", ErrUnknownPartition, t.Name, len(t.Partitions), n)
	}
	return t.Partitions[n], nil
}

// DataDir returns the data directory that holds a partition.
func (t *Topic) DataDir(n int32) string { return t.dataDirs[n] }

// topicSet is a snapshot of the node's topics.
type topicSet struct {
	store  manifest.TopicID
	sorted []*Topic
	byName map[string]*Topic
	byID   map[manifest.TopicID]*Topic
}

// locator says where a partition that the node has not opened yet is. It may
// leave the data directory to be chosen.
type locator func(name string) (dataDir string, origin tiering.Origin)

func partitionName(topic string, n int32) string { return fmt.Sprintf("%s-%d", topic, n) }

// loadTopics opens the journal's topics, and applies those that the configuration declares.
// With outdated, the directories are expected to need a restore.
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
	if err := e.disks.keepBallast(len(e.Topics())); err != nil {
		return err
	}
	return e.declareTopics()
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
	next := &topicSet{store: catalog.Store, byName: map[string]*Topic{}, byID: map[manifest.TopicID]*Topic{}}
	for _, entry := range catalog.Topics {
		next.byID[entry.ID] = nil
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
	for _, entry := range catalog.Topics {
		t, err := e.openTopic(entry, old.byID[entry.ID], locate, place)
		if err != nil {
			return fmt.Errorf("topic %q: %w", entry.Name, err)
		}
		next.sorted, next.byName[t.Name], next.byID[t.ID] = append(next.sorted, t), t, t
	}
	slices.SortFunc(next.sorted, func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
	e.topics.Store(next)
	return nil
}

// openTopic returns the snapshot for a catalog entry, given the last one, if any.
func (e *Engine) openTopic(entry manifest.Topic, old *Topic, locate locator, place func() string) (*Topic, error) {
	if old != nil && len(old.Partitions) == int(entry.Partitions) && maps.Equal(old.Overrides, entry.Settings) {
		return old, nil
	}
	t, err := e.describe(entry)
	if err != nil {
		return nil, err
	}
	if old != nil {
		t.Partitions, t.dataDirs = slices.Clone(old.Partitions), slices.Clone(old.dataDirs)
	}
	for _, log := range t.Partitions {
		log.Configure(&t.Settings)
	}
	for n := int32(len(t.Partitions)); n < entry.Partitions; n++ {
		name := partitionName(t.Name, n)
		dataDir, origin := locate(name)
		if dataDir == "" {
			dataDir = place()
		}
		t.dataDirs = append(t.dataDirs, dataDir)
		t.Partitions = append(t.Partitions, e.manager.OpenLog(tiering.LogOptions{
			Partition: tiering.Partition{Topic: t.ID, Number: n}, Name: name, Origin: origin, Settings: &t.Settings,
			Dir: filepath.Join(dataDir, name), AsideDir: filepath.Join(dataDir, asideDirName, name),
		}))
	}
	return t, nil
}

// describe returns a catalog entry as a Topic without logs.
func (e *Engine) describe(entry manifest.Topic) (*Topic, error) {
	t := &Topic{Name: entry.Name, ID: entry.ID, Overrides: entry.Settings, Internal: entry.Name == OffsetsTopic}
	_, t.Declared = e.o.Topics[t.Name]
	var err error
	t.Settings, err = e.resolve(entry.Name, entry.Settings)
	t.Settings.Partitions = entry.Partitions
	return t, err
}

func (e *Engine) removeTopic(t *Topic) error {
	if err := e.manager.CloseLogs(t.ID); err != nil {
		e.o.Logger.Warn("a deleted topic did not close cleanly", "topic", t.Name, "error", err)
	}
	var errs []error
	for n, dataDir := range t.dataDirs {
		name := partitionName(t.Name, int32(n))
		errs = append(errs, e.disks.discard(dataDir, name), e.manager.CountIdle(filepath.Join(dataDir, name)))
	}
	return errors.Join(append(errs, e.disks.emptyTrash())...)
}
