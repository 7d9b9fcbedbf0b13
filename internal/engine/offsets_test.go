package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// offsetsRig is a node with the topic "t", of two partitions, whose commits last an hour.
type offsetsRig struct {
	*testing.T
	*Engine
	store   *membucket.Store
	disk    *memfs.FS
	options Options
}

func offsetsTest(t *testing.T, options Options, test func(*offsetsRig)) {
	synctest.Test(t, func(t *testing.T) {
		options.DataDirs, options.OffsetRetention, options.Lease = []string{"/data"}, time.Hour, 2*time.Minute
		r := &offsetsRig{T: t, store: membucket.New(), disk: memfs.New(0), options: options}
		r.start(nil)
		r.createTopic()
		test(r)
	})
}

func (r *offsetsRig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *offsetsRig) fails(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Errorf("got error %v, want %v", err, want)
	}
}

func (r *offsetsRig) start(hook func(membucket.Request) membucket.Fault) {
	r.Helper()
	r.options.FS, r.options.Bucket = r.disk, r.store.Connect(hook)
	e, err := Open(r.Context(), r.options)
	r.ok(err)
	r.Engine = e
	r.Cleanup(func() { _ = e.Close(context.Background()) })
}

func (r *offsetsRig) restart() {
	r.Helper()
	r.ok(r.Close(r.Context()))
	r.start(nil)
}

// losePower starts the next process with only what was synced.
func (r *offsetsRig) losePower() {
	r.disk = r.disk.PowerLoss(rand.New(nothingSurvives{}))
	gone, cancel := context.WithCancel(r.Context())
	cancel()
	_ = r.Close(gone)
	r.start(nil)
}

// nothingSurvives has a power loss pick the harshest of its outcomes.
type nothingSurvives struct{}

func (nothingSurvives) Uint64() uint64 { return 1<<64 - 4 }

func (r *offsetsRig) createTopic() {
	r.Helper()
	_, err := r.CreateTopic("t", settings.Overrides{"partitions": "2", "flush.ms": "1h"}, false)
	r.ok(err)
}

// produce appends n records to partition 0, and returns their epoch.
func (r *offsetsRig) produce(n int, all bool) int32 {
	r.Helper()
	topic, err := r.Topic("t")
	r.ok(err)
	placed, err := r.Append(r.Context(), topic, make([]Outgoing, n), all)
	r.ok(err)
	return placed[0].Epoch
}

func (r *offsetsRig) commit(group string, partition int32, offset int64, epoch int32) {
	r.Helper()
	r.ok(r.Offsets().Commit(r.Context(), group, Commit{Topic: "t", Partition: partition, Offset: offset, Epoch: epoch}))
}

func (r *offsetsRig) fetch(group string) []Commit {
	r.Helper()
	commits, err := r.Offsets().Fetch(r.Context(), group)
	r.ok(err)
	return commits
}

// want compares all commits with a list of "group/partition=offset".
func (r *offsetsRig) want(want string) {
	r.Helper()
	groups, err := r.Offsets().Groups(r.Context())
	r.ok(err)
	var all []string
	for _, group := range groups {
		commits := r.fetch(group)
		if len(commits) == 0 {
			r.Errorf("group %s is listed without commits", group)
		}
		for _, c := range commits {
			all = append(all, fmt.Sprintf("%s/%d=%d", group, c.Partition, c.Offset))
		}
	}
	if got := strings.Join(all, " "); got != want {
		r.Errorf("the commits are %q, want %q", got, want)
	}
}

func (r *offsetsRig) offsetsLog() *tiering.Log {
	r.Helper()
	topic, err := r.EnsureTopic(OffsetsTopic)
	r.ok(err)
	return topic.Partitions[0]
}

func TestOffsetsOutliveTheProcessAndTheDisk(t *testing.T) {
	for _, durability := range []string{"disk", "bucket"} {
		offsetsTest(t, Options{TopicDefaults: settings.Overrides{"durability": durability}}, func(r *offsetsRig) {
			r.want("")
			epoch := r.produce(10, true)
			r.commit("b", 0, 3, -1)
			r.commit("b", 0, 7, -1)
			r.ok(r.Offsets().Commit(r.Context(), "a", Commit{Topic: "t", Partition: 1, Epoch: -1}, Commit{Topic: "t", Offset: 2, Epoch: epoch, Metadata: "note"}))
			r.losePower()
			r.want("a/0=2 a/1=0 b/0=7")

			r.disk = memfs.New(0)
			r.restart()
			r.want("a/0=2 a/1=0 b/0=7")
			a, b := r.fetch("a"), r.fetch("b")
			if a[0].Metadata != "note" || a[0].Epoch != epoch || a[0].EpochInferred || a[1].Epoch != -1 || b[0].Epoch != epoch || !b[0].EpochInferred {
				r.Errorf("fetched %+v and %+v", a, b)
			}
		})
	}
}

