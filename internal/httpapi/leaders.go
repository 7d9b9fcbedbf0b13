package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// maxElectionWait is how long a request waits for a new leader: enough for
	// the default session of a lost node to expire, and for an election.
	maxElectionWait = 6 * time.Second
	// askAgainPause separates two tries while nothing changes here: it may be
	// the other node that has yet to hear of an election.
	askAgainPause = 50 * time.Millisecond
)

var (
	errNoLeader = errors.New("has no leader")
	// errNotYet is the answer of a node that is behind the one that asks, or ahead of it.
	errNotYet = errors.New("the cluster is changing")
)

// A place is a partition of one life of a topic. It means the same on every node.
type place struct {
	Topic     string
	ID        manifest.TopicID
	Partition int32
}

func placeOf(topic *engine.Topic, partition int32) place {
	return place{topic.Name, topic.ID, partition}
}

func placesOf(topics ...*engine.Topic) (places []place) {
	for _, topic := range topics {
		for n := range topic.Partitions {
			places = append(places, placeOf(topic, int32(n)))
		}
	}
	return places
}

// topicOf returns the present state of a place's topic.
func (c *call) topicOf(p place) (*engine.Topic, error) {
	topic, err := c.engine.Topic(p.Topic)
	if err == nil && (topic.ID != p.ID || int(p.Partition) >= len(topic.Partitions)) {
		return nil, fmt.Errorf("%q: %w", p.Topic, engine.ErrUnknownTopic)
	}
	return topic, err
}

// assignment fails unless the place has a leader.
func (c *call) assignment(p place) (a replication.Assignment, err error) {
	topic, err := c.topicOf(p)
	if err != nil {
		return a, err
	}
	if a = topic.Assignment(p.Partition); a.Leader == replication.NoNode {
		return a, fmt.Errorf("%s-%d %w", p.Topic, p.Partition, errNoLeader)
	}
	return a, nil
}

// led returns the logs of places, if this node leads them all. It does not
// report an unknown topic as such, since the node that asks may know better.
func (c *call) led(places ...place) ([]*tiering.Log, error) {
	logs := make([]*tiering.Log, len(places))
	for i, p := range places {
		topic, err := c.topicOf(p)
		if err != nil || !topic.Leads(p.Partition) {
			return nil, fmt.Errorf("%s-%d: %w", p.Topic, p.Partition, tiering.ErrNotLeader)
		}
		logs[i] = topic.Partitions[p.Partition]
	}
	return logs, nil
}

// misdirected reports whether another node, or the same one a moment later, may answer.
func misdirected(err error) bool {
	for _, cause := range []error{
		tiering.ErrNotLeader, engine.ErrNotCoordinator, engine.ErrNoCoordinator, errNoLeader, errNotYet,
		errUnreachable, errDeclined, errUnanswered,
	} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}

// persist repeats a misdirected try for as long as an election may take.
func (c *call) persist(ctx context.Context, try func() error) error {
	var firstFailure time.Time
	for {
		changed := c.engine.Changed()
		err := try()
		if err == nil || !misdirected(err) {
			return err
		}
		if firstFailure = cmp.Or(firstFailure, time.Now()); time.Since(firstFailure) >= c.server.electionWait {
			return err
		}
		select {
		case <-changed:
		case <-time.After(askAgainPause):
		case <-ctx.Done():
			return err
		}
	}
}

// atLeader has the leader of a place do something.
func (c *call) atLeader(ctx context.Context, p place, do func(node int32) error) error {
	return c.persist(ctx, func() error {
		a, err := c.assignment(p)
		if err != nil {
			return err
		}
		return do(a.Leader)
	})
}

// askCoordinator asks the node that has a group.
func (q question[In, Out]) askCoordinator(ctx context.Context, c *call, group string, in In) (out Out, err error) {
	if !c.engine.Clustered() {
		return q.answer(c, ctx, in)
	}
	if _, err := c.ensureTopic(engine.OffsetsTopic); err != nil {
		return out, err
	}
	err = c.persist(ctx, func() error {
		node, _, err := c.engine.Offsets().Coordinator(group)
		if err == nil {
			out, err = q.ask(ctx, c, node, in)
		}
		return err
	})
	return out, err
}

// atLeaders has all leaders work at once, each on its own places. do returns a
// result for each place in order; if it stops short, the rest have moved. No
// place with a result is asked for again.
//
// Even with an error, atLeaders returns the results that it got. That a topic
// was deleted meanwhile is reported only if nothing else went wrong.
func atLeaders[Out any](ctx context.Context, c *call, places []place, do func(node int32, places []place) ([]Out, error)) (map[place]Out, error) {
	results := make(map[place]Out, len(places))
	var deleted error
	err := c.persist(ctx, func() error {
		var moved, failed error
		byLeader := map[int32][]place{}
		for _, p := range places {
			if _, done := results[p]; done {
				continue
			}
			switch a, err := c.assignment(p); {
			case misdirected(err):
				moved = err
			case err != nil:
				deleted = err
			default:
				byLeader[a.Leader] = append(byLeader[a.Leader], p)
			}
		}
		var mu sync.Mutex
		var leaders sync.WaitGroup
		for node, led := range byLeader {
			work := func() {
				outs, err := do(node, led)
				mu.Lock()
				defer mu.Unlock()
				switch {
				case misdirected(err):
					moved = err
				case err != nil:
					failed = err
				default:
					for i, out := range outs {
						results[led[i]] = out
					}
					if len(outs) < len(led) {
						moved = fmt.Errorf("node %d: %w", node, tiering.ErrNotLeader)
					}
				}
			}
			if len(byLeader) == 1 {
				work()
			} else {
				leaders.Go(work)
			}
		}
		leaders.Wait()
		return cmp.Or(failed, moved)
	})
	return results, cmp.Or(err, deleted)
}
