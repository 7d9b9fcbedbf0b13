package tierlog

import (
	"context"
	"fmt"
	"maps"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/tiering"
)

// Settings are topic settings, named and written as in the server's
// configuration: {"partitions": "4", "retention.ms": "30d"}.
type Settings map[string]string

// TopicInfo describes a topic.
type TopicInfo struct {
	// Settings has the value in force of every setting.
	Settings Settings
	// Partitions are in order of their numbers.
	Partitions []PartitionInfo
}

// PartitionInfo says which offsets each tier holds.
type PartitionInfo struct {
	// The partition holds the offsets from Start up to, but not including, End.
	Start, End int64
	// LocalStart is the first offset on the disk.
	LocalStart int64
	// BucketEnd is the first offset that is not in the bucket.
	BucketEnd int64
}

// Topics returns the names of all topics, sorted.
func (n *Node) Topics() []string {
	var names []string
	for _, t := range n.engine.Topics() {
		if !t.Internal {
			names = append(names, t.Name)
		}
	}
	return names
}

// Topic describes a topic. It waits only for partitions that are being restored.
func (n *Node) Topic(ctx context.Context, name string) (TopicInfo, error) {
	t, err := n.engine.Topic(name)
	if err != nil {
		return TopicInfo{}, err
	}
	info := TopicInfo{Settings: Settings{}}
	for _, v := range t.Settings.Describe(t.Overrides) {
		info.Settings[v.Name] = v.Value
	}
	for _, log := range t.Partitions {
		b, err := log.Bounds(ctx)
		if err != nil {
			return TopicInfo{}, err
		}
		info.Partitions = append(info.Partitions, PartitionInfo{Start: b.Start, End: b.End, LocalStart: b.LocalStart, BucketEnd: b.Shipped})
	}
	return info, nil
}

// CreateTopic adds a topic. Like the other changes to topics it is on the disk
// when it returns, and does not wait for the bucket.
func (n *Node) CreateTopic(ctx context.Context, name string, s Settings) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := n.engine.CreateTopic(name, settings.Overrides(s), false)
	return err
}

// AlterTopic changes the given settings at once, and leaves the others. An empty
// value returns a setting to its default. A greater "partitions" adds partitions.
func (n *Node) AlterTopic(ctx context.Context, name string, s Settings) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := n.engine.AlterTopic(name, func(overrides settings.Overrides) error {
		maps.Copy(overrides, s)
		maps.DeleteFunc(overrides, func(key, value string) bool {
			_, given := s[key]
			return given && value == ""
		})
		return nil
	}, false)
	return err
}

// DeleteTopic removes a topic, its records and the positions committed for it.
func (n *Node) DeleteTopic(ctx context.Context, name string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return n.engine.DeleteTopic(name)
}

// Trim deletes a partition's records below an offset. An offset that is negative
// or beyond the end is ErrOutOfRange.
func (n *Node) Trim(ctx context.Context, topic string, partition int32, offset int64) error {
	if topic == engine.OffsetsTopic {
		return fmt.Errorf("%q: %w", topic, ErrInternalTopic)
	}
	log, err := n.log(topic, partition)
	if err == nil {
		_, err = log.Trim(ctx, offset)
	}
	return err
}

func (n *Node) log(topic string, partition int32) (*tiering.Log, error) {
	t, err := n.engine.Topic(topic)
	if err != nil {
		return nil, err
	}
	return t.Partition(partition)
}
