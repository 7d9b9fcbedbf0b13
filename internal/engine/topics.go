package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

// OffsetsTopic holds the consumer groups' committed offsets.
const OffsetsTopic = "__consumer_offsets"

// Each change rewrites the catalog, which these keep to a few megabytes.
const (
	maxTopics     = 10_000
	maxPartitions = 100_000
)

// eagerPartitions is how many new partitions have their directories when a change returns.
const eagerPartitions = 32

const partitionsSetting = "partitions"

// clusterOffsetsPartitions spreads the coordinators of groups over the nodes.
const clusterOffsetsPartitions = "12"

// Errors of the calls that find and change topics.
var (
	ErrUnknownTopic     = errors.New("unknown topic")
	ErrUnknownPartition = errors.New("unknown partition")
	ErrTopicExists      = errors.New("the topic already exists")
	ErrDeclared         = errors.New("the topic is declared in the configuration, and is changed there")
	ErrInternalTopic    = errors.New("the topic is internal")
	ErrPartitionCount   = errors.New("invalid number of partitions")
)

// offsetsTopicSettings replace the node's defaults wherever those could lose a commit.
var offsetsTopicSettings = settings.Overrides{
	partitionsSetting: "1", "cleanup.policy": "compact", "segment.bytes": "8MiB", "max.message.bytes": "8MiB", "key.index": "false",
}

// resolve checks a topic's name and returns its settings.
func (e *Engine) resolve(name string, overrides settings.Overrides) (s settings.Topic, err error) {
	if err := settings.CheckTopicName(name); err != nil {
		return s, err
	}
	if s = e.defaults; name == OffsetsTopic {
		if s, err = s.With(offsetsTopicSettings); err != nil {
			return s, err
		}
	}
	s, err = s.With(overrides)
	return s.Replicated(e.Clustered()), err
}

func (e *Engine) checkReplicas(s settings.Topic) error {
	if e.Clustered() || e.o.ReadOnly {
		return nil
	}
	return s.CheckAlone()
}

// Topics returns all topics, by name.
func (e *Engine) Topics() []*Topic { return e.topics.Load().sorted }

// Topic returns a topic, or ErrUnknownTopic.
func (e *Engine) Topic(name string) (*Topic, error) {
	if t := e.topics.Load().byName[name]; t != nil {
		return t, nil
	}
	if err := settings.CheckTopicName(name); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknownTopic, err)
	}
	return nil, fmt.Errorf("%w %q", ErrUnknownTopic, name)
}

// TopicByID returns a topic, or ErrUnknownTopic.
func (e *Engine) TopicByID(id manifest.TopicID) (*Topic, error) {
	if t := e.topics.Load().byID[id]; t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%w with id %s", ErrUnknownTopic, id)
}

// EnsureTopic returns a topic, which it creates if topics are created on first use.
func (e *Engine) EnsureTopic(name string) (*Topic, error) {
	t, err := e.Topic(name)
	if err == nil || e.o.ReadOnly || (e.o.NoAutoCreate && name != OffsetsTopic) {
		return t, err
	}
	var overrides settings.Overrides
	if name == OffsetsTopic && e.member != nil {
		overrides = settings.Overrides{partitionsSetting: clusterOffsetsPartitions}
	}
	if t, err = e.create(name, overrides, false); errors.Is(err, ErrTopicExists) {
		return e.Topic(name)
	}
	return t, err
}

// CreateTopic adds a topic. A dry run changes nothing, and returns a Topic without logs.
func (e *Engine) CreateTopic(name string, overrides settings.Overrides, dryRun bool) (*Topic, error) {
	if _, err := e.Topic(name); err != nil && name == OffsetsTopic {
		return nil, fmt.Errorf("%w: %s is created by the first commit", ErrInternalTopic, name)
	}
	return e.create(name, overrides, dryRun)
}

func (e *Engine) create(name string, overrides settings.Overrides, dryRun bool) (*Topic, error) {
	return e.changeTopic(name, dryRun, func(c *manifest.Catalog, i int) (int, error) {
		if i >= 0 {
			return i, fmt.Errorf("%w: %q", ErrTopicExists, name)
		}
		c.Topics = append(c.Topics, manifest.Topic{Name: name, ID: manifest.NewTopicID()})
		return len(c.Topics) - 1, e.configure(&c.Topics[len(c.Topics)-1], overrides)
	})
}

// AlterTopic changes a topic's settings, which take effect at once. edit works
// on a copy of the overrides; by setting "partitions" it adds partitions.
func (e *Engine) AlterTopic(name string, edit func(settings.Overrides) error, dryRun bool) (*Topic, error) {
	return e.changeTopic(name, dryRun, func(c *manifest.Catalog, i int) (int, error) {
		old, err := e.changeable(name)
		if err != nil {
			return i, err
		}
		overrides := settings.Overrides{}
		maps.Copy(overrides, old.Overrides)
		if err := edit(overrides); err != nil {
			return i, err
		}
		if err := e.configure(&c.Topics[i], overrides); err != nil {
			return i, err
		}
		s, err := e.resolve(name, overrides)
		if err == nil && old.Settings.DeletionProtection && s.KeepsLessThan(old.Settings) {
			err = fmt.Errorf("keeping less of topic %q: %w", name, tiering.ErrProtected)
		}
		return i, err
	})
}

// DeleteTopic removes a topic from the disk at once, and from the bucket after the grace period.
func (e *Engine) DeleteTopic(name string) error {
	return e.deleteTopic(func() (*Topic, error) { return e.Topic(name) })
}

