package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// noEpoch and noOffset stand for "unknown" on the wire.
	noEpoch  = -1
	noOffset = -1

	// defaultTimeout bounds a request that may wait for the bucket and has no
	// timeout of its own. It is below the 30 s at which clients give up.
	defaultTimeout = 25 * time.Second
	// maxParallelPartitions bounds the partitions that one request works on at once.
	maxParallelPartitions = 16
)

// topicRef is how a request names a topic.
type topicRef struct {
	name string
	id   [16]byte
	byID bool
}

// topicFor finds a topic on which the client has the right given. A client
// without it cannot tell whether a name exists.
func (c *conn) topicFor(right auth.Right, ref topicRef) (*engine.Topic, error) {
	if !ref.byID {
		if !c.user.CanTopic(right, ref.name) {
			return nil, kerr.TopicAuthorizationFailed
		}
		return c.engine.Topic(ref.name)
	}
	topic, err := c.engine.TopicByID(ref.id)
	if err != nil {
		return nil, kerr.UnknownTopicID
	}
	if !c.user.CanTopic(right, topic.Name) {
		return nil, kerr.TopicAuthorizationFailed
	}
	return topic, nil
}

// visibleTopic finds a topic on which the client has any right.
func (c *conn) visibleTopic(name string) (*engine.Topic, error) {
	if !c.user.SeesTopic(name) {
		return nil, kerr.TopicAuthorizationFailed
	}
	return c.engine.Topic(name)
}

// leadership is a partition that this node leads, and in which epoch.
type leadership struct {
	log   *tiering.Log
	epoch int32
}

// ledPartition finds a partition for a client that believes its leader to have
// the epoch given.
func ledPartition(topic *engine.Topic, partition, epoch int32) (leadership, error) {
	log, err := topic.Partition(partition)
	if err != nil {
		return leadership{}, err
	}
	switch current := topic.Assignment(partition).Epoch; {
	case epoch >= 0 && epoch < current:
		return leadership{}, kerr.FencedLeaderEpoch
	case epoch >= 0 && epoch > current:
		return leadership{}, kerr.UnknownLeaderEpoch
	case !topic.Leads(partition):
		return leadership{}, kerr.NotLeaderForPartition
	default:
		return leadership{log, current}, nil
	}
}

// endOfEpoch returns the greatest epoch up to the one asked for, and where it
// ends. As in Kafka, none ends below the log start, and one that has yet to
// begin is unknown. The high watermark plays no part: on a new leader it may be
// below what a consumer has read.
func (l leadership) endOfEpoch(ctx context.Context, epoch int32) (int32, int64, error) {
	if epoch < 0 || epoch > l.epoch {
		return noEpoch, noOffset, nil
	}
	bounds, err := l.log.Bounds(ctx)
	if err != nil {
		return noEpoch, noOffset, err
	}
	found, end, err := l.log.EndOfEpoch(ctx, epoch)
	return found, max(end, bounds.Start), err
}

// selection holds the partitions that a request names, sorted, by topic. Nil is all there are.
type selection map[string][]int32

// selectPartitions takes a request's list of topics, which if null means all.
func selectPartitions[Topic any](topics []Topic, parts func(Topic) (string, []int32)) selection {
	if topics == nil {
		return nil
	}
	s := selection{}
	for _, t := range topics {
		name, partitions := parts(t)
		s[name] = append(s[name], partitions...)
	}
	for name, partitions := range s {
		slices.Sort(partitions)
		s[name] = slices.Compact(partitions)
	}
	return s
}

func (s selection) has(topic string, partition int32) bool {
	_, named := slices.BinarySearch(s[topic], partition)
	return named || s == nil
}

// partitionWork runs the parts of one request that may each wait for the bucket or etcd.
type partitionWork struct {
	ctx    context.Context
	cancel context.CancelFunc
	group  errgroup.Group
}

// newPartitionWork takes the request's timeout, or 0 if it has none.
func (c *conn) newPartitionWork(timeoutMillis int32) *partitionWork {
	timeout := defaultTimeout
	if timeoutMillis > 0 {
		timeout = millis(timeoutMillis)
	}
	w := new(partitionWork)
	w.ctx, w.cancel = context.WithTimeout(c.running, timeout)
	w.group.SetLimit(maxParallelPartitions)
	return w
}

func (w *partitionWork) start(part func(context.Context)) {
	w.group.Go(func() error {
		part(w.ctx)
		return nil
	})
}

// catchUp waits for the parts so far. They report in the response.
func (w *partitionWork) catchUp() { _ = w.group.Wait() }

// wait is catchUp after the last part.
func (w *partitionWork) wait() {
	w.catchUp()
	w.cancel()
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// distinct returns the first item with each key, and which keys came again.
// Answering a repeated item once keeps a small request from demanding a huge response.
func distinct[Item any, Key comparable](items []Item, key func(Item) Key) (first []Item, repeated map[Key]bool) {
	repeated = make(map[Key]bool)
	for _, item := range items {
		k := key(item)
		_, seen := repeated[k]
		if repeated[k] = seen; !seen {
			first = append(first, item)
		}
	}
	return first, repeated
}
