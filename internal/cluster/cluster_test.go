package cluster_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/memstore"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

var smallSegments = settings.Overrides{"segment.bytes": "2KiB", "local.retention.bytes": "0"}

func TestOnlyTheLeaderServes(t *testing.T) {
	inCluster(t, 4, settings.Overrides{"partitions": "8"}, func(r *rig) {
		leads := map[int32]int{}
		for n := range int32(8) {
			leads[r.topic(0).Assignment(n).Leader]++
		}
		for id := range int32(4) {
			if leads[id] != 2 {
				r.t.Errorf("node %d leads %d of 8 partitions", id, leads[id])
			}
			if id != r.leader() {
				r.refused(r.send(r.engine(id), "astray", true), tiering.ErrNotLeader)
			}
		}
		r.append(10)
		r.expect()
	})
}

func TestEachLeaderInTurnIsKilled(t *testing.T) {
	for _, durability := range []string{"page-cache", "disk", "bucket"} {
		inCluster(t, 3, settings.Overrides{"durability": durability, "segment.bytes": "2KiB", "local.retention.bytes": "0"}, func(r *rig) {
			for round := range 6 {
				r.append(13)
				old := r.leader()
				if r.Kill(old); round%2 == 0 {
					r.Wipe(old)
				}
				r.AwaitInSync()
				r.expect()
				r.append(13)
				r.Start(old)
				r.AwaitInSync()
			}
			r.expect()
		})
	}
}

func TestAStopLosesNoRecordOfAnyAcks(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		for range 3 {
			r.appendTo(r.engine(r.leader()), 20, false)
			r.Stop(r.leader())
			if r.Node(0) != nil || r.Node(1) != nil || r.Node(2) != nil {
				r.AwaitInSync()
			}
		}
		r.Etcd.Wipe()
		for id := range int32(3) {
			r.Wipe(id)
			r.Start(id)
		}
		r.AwaitInSync()
		r.expect()
	})
}

func TestTooFewReplicasRefuseAcksAll(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		r.append(3)
		leader, followers := r.leader(), r.followers()
		r.Kill(followers[0])
		r.AwaitInSync()
		r.append(3)
		r.Kill(followers[1])
		r.AwaitInSync()
		r.refused(r.send(r.engine(leader), "refused", true), tiering.ErrTooFewReplicas)

		// The bucket stands in for the second replica.
		r.appendTo(r.engine(leader), 3, false)
		r.must(r.engine(leader).Flush(r.t.Context()))
		r.expect()

		// The first follower lacks acknowledged records, so the partition waits for the second.
		r.Wipe(leader)
		r.Start(followers[0])
		time.Sleep(time.Minute)
		if r.leader() != replication.NoNode {
			r.t.Fatalf("node %d leads", r.leader())
		}
		r.Start(followers[1])
		r.AwaitInSync()
		r.expect()
	})
}

func TestAnUncleanElectionGoesOnFromTheBucket(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		leader, followers := r.leader(), r.followers()
		r.Kill(followers[0])
		r.AwaitInSync()
		r.append(5)
		r.must(r.engine(leader).Flush(r.t.Context()))
		r.must(r.send(r.engine(leader), "lost", true))
		r.Kill(leader)
		r.Kill(followers[1])
		r.Start(followers[0])
		time.Sleep(5 * time.Second)
		r.change(replication.Assignment.ElectUnclean)
		r.Start(leader)
		r.AwaitInSync()
		r.append(1)
		r.expect()
		if aside, err := r.Disk(leader).List("/data/set-aside/events-0"); len(aside) != 1 {
			r.t.Errorf("the old leader set aside %v: %v", aside, err)
		}
	})
}

func TestAReplicaWithoutItsDirectoryDoesNotLead(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		r.append(5)
		for id := range int32(3) {
			r.Kill(id)
		}
		r.must(r.Disk(0).RemoveAll("/data/events-0"))
		time.Sleep(5 * time.Second)
		r.Start(0)
		time.Sleep(5 * time.Second)
		r.Start(1)
		r.AwaitInSync()
		r.expect()
	})
}

func TestAFollowerWhoseDirectoryVanishedDoesNotLead(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		r.append(5)
		old := r.leader()
		r.must(r.Disk(r.followers()[0]).RemoveAll("/data/events-0"))
		r.Kill(old)
		time.Sleep(5 * time.Second)
		r.Start(old)
		r.AwaitInSync()
		r.expect()
	})
}

func TestReplicasThatAnEmptyEtcdPassesOverSetTheirRecordsAside(t *testing.T) {
	inCluster(t, 6, nil, func(r *rig) {
		r.moveTo(3, 4, 5)
		r.append(5)
		followers := r.followers()
		r.Wipe(r.leader())
		r.Etcd.Wipe()
		time.Sleep(time.Minute)
		for _, id := range followers {
			if aside, err := r.Disk(id).List("/data/set-aside/events-0"); len(aside) != 1 {
				r.t.Errorf("node %d set aside %v: %v", id, aside, err)
			}
		}
	})
}

