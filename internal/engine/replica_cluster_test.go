package engine_test

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// followedCluster has nodes 1 to 3, and a topic "t" whose partitions all have the same records.
type followedCluster struct {
	*clustertest.Cluster
	t   *testing.T
	end int64
}

const followedPartitions = 3

func withFollowedCluster(t *testing.T, test func(*followedCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &followedCluster{t: t, Cluster: clustertest.Start(t, 0, nil)}
		for id := range int32(3) {
			c.Start(id + 1)
		}
		c.AwaitInSync()
		_, err := c.Node(1).Engine().CreateTopic("t", settings.Overrides{"partitions": fmt.Sprint(followedPartitions), "segment.bytes": "1KiB"}, false)
		c.must(err)
		c.AwaitInSync()
		c.fill(5)
		test(c)
	})
}

func (c *followedCluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// leaders returns each partition's leader's snapshot of the topic.
func (c *followedCluster) leaders() map[int32]*engine.Topic {
	leaders := map[int32]*engine.Topic{}
	for id := range int32(4) {
		if node := c.Node(id); node != nil {
			topic, err := node.Engine().Topic("t")
			c.must(err)
			for n := range int32(followedPartitions) {
				if topic.Leads(n) {
					leaders[n] = topic
				}
			}
		}
	}
	return leaders
}

// fill appends to every partition, and has the bucket hold it.
func (c *followedCluster) fill(count int) {
	c.t.Helper()
	for range count {
		for n, topic := range c.leaders() {
			b, err := record.Build(record.None, []record.Record{{Value: fmt.Appendf(nil, "%0200d", c.end)}})
			c.must(err)
			_, err = topic.Partitions[n].Append(c.t.Context(), b)
			c.must(err)
		}
		c.end++
	}
	for n, topic := range c.leaders() {
		c.must(c.Node(topic.Assignment(n).Leader).Engine().Flush(c.t.Context()))
	}
}

func (c *followedCluster) replica() *engine.Engine {
	c.t.Helper()
	e, err := engine.Open(c.t.Context(), engine.Options{
		DataDirs: []string{"/data"}, FS: memfs.New(0), DiskBytes: 1 << 30, ReadOnly: true,
		Bucket: c.Bucket.Connect(func(r membucket.Request) membucket.Fault {
			if r.Op != membucket.Get && r.Op != membucket.List {
				c.t.Errorf("the replica sent %+v", r)
			}
			return membucket.Fault{}
		}),
	})
	c.must(err)
	c.t.Cleanup(func() { c.must(e.Close(c.t.Context())) })
	return e
}

func (c *followedCluster) reads(e *engine.Engine, n int32) error {
	c.t.Helper()
	topic, err := e.Topic("t")
	c.must(err)
	var next int64
	for r, err := range topic.Partitions[n].Records(c.t.Context(), tiering.Query{Epoch: -1, To: -1}) {
		if err != nil {
			return err
		}
		if string(r.Value) != fmt.Sprintf("%0200d", next) || r.Epoch > topic.Assignment(n).Epoch {
			c.t.Fatalf("partition %d in epoch %d has %+v at offset %d", n, topic.Assignment(n).Epoch, r, next)
		}
		next++
	}
	if next != c.end {
		c.t.Fatalf("partition %d ends at %d, want %d", n, next, c.end)
	}
	return nil
}

// agrees checks the leader epochs before any partition is read, and then the records.
func (c *followedCluster) agrees(e *engine.Engine) {
	c.t.Helper()
	topic, err := e.Topic("t")
	c.must(err)
	for n, led := range c.leaders() {
		if got, want := topic.Assignment(n).Epoch, led.Assignment(n).Epoch; got != want {
			c.t.Fatalf("partition %d is in leader epoch %d, want %d", n, got, want)
		}
		c.must(c.reads(e, n))
	}
}

func TestAReadReplicaFollowsAClusterThroughFailovers(t *testing.T) {
	withFollowedCluster(t, func(c *followedCluster) {
		replica := c.replica()
		c.agrees(replica)
		for round := range int32(6) {
			id := round%3 + 1
			if round%2 == 0 {
				c.Kill(id)
			} else {
				c.Stop(id)
			}
			c.AwaitInSync()
			c.fill(int(round) + 1)
			c.agrees(c.replica())
			time.Sleep(12 * time.Second)
			c.agrees(replica)
			c.Start(id)
			c.AwaitInSync()
		}
	})
}

func TestAReadReplicaHasTheGroupsOfEveryNode(t *testing.T) {
	withFollowedCluster(t, func(c *followedCluster) {
		want, got := map[string]int64{}, map[string]int64{}
		for i := range int64(5) {
			group := fmt.Sprint("group", i)
			id, _, err := c.Node(1).Engine().Offsets().Coordinator(group)
			c.must(err)
			c.AwaitInSync()
			e := c.Node(id).Engine()
			c.must(e.Offsets().Commit(c.t.Context(), group, engine.Commit{Topic: "t", Offset: i + 1, Epoch: -1}))
			c.must(e.Flush(c.t.Context()))
			want[group] = i + 1
		}
		offsets := c.replica().Offsets()
		groups, err := offsets.Groups(c.t.Context())
		c.must(err)
		for _, group := range groups {
			commits, err := offsets.Fetch(c.t.Context(), group)
			c.must(err)
			got[group] = commits[0].Offset
		}
		if !maps.Equal(got, want) {
			c.t.Fatalf("the replica has %v, want %v", got, want)
		}
	})
}

func TestALostNodeRecordHoldsUpOnlyThePartitionsThatNameIt(t *testing.T) {
	withFollowedCluster(t, func(c *followedCluster) {
		leaders := c.leaders()
		for id := range int32(4) {
			c.Kill(id)
		}
		c.Bucket.Remove(fmt.Sprintf("nodes/%d.json", leaders[0].Assignment(0).Leader))
		replica := c.replica()
		if err := c.reads(replica, 0); !errors.Is(err, manifest.ErrLost) {
			c.t.Fatalf("the partition of that node gives %v", err)
		}
		c.must(c.reads(replica, 1))
	})
}