// DeleteTopicByID is DeleteTopic, but spares a later topic of the same name.
func (e *Engine) DeleteTopicByID(id manifest.TopicID) error {
	return e.deleteTopic(func() (*Topic, error) { return e.TopicByID(id) })
}

// deleteTopic calls find once the node's topics are those of the catalog that it edits.
func (e *Engine) deleteTopic(find func() (*Topic, error)) error {
	_, err := e.catalog.change(func(c *manifest.Catalog) error {
		t, err := find()
		if err != nil {
			return err
		}
		name := t.Name
		if _, err := e.changeable(name); err != nil {
			return err
		}
		if t.Settings.DeletionProtection {
			return fmt.Errorf("deleting topic %q: %w", name, tiering.ErrProtected)
		}
		i := indexOf(c, name)
		c.Deleted = append(c.Deleted, manifest.Topic{Name: name, ID: t.ID, Partitions: c.Topics[i].Partitions})
		c.Topics = slices.Delete(c.Topics, i, i+1)
		return nil
	})
	return err
}

func (e *Engine) changeable(name string) (*Topic, error) {
	t, err := e.Topic(name)
	switch {
	case err != nil:
		return nil, err
	case t.Declared:
		return nil, fmt.Errorf("%q: %w", name, ErrDeclared)
	case t.Internal:
		return nil, fmt.Errorf("%q: %w", name, ErrInternalTopic)
	}
	return t, nil
}

func indexOf(c *manifest.Catalog, name string) int {
	return slices.IndexFunc(c.Topics, func(t manifest.Topic) bool { return t.Name == name })
}

// changeTopic edits the catalog. edit gets the topic's index, or -1, and returns where it is now.
func (e *Engine) changeTopic(name string, dryRun bool, edit func(c *manifest.Catalog, i int) (int, error)) (t *Topic, err error) {
	before := 0
	set, err := e.catalog.change(func(c *manifest.Catalog) error {
		i := indexOf(c, name)
		if i >= 0 {
			before = int(c.Topics[i].Partitions)
		}
		i, err := edit(c, i)
		if err == nil {
			err = checkSize(c)
		}
		if err != nil || !dryRun {
			return err
		}
		if t, err = e.describe(c.Topics[i]); err != nil {
			return err
		}
		return errUnchanged
	})
	if err != nil || dryRun {
		return t, err
	}
	if e.member != nil {
		return e.member.awaitLeaders(name, before)
	}
	// A partition needs its directory to serve after a start without the bucket.
	// Those of a large topic are made in the background.
	t = set.byName[name]
	for _, log := range t.Partitions[before:min(before+eagerPartitions, len(t.Partitions))] {
		_, _ = log.Bounds(e.manager.Context()) // a failure is retried, and reported, by the log
	}
	return t, nil
}

// configure gives a catalog entry its overrides. The number of partitions is
// not kept among them, and can only grow.
func (e *Engine) configure(entry *manifest.Topic, overrides settings.Overrides) error {
	if n, err := strconv.ParseInt(overrides[partitionsSetting], 10, 64); err == nil && (n < 1 || n > maxPartitions) {
		return fmt.Errorf("%w: %d is not between 1 and %d", ErrPartitionCount, n, maxPartitions)
	}
	s, err := e.resolve(entry.Name, overrides)
	if err == nil {
		err = e.checkReplicas(s)
	}
	if err != nil {
		return err
	}
	if _, given := overrides[partitionsSetting]; given || entry.Partitions == 0 {
		if s.Partitions < entry.Partitions {
			return fmt.Errorf("%w: topic %q has %d, which cannot be reduced to %d", ErrPartitionCount, entry.Name, entry.Partitions, s.Partitions)
		}
		entry.Partitions = s.Partitions
	}
	entry.Settings = maps.Clone(overrides)
	delete(entry.Settings, partitionsSetting)
	return nil
}

func checkSize(c *manifest.Catalog) error {
	partitions := 0
	for _, t := range c.Topics {
		partitions += int(t.Partitions)
	}
	if len(c.Topics) > maxTopics || partitions > maxPartitions {
		return fmt.Errorf("%w: a node holds at most %d topics and %d partitions", ErrPartitionCount, maxTopics, maxPartitions)
	}
	return nil
}

// declareTopics brings the catalog in line with the topics that the configuration names.
func (e *Engine) declareTopics() error {
	if len(e.o.Topics) == 0 {
		return nil
	}
	_, err := e.catalog.change(func(c *manifest.Catalog) error {
		changed := false
		for _, name := range slices.Sorted(maps.Keys(e.o.Topics)) {
			i := indexOf(c, name)
			if i < 0 {
				i, c.Topics = len(c.Topics), append(c.Topics, manifest.Topic{Name: name, ID: manifest.NewTopicID()})
			}
			old := c.Topics[i]
			if err := e.configure(&c.Topics[i], e.o.Topics[name]); err != nil {
				return err
			}
			was, _ := e.resolve(name, old.Settings) // both have been resolved before
			if is, _ := e.resolve(name, c.Topics[i].Settings); old.Partitions > 0 && was.DeletionProtection && is.DeletionProtection && is.KeepsLessThan(was) {
				return fmt.Errorf("the configuration keeps less of topic %q than before: %w", name, tiering.ErrProtected)
			}
			changed = changed || old.Partitions != c.Topics[i].Partitions || !maps.Equal(old.Settings, c.Topics[i].Settings)
		}
		if !changed {
			return errUnchanged
		}
		return checkSize(c)
	})
	return err
}
