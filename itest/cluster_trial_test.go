package itest

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

var clusterRounds = flag.Int("cluster-rounds", len(faults), "rounds of faults in a cluster under load; by default one of each kind")

const (
	trialTopic      = "events"
	trialPartitions = 3
	trialSession    = 2 * time.Second
	// trialInterval is the time between two records of one producer.
	trialInterval = 5 * time.Millisecond
)

// trialConfig has segments roll, go to the bucket and leave the disks every few seconds.
var trialConfig = fmt.Sprintf(`
cluster: {session: %v, rebalance: 2s}
remote: {max_lag: 500ms, delete_after: 10s}
retention: {check_interval: 500ms}
topic_defaults: {segment.bytes: 128KiB, local.retention.bytes: 512KiB, replica.lag.time.max.ms: 1500ms}`, trialSession)

// A trial is a cluster under load, and the history that it leaves.
type trial struct {
	t       *testing.T
	etcd    *testbed.Etcd
	nodes   testbed.Cluster
	network *testbed.Network
	view    clusterView
	load    *load
	group   *readingGroup
	copies  []replicaCopy
}

func TestClusterKeepsItsHistoryThroughFaults(t *testing.T) {
	t.Parallel()
	tr := &trial{t: t, etcd: testbed.StartEtcd(t)}
	tr.nodes = testbed.NewCluster(t, tr.etcd, clusterNodes, trialConfig)
	bucket, drivers := testbed.NewBucket(t), testbed.Drivers()
	for id, n := range tr.nodes {
		n.Configure(bucket.Config(drivers[id%len(drivers)]))
	}
	tr.network, tr.view = testbed.NewNetwork(t, tr.nodes, tr.etcd), viewCluster(t, tr.nodes)
	tr.nodes.Start()
	// The proxy of a node that is down accepts and then closes, which franz-go would take for a lack of TLS.
	b := dialBroker(t, tr.network.Seeds[0], kgo.SeedBrokers(tr.network.Seeds...), kgo.AlwaysRetryEOF())
	b.createTopic(trialTopic, trialPartitions)
	clients := dialBroker(t, b.addr, hasty(b.options...)...)
	tr.load, tr.group = startLoad(clients, trialTopic, trialPartitions, trialInterval), startReadingGroup(clients, trialTopic)
	tr.awaitRecovery()

	// Each pass has every fault once. In later passes, a third are brief. A slow
	// machine needs more rounds to write enough for eviction to take part.
	awaitsEviction := func() bool {
		return *clusterRounds >= len(faults) && slices.Min(b.offsets(b.admin.ListLocalLogStartOffsets, trialTopic)) == 0
	}
	var order []int
	for round := 0; round < *clusterRounds || awaitsEviction(); round++ {
		if round == *clusterRounds+2*len(faults) {
			t.Fatalf("eviction took no part in %d rounds", round)
		}
		if len(order) == 0 {
			order = rand.Perm(len(faults))
		}
		f, began := faults[order[0]], time.Now()
		order = order[1:]
		b.commitOffset("bookmark", trialTopic, int64(round))
		r := &faultRound{trial: tr, partition: rand.Int32N(trialPartitions), brief: round >= len(faults) && rand.IntN(3) == 0}
		r.leader = tr.view.awaitLeader(0, trialTopic, r.partition, -1)
		r.victim, r.witness = tr.nodes[r.leader], (r.leader+1)%clusterNodes
		t.Logf("%s round %d: %s, node %d, partition %d, brief %t", began.Format("15:04:05.000"), round, f.name, r.leader, r.partition, r.brief)
		f.inflict(r)
		tr.awaitRecovery()
		b.expectCommitted("bookmark", trialTopic, int64(round))
	}

	h := history{acked: tr.load.stop()}
	h.log = entriesOf(b.fetch(trialTopic))
	tr.copyReplicas()
	tr.group.awaitOffsets(lastOfEach(h.log))
	h.read, h.copies = tr.group.entries(), tr.copies
	compared, err := h.check()
	mustSucceed(t, err)
	expectCheckerToNotice(t, h)
	if compared == 0 {
		t.Error("the three disks never held the same offset")
	}
	t.Logf("%d rounds: %d records acknowledged, %d read by the group, %d compared on all three disks", *clusterRounds, len(h.acked), len(h.read), compared)
}