func TestANodeWithAnotherEtcdTakesNothing(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		r.append(5)
		other := memstore.New()
		defer other.Close()
		r.adjust = func(o *cluster.Options) { o.Store = other.Connect(nil) }
		r.Start(3)
		time.Sleep(2 * time.Minute)
		r.Kill(3)
		r.append(5)
		r.must(r.engine(r.leader()).Flush(r.t.Context()))
		r.expect()
	})
}

func TestANodeWhoseDefaultsContradictATopicStops(t *testing.T) {
	for name, agree := range map[string]func(*rig, *engine.Engine){
		"its defaults change":  func(r *rig, _ *engine.Engine) { r.adjust = nil },
		"the topic is deleted": func(r *rig, e *engine.Engine) { r.must(e.DeleteTopic("clashing")) },
		"the topic changes": func(r *rig, e *engine.Engine) {
			_, err := e.AlterTopic("clashing", func(o settings.Overrides) error {
				o["max.compaction.lag.ms"] = "3h"
				return nil
			}, false)
			r.must(err)
		},
	} {
		t.Run("until "+name, func(t *testing.T) {
			inCluster(t, 3, nil, func(r *rig) {
				r.append(5)
				odd := r.followers()[0]
				r.Stop(odd)
				r.adjust = func(o *cluster.Options) { o.Engine.TopicDefaults = settings.Overrides{"min.compaction.lag.ms": "2h"} }
				r.Start(odd)
				r.AwaitInSync()
				leader := r.engine(r.leader())
				_, err := leader.CreateTopic("clashing", settings.Overrides{"max.compaction.lag.ms": "1h"}, false)
				r.must(err)
				time.Sleep(time.Minute)
				r.refused(r.engine(odd).Err(), settings.ErrInvalid)
				r.Kill(odd)
				r.refused(r.Join(odd), settings.ErrInvalid)
				r.appendTo(leader, 5, true)

				agree(r, leader)
				r.Start(odd)
				r.AwaitInSync()
				r.expect()
			})
		})
	}
}

func TestAMovedPartitionCopiesOnlyWhatIsNotInSegments(t *testing.T) {
	inCluster(t, 4, settings.Overrides{"segment.bytes": "2KiB", "replication.factor": "2"}, func(r *rig) {
		r.moveTo(0, 1)
		r.append(200)
		time.Sleep(time.Second)
		r.moveTo(2, 3)
		for id := range int32(4) {
			s := r.topic(id).Partitions[0].Status()
			if _, err := r.Disk(id).List("/data/events-0"); (err == nil) != (id >= 2) || s.LocalBytes > 2<<10 {
				r.t.Errorf("node %d holds %d bytes: %v", id, s.LocalBytes, err)
			}
		}
		r.append(20)
		r.expect()
	})
}

func TestAnOldLeadersTailIsDeleted(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		old, next := r.leader(), r.followers()[0]
		r.append(5)
		r.must(r.engine(old).Flush(r.t.Context()))
		r.moveTo(append([]int32{next, old}, r.followers()[1])...)
		r.change(replication.Assignment.ElectPreferred)
		time.Sleep(time.Minute)
		if left := r.keys(fmt.Sprintf("tail/%d-", old)); len(left) > 0 {
			r.t.Errorf("the old leader keeps %v", left)
		}
		for id := range int32(3) {
			r.Wipe(id)
			r.Start(id)
		}
		r.AwaitInSync()
		r.expect()
	})
}

func TestANodeWhoseTailWasSealedOpensAnother(t *testing.T) {
	inCluster(t, 2, settings.Overrides{"replication.factor": "1", "durability": "bucket"}, func(r *rig) {
		r.moveTo(0)
		r.append(3)
		keys := r.keys("tail/0-")
		r.Bucket.Set(fmt.Sprintf("tail/0-1/%020d", len(keys)), []byte("TLTL\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00"))
		r.append(3)
		if len(r.keys("tail/0-2/")) == 0 {
			r.t.Fatalf("the tails are %v", r.keys("tail/"))
		}
		r.Kill(0)
		r.Wipe(1)
		r.Etcd.Wipe()
		r.Start(1)
		time.Sleep(time.Minute) // it waits for the last leader, and then restores the partition itself
		r.expect()
		r.Start(0)
		r.AwaitInSync()
		if aside, err := r.Disk(0).List("/data/set-aside/events-0"); len(aside) != 1 {
			r.t.Errorf("the last leader set aside %v: %v", aside, err)
		}
	})
}

