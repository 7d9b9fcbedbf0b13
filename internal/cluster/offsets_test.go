package cluster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
)

func (r *rig) coordinator(group string) *engine.Offsets {
	r.t.Helper()
	node, _, err := r.engine(r.anyNode()).Offsets().Coordinator(group)
	r.must(err)
	return r.engine(node).Offsets()
}

func (r *rig) expectCommit(group string, offset int64) {
	r.t.Helper()
	commits, err := r.coordinator(group).Fetch(r.t.Context(), group)
	if r.must(err); len(commits) != 1 || commits[0].Offset != offset || commits[0].Epoch < 0 {
		r.t.Fatalf("the commits are %+v, want offset %d", commits, offset)
	}
}

func TestOffsetsFailOverWithTheirCoordinator(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		r.append(9)
		r.coordinator("any")
		r.AwaitInSync()
		for i := range 6 {
			group := fmt.Sprint("group", i)
			r.must(r.coordinator(group).Commit(r.t.Context(), group, engine.Commit{Topic: topicName, Offset: int64(i + 1), Epoch: -1}))
			node, _, err := r.engine(0).Offsets().Coordinator(group)
			r.must(err)
			_, err = r.engine((node+1)%3).Offsets().Fetch(r.t.Context(), group)
			r.refused(err, engine.ErrNotCoordinator)
		}
		r.Wipe(r.leader())
		r.AwaitInSync()
		for i := range 6 {
			r.expectCommit(fmt.Sprint("group", i), int64(i+1))
		}
	})
}

// apart puts the topic on nodes 0 and 1, and a group's offsets on 2 and 3.
func (r *rig) apart() *engine.Offsets {
	r.coordinator("g")
	r.AwaitInSync()
	offsets, err := r.engine(0).Topic(engine.OffsetsTopic)
	r.must(err)
	for n := range int32(len(offsets.Partitions)) {
		r.must(r.Node(0).Change(r.t.Context(), offsets, n, func(a replication.Assignment, ms replication.Members) (replication.Assignment, error) {
			return a.Reassign([]int32{2, 3}, ms)
		}))
	}
	r.moveTo(0, 1)
	return r.coordinator("g")
}

func (r *rig) commitAsMember(o *engine.Offsets, offset int64, epoch int32) {
	r.t.Helper()
	r.must(o.CommitAsMember(r.t.Context(), "g", func() error { return nil }, engine.Commit{Topic: topicName, Offset: offset, Epoch: epoch}))
}

func TestACommitOfLostRecordsIsClamped(t *testing.T) {
	for _, beforeTheElection := range []bool{true, false} {
		inCluster(t, 4, settings.Overrides{"min.insync.replicas": "1"}, func(r *rig) {
			offsets, old, follower := r.apart(), r.assignment(), r.followers()[0]
			r.Kill(follower)
			r.AwaitInSync()
			r.append(5)
			r.must(r.engine(old.Leader).Flush(r.t.Context()))
			r.append(5)
			r.Kill(old.Leader)
			time.Sleep(5 * time.Second)
			if beforeTheElection {
				r.commitAsMember(offsets, 10, -1)
			}
			r.Start(follower)
			r.change(replication.Assignment.ElectUnclean)
			if r.append(10); !beforeTheElection {
				r.commitAsMember(offsets, 10, old.Epoch)
			}
			r.expectCommit("g", 5)
		})
	}
}

func TestAStaleEpochRewindsNoGroup(t *testing.T) {
	inCluster(t, 4, settings.Overrides{"min.insync.replicas": "1"}, func(r *rig) {
		offsets, old := r.apart(), r.assignment()
		r.append(5)
		r.Stop(old.Leader)
		r.Start(old.Leader)
		r.AwaitInSync()
		r.append(20)
		r.Kill(r.leader())
		r.commitAsMember(offsets, 25, old.Epoch)
		r.AwaitInSync()
		r.expectCommit("g", 25)
	})
}