// awaitRecovery returns once every replica is in sync, and new records reach all disks and the group.
func (tr *trial) awaitRecovery() {
	tr.t.Helper()
	tr.view.awaitInSync()
	written := tr.awaitWrites()
	tr.copyReplicas()
	tr.group.awaitOffsets(written)
	// What the nodes said at first may have been from before the fault.
	tr.view.awaitInSync()
}

// awaitWrites returns a record of each partition that was acknowledged after the call.
func (tr *trial) awaitWrites() (written map[int32]entry) {
	tr.t.Helper()
	from := tr.load.progress()
	testbed.Eventually(tr.t, func() error {
		if written = lastOfEach(tr.acked()[from:]); len(written) < trialPartitions {
			return fmt.Errorf("the only partitions that take writes are %v", written)
		}
		return nil
	})
	return written
}

func (tr *trial) acked() []entry {
	tr.t.Helper()
	count := tr.load.progress()
	tr.load.mu.Lock()
	defer tr.load.mu.Unlock()
	return tr.load.acked[:count]
}

// lastOfEach returns the last of some entries in each of a trial's partitions.
func lastOfEach(entries []entry) map[int32]entry {
	last := map[int32]entry{}
	for i := len(entries) - 1; i >= 0 && len(last) < trialPartitions; i-- {
		if _, ok := last[entries[i].partition]; !ok {
			last[entries[i].partition] = entries[i]
		}
	}
	return last
}

// copyReplicas adds what each disk holds to the history, once it has the newest acknowledged record.
func (tr *trial) copyReplicas() {
	tr.t.Helper()
	for node := range int32(clusterNodes) {
		for partition := range int32(trialPartitions) {
			dir := filepath.Join(tr.nodes[node].DataDir, fmt.Sprintf("%s-%d", trialTopic, partition))
			tr.nodes[node].Await(func() error {
				batches, err := readCopy(dir, lastOfEach(tr.acked())[partition])
				if err == nil {
					tr.copies = append(tr.copies, replicaCopy{node, partition, batches})
				}
				return err
			})
		}
	}
}

// A readingGroup is a consumer group of two members that keeps all that they are given.
type readingGroup struct {
	t *testing.T

	mu   sync.Mutex
	read []entry
	ends map[int32]int64
	err  error
}

func startReadingGroup(b *broker, topic string) *readingGroup {
	g := &readingGroup{t: b.t, ends: map[int32]int64{}}
	var polling sync.WaitGroup
	for range 2 {
		client := b.client(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics(topic),
			kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
			kgo.SessionTimeout(6*time.Second), kgo.RebalanceTimeout(3*time.Second),
			kgo.HeartbeatInterval(100*time.Millisecond), kgo.AutoCommitInterval(200*time.Millisecond))
		polling.Go(func() {
			for b.t.Context().Err() == nil {
				g.note(client.PollFetches(b.t.Context()))
			}
		})
	}
	b.t.Cleanup(polling.Wait)
	return g
}

func (g *readingGroup) note(fetches kgo.Fetches) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for r := range fetches.RecordsAll() {
		g.read, g.ends[r.Partition] = append(g.read, entryOf(r)), max(g.ends[r.Partition], r.Offset+1)
	}
	fetches.EachError(func(_ string, partition int32, err error) {
		if _, broken := errors.AsType[*kgo.ErrDataLoss](err); broken || errors.Is(err, kerr.OffsetOutOfRange) {
			g.err = fmt.Errorf("the group read partition %d: %w", partition, err)
		}
	})
}

// awaitOffsets returns once the group has come as far as each entry.
func (g *readingGroup) awaitOffsets(goals map[int32]entry) {
	g.t.Helper()
	testbed.Eventually(g.t, func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		mustSucceed(g.t, g.err)
		for partition, e := range goals {
			if g.ends[partition] <= e.offset {
				return fmt.Errorf("the group is at offset %d, and has yet to read %v", g.ends[partition], e)
			}
		}
		return nil
	})
}

func (g *readingGroup) entries() []entry {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.read)
}