func TestOffsetsRefuseBadCommitsWhole(t *testing.T) {
	offsetsTest(t, Options{}, func(r *offsetsRig) {
		good := Commit{Topic: "t", Metadata: strings.Repeat("m", MaxCommitMetadataBytes)}
		commit := func(group string, c Commit) error { return r.Offsets().Commit(r.Context(), group, good, c) }
		r.fails(commit("g", Commit{Topic: "none"}), ErrUnknownTopic)
		r.fails(commit("g", Commit{Topic: "t", Partition: 2}), ErrUnknownPartition)
		r.fails(commit("g", Commit{Topic: "t", Metadata: good.Metadata + "m"}), ErrCommitMetadata)
		r.fails(commit("", good), ErrGroupName)
		r.fails(commit(strings.Repeat("g", MaxGroupNameBytes+1), good), ErrGroupName)
		release := r.Offsets().Hold("g")
		r.fails(commit("g", good), ErrGroupActive)
		release()
		r.want("")
		r.ok(commit(strings.Repeat("g", MaxGroupNameBytes), good))
	})
}

func TestOffsetsMemoryIsBounded(t *testing.T) {
	offsetsTest(t, Options{MemoryBytes: settings.MinMemoryBytes}, func(r *offsetsRig) {
		const partitions = settings.MinMemoryBytes / commitShare / MaxGroupNameBytes
		_, err := r.CreateTopic("wide", settings.Overrides{"partitions": fmt.Sprint(partitions)}, false)
		r.ok(err)
		commits := make([]Commit, partitions)
		for i := range commits {
			commits[i] = Commit{Topic: "wide", Partition: int32(i)}
		}
		long := strings.Repeat("g", MaxGroupNameBytes)
		r.fails(r.Offsets().Commit(r.Context(), long, commits...), ErrTooManyCommits)
		r.ok(r.Offsets().Commit(r.Context(), long, commits[:20]...)) // Several batches.
		if n := len(r.fetch(long)); n != 20 {
			r.Errorf("fetched %d commits", n)
		}
		r.ok(r.Offsets().Delete(r.Context(), long))
		r.want("")
		r.ok(r.Offsets().withEachTable(r.Context(), func(t *commitTable) error {
			if t.bytes.Load() != 0 {
				return fmt.Errorf("an empty table counts %d bytes", t.bytes.Load())
			}
			return nil
		}))
	})
}

func TestOffsetsDoNotPassToARecreatedTopic(t *testing.T) {
	offsetsTest(t, Options{}, func(r *offsetsRig) {
		r.commit("g", 0, 5, -1)
		r.ok(r.DeleteTopic("t"))
		r.want("")
		r.createTopic()
		r.restart()
		r.want("")
		r.commit("g", 1, 0, -1)
		r.want("g/1=0")
	})
}

func TestOffsetsAreClampedAfterALostTail(t *testing.T) {
	offsetsTest(t, Options{MaxLag: time.Hour}, func(r *offsetsRig) {
		old := r.produce(10, true)
		r.ok(r.Flush(r.Context()))
		r.produce(5, false)
		r.commit("given", 0, 15, old)
		r.commit("inferred", 0, 14, -1)
		r.commit("safe", 0, 4, old)
		r.commit("beyond", 0, 99, -1)
		r.want("beyond/0=99 given/0=15 inferred/0=14 safe/0=4")

		r.losePower()
		r.want("beyond/0=10 given/0=10 inferred/0=10 safe/0=4")
		r.produce(20, true)
		r.commit("late", 0, 15, old)
		r.want("beyond/0=10 given/0=10 inferred/0=10 late/0=10 safe/0=4")
		if c := r.fetch("given")[0]; c.Epoch != old {
			r.Errorf("clamped to epoch %d, want %d", c.Epoch, old)
		}
	})
}

func TestOffsetsWithAStaleEpochDoNotRewindAGroup(t *testing.T) {
	offsetsTest(t, Options{}, func(r *offsetsRig) {
		old := r.produce(10, true)
		r.losePower()
		r.produce(10, true)
		r.ok(r.Offsets().CommitAsMember(r.Context(), "member", func() error { return nil }, Commit{Topic: "t", Offset: 20, Epoch: old}))
		r.restart()
		r.want("member/0=20")
	})
}

func TestOffsetsDelete(t *testing.T) {
	offsetsTest(t, Options{}, func(r *offsetsRig) {
		r.fails(r.Offsets().Delete(r.Context(), "a"), ErrUnknownGroup)
		for _, group := range []string{"a", "b"} {
			r.commit(group, 0, 0, -1)
			r.commit(group, 1, 0, -1)
		}
		defer r.Offsets().Hold("b")()
		r.ok(r.Offsets().Delete(r.Context(), "a"))
		r.fails(r.Offsets().Delete(r.Context(), "b"), ErrGroupActive)
		r.ok(r.Offsets().DeleteSome(r.Context(), "b", func(_ string, partition int32) bool { return partition == 0 }))
		r.losePower()
		r.want("b/1=0")
	})
}

