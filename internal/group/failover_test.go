package group

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
)

// lease is how long a killed node stays a member.
const lease = 3 * time.Second

// trio is a coordinator on each node of a real cluster, with the topic "t".
type trio struct {
	*clustertest.Cluster
	rigs [3]*rig
}

// clusterTest begins with node 0 as the coordinator of every group, and node 1 next in line.
func clusterTest(t *testing.T, test func(*trio)) {
	synctest.Test(t, func(t *testing.T) {
		c := &trio{Cluster: clustertest.Start(t, 3, func(o *cluster.Options) { o.Session, o.Rebalance = lease, 0 })}
		for id := range c.rigs {
			r := &rig{T: t, Coordinator: NewCoordinator(c.Node(int32(id)).Engine(), slog.New(slog.DiscardHandler))}
			defer r.Close()
			users, err := auth.New()
			r.ok(err)
			r.from, c.rigs[id] = Caller{User: users.Anonymous()}, r
		}
		r := c.rigs[0]
		r.consumer("").heartbeat(kerr.NotCoordinator) // Nobody is, before there is an offsets topic.
		topic, err := r.engine.CreateTopic("t", settings.Overrides{"partitions": "2"}, false)
		r.ok(err)
		_, err = r.engine.EnsureTopic(engine.OffsetsTopic)
		r.ok(err)
		c.lead(0, 1, 2)
		c.rigs[topic.Assignment(0).Leader].produce(10)
		test(c)
	})
}

// lead hands the offsets topic to the first of replicas.
func (c *trio) lead(replicas ...int32) {
	r := c.rigs[replicas[0]]
	c.AwaitInSync()
	topic, err := r.engine.Topic(engine.OffsetsTopic)
	r.ok(err)
	for n := range int32(len(topic.Partitions)) {
		r.ok(c.Node(replicas[0]).Change(r.Context(), topic, n, func(a replication.Assignment, ms replication.Members) (replication.Assignment, error) {
			if a.Replicas = replicas; a.Leader == replicas[0] {
				return a, nil
			}
			return a.ElectPreferred(ms)
		}))
	}
	r.awaitLead()
}

func (r *rig) awaitLead() {
	for timeout := time.After(time.Minute); ; {
		changed := r.engine.Changed()
		if node, _, err := r.engine.Offsets().Coordinator("g"); err == nil && node == r.engine.NodeID() {
			synctest.Wait()
			return
		}
		select {
		case <-changed:
		case <-timeout:
			r.Fatal("the node did not become the coordinator")
		}
	}
}

func TestAGroupMovesWithItsPartition(t *testing.T) {
	clusterTest(t, func(c *trio) {
		old, next := c.rigs[0], c.rigs[1]
		next.consumer("").join().joined(kerr.NotCoordinator)
		a, b := old.pair("", "")
		a.commit(7, nil)
		a.join() // It waits for b.
		began := time.Now()
		c.lead(1, 0, 2)
		a.joined(kerr.NotCoordinator)
		if time.Since(began) >= session {
			old.Error("the waiting member was answered only when the other's session ended")
		}
		b.heartbeat(kerr.NotCoordinator)
		b.commit(8, kerr.NotCoordinator)
		if groups, err := old.Groups(next.Context()); err != nil || len(groups) > 0 {
			old.Errorf("the old coordinator lists %v, error %v", groups, err)
		}

		b.r = next
		b.commit(8, kerr.UnknownMemberID)
		a, follower := next.pair("", "")
		b.commit(8, kerr.UnknownMemberID) // Although the generations have the same number.
		next.wantFetched(9, "0=7")
		a.commit(9, nil)

		a.join()
		follower.join().joined(nil)
		follower.sync() // It waits for the assignment.
		c.lead(0, 1, 2)
		next.wantCode((<-follower.syncs).ErrorCode, kerr.NotCoordinator)
		b.r = old
		b.commit(8, kerr.UnknownMemberID)
		old.wantFetched(9, "0=9")
	})
}

func TestANewCoordinatorServesNoStaleOffsets(t *testing.T) {
	clusterTest(t, func(c *trio) {
		next := c.rigs[1]
		c.rigs[0].wantCode(c.rigs[0].store(9, "t", partitionCommit{Offset: 7})[0], nil)
		// The new leader waits for a follower that is in sync, but dead.
		c.Kill(0)
		time.Sleep(lease / 2)
		c.Kill(2)
		next.awaitLead()
		hurried, cancel := context.WithTimeout(next.Context(), time.Millisecond)
		defer cancel()
		next.wantCode(next.OffsetFetch(hurried, next.from, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).ErrorCode, kerr.CoordinatorLoadInProgress)

		time.Sleep(time.Minute)
		next.wantCode(next.store(9, "t", partitionCommit{Offset: 8})[0], kerr.CoordinatorNotAvailable) // Too few replicas.
		next.wantFetched(9, "0=7")
	})
}
