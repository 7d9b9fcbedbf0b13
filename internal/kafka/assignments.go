package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
)

// placementWait bounds the wait for new partitions to arrive where a request put them.
const placementWait = 5 * time.Second

// assignmentEdit is an operator's change of one partition.
type assignmentEdit = func(replication.Assignment, replication.Members) (replication.Assignment, error)

// latestAssignment looks a partition up afresh. It checks no right.
func (s *Server) latestAssignment(ref topicRef, partition int32) (replication.Assignment, error) {
	var topic *engine.Topic
	var err error
	if ref.byID {
		topic, err = s.engine.TopicByID(ref.id)
	} else {
		topic, err = s.engine.Topic(ref.name)
	}
	if err == nil {
		_, err = topic.Partition(partition)
	}
	if err != nil {
		return replication.Assignment{}, err
	}
	return topic.Assignment(partition), nil
}

// awaitAssignment returns a partition's assignment once it is as wanted.
func (s *Server) awaitAssignment(ctx context.Context, topic *engine.Topic, partition int32, wanted func(replication.Assignment) bool) (replication.Assignment, error) {
	for {
		changed := s.engine.Changed()
		a, err := s.latestAssignment(topicRef{id: topic.ID, byID: true}, partition)
		if err != nil || wanted(a) {
			return a, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return a, ctx.Err()
		}
	}
}

func moved(a replication.Assignment) bool      { return a.Target == nil }
func handedOver(a replication.Assignment) bool { return a.Successor == replication.NoNode }

// intendedReplicas returns a partition's replicas as they will be after any reassignment.
func intendedReplicas(a replication.Assignment) []int32 {
	if moved(a) {
		return a.Replicas
	}
	return a.Target
}

// checkFactor refuses more replicas than there are nodes.
func (s *Server) checkFactor(factor int) error {
	if brokers := len(s.members()); factor > brokers {
		return refuse(kerr.InvalidReplicationFactor, "a replication factor of %d needs more brokers than the %d running", factor, brokers)
	}
	if factor > settings.MaxReplicas {
		return refuse(kerr.InvalidReplicationFactor, "the replication factor is at most %d, not %d", settings.MaxReplicas, factor)
	}
	return nil
}

func checkReplicaCount(replicas []int32) error {
	if len(replicas) > settings.MaxReplicas {
		return refuse(kerr.InvalidReplicaAssignment, "a partition has at most %d replicas, not %d", settings.MaxReplicas, len(replicas))
	}
	return nil
}

// checkPlacement checks the replicas that a request chose for new partitions.
func (s *Server) checkPlacement(placement [][]int32, factor int) error {
	members := s.members()
	for _, replicas := range placement {
		if err := checkReplicaCount(replicas); err != nil {
			return err
		}
		if err := members.CheckReplicas(replicas); err != nil {
			return err
		}
		if len(replicas) != factor {
			return refuse(kerr.InvalidReplicaAssignment, "every partition needs as many replicas as the first, which has %d; not %v", factor, replicas)
		}
	}
	return nil
}

// place moves a topic's new partitions, from first on, to the replicas that a
// request chose. They are empty, so that is usually over when it returns.
func (c *conn) place(topic *engine.Topic, first int, placement [][]int32) error {
	if c.opts.Cluster == nil || len(placement) == 0 {
		return nil
	}
	work := c.newPartitionWork(0)
	errs := make([]error, len(placement))
	for i, replicas := range placement {
		work.start(func(ctx context.Context) {
			errs[i] = c.opts.Cluster.Change(ctx, topic, int32(first+i), func(a replication.Assignment, ms replication.Members) (replication.Assignment, error) {
				return a.Reassign(replicas, ms)
			})
		})
	}
	work.wait()
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("the partitions were created, but not all on the brokers asked for; reassign them: %w", err)
	}

	// The controller finishes what is left when the time is up, so errors are of no account.
	work = c.newPartitionWork(int32(placementWait.Milliseconds()))
	defer work.wait()
	for i := range placement {
		work.start(func(ctx context.Context) {
			n := int32(first + i)
			_, err := c.awaitAssignment(ctx, topic, n, moved)
			if err == nil && c.opts.Cluster.Change(ctx, topic, n, replication.Assignment.ElectPreferred) == nil {
				_, _ = c.awaitAssignment(ctx, topic, n, handedOver)
			}
		})
	}
	return nil
}