func TestOffsetsExpire(t *testing.T) {
	offsetsTest(t, Options{}, func(r *offsetsRig) {
		for _, group := range []string{"idle", "left", "live", "recent"} {
			r.commit(group, 0, 0, -1)
		}
		leave := r.Offsets().Hold("left")
		r.Offsets().Hold("live")
		time.Sleep(59 * time.Minute)
		r.want("idle/0=0 left/0=0 live/0=0 recent/0=0")
		r.commit("recent", 0, 0, -1)
		leave()
		time.Sleep(59 * time.Minute)
		r.want("left/0=0 live/0=0 recent/0=0")
		time.Sleep(2 * time.Minute)
		r.want("live/0=0")

		r.restart() // It forgets the members, but not that there were some until now.
		time.Sleep(50 * time.Minute)
		r.want("live/0=0")

		r.ok(r.Close(r.Context()))
		time.Sleep(24 * time.Hour)
		r.start(nil)
		time.Sleep(rejoinGrace - time.Minute)
		r.want("live/0=0")
		time.Sleep(2 * time.Minute)
		r.want("")
	})
}

func TestOffsetsExpiryDoesNotUndoACommitUnderWay(t *testing.T) {
	offsetsTest(t, Options{CheckInterval: 24 * time.Hour, TopicDefaults: settings.Overrides{"durability": "bucket"}}, func(r *offsetsRig) {
		r.ok(r.Close(r.Context()))
		r.start(func(membucket.Request) membucket.Fault { return membucket.Fault{Delay: time.Second} })
		time.Sleep(time.Minute) // For the lease.
		r.commit("g", 0, 0, -1)
		time.Sleep(61 * time.Minute)
		done := make(chan error)
		go func() { done <- r.Offsets().Commit(r.Context(), "g", Commit{Topic: "t"}) }()
		synctest.Wait()
		r.ok(r.Offsets().expire(r.Context()))
		r.ok(<-done)
		r.ok(r.Flush(r.Context()))
		r.want("g/0=0")
	})
}

func TestOffsetsThatKafkaWrote(t *testing.T) {
	offsetsTest(t, Options{}, func(r *offsetsRig) {
		now := time.Now().UnixMilli()
		commit := func(group string, version int16) record.Record {
			key := kmsg.OffsetCommitKey{Version: 1, Group: group, Topic: "t"}
			value := kmsg.OffsetCommitValue{Version: version, Offset: 6, LeaderEpoch: -1, CommitTimestamp: now}
			return record.Record{Timestamp: now, Key: key.AppendTo(nil), Value: value.AppendTo(nil)}
		}
		membersKey := kmsg.GroupMetadataKey{Version: 2, Group: "v3"}
		foreign := []record.Record{commit("future", 9), {Timestamp: now, Key: membersKey.AppendTo(nil), Value: []byte("members")}}
		batch, err := record.Build(record.None, append(foreign, commit("v1", 1), commit("v3", 3)))
		r.ok(err)
		_, err = r.offsetsLog().Append(r.Context(), batch)
		r.ok(err)
		r.want("v1/0=6 v3/0=6")

		time.Sleep(time.Minute)
		r.want("v1/0=6 v3/0=6")
		r.ok(r.DeleteTopic("t"))
		r.createTopic()
		r.want("")

		time.Sleep(61 * time.Minute)
		for _, f := range append(foreign, record.Record{Key: commit("v3", 3).Key}) {
			latest, found, err := r.offsetsLog().Latest(r.Context(), f.Key)
			if err != nil || !found || string(latest.Value) != string(f.Value) {
				r.Errorf("key %q holds %q, error %v; want %q", f.Key, latest.Value, err, f.Value)
			}
		}
	})
}

func TestOffsetsOnAReadReplica(t *testing.T) {
	offsetsTest(t, Options{}, func(r *offsetsRig) {
		r.produce(10, true)
		r.ok(r.Flush(r.Context()))
		replica := &offsetsRig{T: r.T, store: r.store, disk: memfs.New(0), options: r.options}
		replica.options.ReadOnly = true
		replica.start(nil)
		replica.want("")
		for _, offset := range []int64{3, 8} {
			r.commit("g", 0, offset, -1)
			time.Sleep(time.Minute)
			replica.want(fmt.Sprint("g/0=", offset))
		}
		r.fails(replica.Offsets().Commit(r.Context(), "g", Commit{Topic: "t"}), tiering.ErrReadOnly)
		r.fails(replica.Offsets().Delete(r.Context(), "g"), tiering.ErrReadOnly)
		r.ok(r.Offsets().Delete(r.Context(), "g"))
		time.Sleep(time.Minute)
		replica.want("")
	})
}

func TestOffsetsOfAGroupGoWhereKafkaPutsThem(t *testing.T) {
	// Java's hashes of these are 99162322, -862545276 and the least int.
	for group, want := range map[string]int32{"hello": 22, "Hello World": 26, "polygenelubricants": 0} {
		if got := groupPartition(group, 50); got != want {
			t.Errorf("%q goes to partition %d, want %d", group, got, want)
		}
	}
}
