package kafka

import (
	"context"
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

// ledPartition finds a partition for a client that believes its leader to have
// the epoch given.
func (c *conn) ledPartition(topic *engine.Topic, partition, epoch int32) (*tiering.Log, error) {
	log, err := topic.Partition(partition)
	if err != nil {
		return nil, err
	}
	switch current := c.engine.LeaderEpoch(); {
	case epoch < 0 || epoch == current:
		return log, nil
	case epoch < current:
		return nil, kerr.FencedLeaderEpoch
	default:
		return nil, kerr.UnknownLeaderEpoch
	}
}

// endOfEpoch returns the greatest epoch up to the one asked for, and where it
// ends. As in Kafka, none ends below the log start, and one that has yet to
// begin is unknown.
func (c *conn) endOfEpoch(ctx context.Context, log *tiering.Log, epoch int32) (int32, int64, error) {
	if epoch < 0 || epoch > c.engine.LeaderEpoch() {
		return noEpoch, noOffset, nil
	}
	bounds, err := log.Bounds(ctx)
	if err != nil {
		return noEpoch, noOffset, err
	}
	found, end, err := log.EndOfEpoch(ctx, epoch)
	return found, max(end, bounds.Start), err
}

// partitionWork runs the parts of one request that may each wait for the bucket.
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

func (w *partitionWork) wait() {
	_ = w.group.Wait() // the parts report in the response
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