// Keys that are copied from one etcd to another lose their leases.
func TestANodeTakesOverItsEntryThatHasNoLease(t *testing.T) {
	inCluster(t, 1, nil, func(r *rig) {
		store := r.Etcd.Connect(nil)
		entries, _, err := store.Load(r.t.Context())
		r.must(err)
		seat := entries[slices.IndexFunc(entries, func(e cluster.Entry) bool { return e.Key == "members/0" })]
		r.Stop(0)
		made, err := store.Swap(r.t.Context(), cluster.Guard{}, cluster.Write{Key: seat.Key, Value: seat.Value})
		if err != nil || !made[0] {
			r.t.Fatalf("the entry was not copied: %v", err)
		}
		r.adjust = func(o *cluster.Options) { o.Engine.FS = memfs.New(0) }
		if err := r.Join(0); err == nil || !strings.Contains(err.Error(), `delete the key "members/0"`) {
			r.t.Errorf("with another disk, the start gave %v", err)
		}
		r.adjust = nil
		r.Start(0)
		r.AwaitInSync()
	})
}

func TestLosingEtcdAloneLosesNothing(t *testing.T) {
	inCluster(t, 3, smallSegments, func(r *rig) {
		r.append(30)
		before := r.assignment()
		r.Etcd.Wipe()
		time.Sleep(5 * time.Second)
		r.AwaitInSync()
		if after := r.assignment(); after.Epoch <= before.Epoch {
			r.t.Errorf("the epoch went from %d to %d", before.Epoch, after.Epoch)
		}
		r.append(3)
		r.expect()
	})
}

func TestWritesGoOnWithoutEtcd(t *testing.T) {
	inCluster(t, 3, smallSegments, func(r *rig) {
		before := r.assignment()
		r.Etcd.Stop()
		time.Sleep(time.Minute)
		r.append(30)
		r.expect()
		_, err := r.engine(0).CreateTopic("other", nil, false)
		r.refused(err, tiering.ErrUnavailable)
		r.Etcd.Start()
		r.AwaitInSync()
		if after := r.assignment(); !after.Equal(before) {
			r.t.Errorf("the assignment went from %+v to %+v", before, after)
		}
	})
}

func TestASingleNodeGrowsIntoACluster(t *testing.T) {
	inCluster(t, 0, nil, func(r *rig) {
		alone := engine.Options{DataDirs: []string{"/data"}, FS: r.Disk(0), Bucket: r.Bucket.Connect(nil), DiskBytes: 1 << 30}
		single, err := engine.Open(r.t.Context(), alone)
		r.must(err)
		_, err = single.CreateTopic(topicName, smallSegments, false)
		r.must(err)
		r.appendTo(single, 30, true)
		r.must(single.Offsets().Commit(r.t.Context(), "readers", engine.Commit{Topic: topicName, Offset: 7, Epoch: -1}))
		r.refused(r.Join(1), manifest.ErrNotReleased)
		r.must(single.Close(r.t.Context()))

		for id := range int32(3) {
			r.Start(id)
		}
		r.AwaitInSync()
		r.append(5)
		r.Wipe(0)
		r.AwaitInSync()
		r.expect()
		r.expectCommit("readers", 7)

		alone.FS = r.Disk(0)
		_, err = engine.Open(r.t.Context(), alone)
		r.refused(err, manifest.ErrClustered)
	})
}

func TestADeletedTopicLeavesEveryNodeAndTheBucket(t *testing.T) {
	inCluster(t, 3, smallSegments, func(r *rig) {
		r.append(30)
		r.Stop(2)
		r.must(r.engine(1).DeleteTopic(topicName))
		r.Start(2)
		time.Sleep(time.Minute)
		for id := range int32(3) {
			if _, err := r.Disk(id).List("/data/events-0"); err == nil {
				r.t.Errorf("node %d keeps the directory", id)
			}
		}
		if left := slices.Concat(r.keys("topics/"), r.keys("tail/")); len(left) != 1 {
			r.t.Errorf("the bucket keeps %v, not just a tombstone", left)
		}
		entries, _, err := r.Etcd.Connect(nil).Load(r.t.Context())
		r.must(err)
		for _, e := range entries {
			if strings.HasPrefix(e.Key, "partitions/") {
				r.t.Errorf("etcd keeps %s", e.Key)
			}
		}
	})
}

func TestOnlyAMemberIsTakenForAReplica(t *testing.T) {
	inCluster(t, 2, nil, func(r *rig) {
		// Everything but the secret can be read from etcd.
		m, _ := r.engine(0).Members().Find(1)
		hello, err := binary.Append([]byte("TLP1\x01\x00\x00\x00\x00"), binary.BigEndian, m.Replica)
		r.must(err)
		conn, err := r.Network.Dial(r.t.Context(), "node0:9093")
		r.must(err)
		_, err = conn.Write(append(hello, m.Proof...))
		r.must(err)
		_, err = conn.Read(make([]byte, 1))
		r.refused(err, io.EOF)
	})
}
