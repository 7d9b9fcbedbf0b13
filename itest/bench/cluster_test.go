package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const (
	// Kafka takes a connection's requests one at a time, so each partition is given several.
	connectionsPerPartition = 4
	// Three copies of this fit in what warmPages has touched.
	replicatedBytes = 400_000_000
	// A JVM compiles what is called often, and a round has too few requests for that.
	warmUpRequests = 120_000
	// A history is so many full segments, or ten times as many, and half of an open one.
	historySegments     = 4
	historySegmentBytes = 16 * mebibyte
)

// uploadsRunning is tierlog's defaults at Kafka's durability.
const uploadsRunning = `
remote: {delete_after: 1s}
retention: {check_interval: 1s}
topic_defaults: {durability: page-cache}`

// BenchmarkCluster compares three nodes with three of Kafka's, each on its default session
// timeout. Topics have three replicas and min.insync.replicas 2, and acks=all waits for no fsync.
// The rows are not benchmarks of their own, because a node that one restarts must outlive it.
func BenchmarkCluster(b *testing.B) {
	kafka, idle, uploading := startKafkaTrio(b), startTierlogTrio(b, uploadsIdle), startTierlogTrio(b, uploadsRunning)

	const produce = "replicated produce, 3 nodes, batched 1 KiB records, `acks=all`"
	name := scratchFile(b)
	throughput := func(t *trio) func() float64 {
		return func() float64 {
			warmPages(b, name)
			return t.throughput(batched, replicatedBytes/len(batched.batch))
		}
	}
	for _, t := range []*trio{idle, kafka} {
		t.throughput(trickle, warmUpRequests)
		throughput(t)()
	}
	rates := inTurn(throughput(idle), throughput(kafka), throughput(uploading))
	report(b, row{produce, "MB/s", rates[0], kafkaName, rates[1], atLeast(1)})
	report(b, row{produce + ", uploads running", "MB/s", rates[2], kafkaName, rates[1], target{}})

	const resume = "writes resume after a leader's `kill -9`"
	pauses := inTurn(uploading.failover, kafka.failover)
	report(b, row{resume + " (Kafka's is not its active controller)", "s", pauses[0], kafkaName, pauses[1], atMost(1)})
	report(b, row{workload: resume + ", slowest round", unit: "s", ours: samples{pauses[0].quantile(1)}, target: atMost(6)})

	// The figures do not vary, so there is one round.
	const copied = "copied to a replacement node, %d.5 segments of 16 MiB"
	const short, long = historySegments, 10 * historySegments
	ours, theirs := uploading.replace(), kafka.replace()
	report(b, row{fmt.Sprintf(copied, short), "MiB", ours[0], kafkaName, theirs[0], target{}})
	report(b, row{fmt.Sprintf(copied, long), "MiB", ours[1], kafkaName, theirs[1], target{}})
	report(b, row{fmt.Sprintf(copied, long), "MiB", ours[1], fmt.Sprintf("%d.5 segments", short), ours[0], atMost(1)})
}

// throughput returns the MB/s at which a partition on each node takes a load, counted once.
func (t *trio) throughput(l load, requests int) float64 {
	topic := t.create(replicas)
	defer t.remove(topic)
	count := requests / (replicas * connectionsPerPartition)
	var sends []func() error
	for p := range int32(replicas) {
		request := l.request(topic, p, -1)
		for range connectionsPerPartition {
			c := t.leader(p).dial(topic)
			defer c.Close()
			sends = append(sends, func() error { return c.produce(request, count, 5) })
		}
	}
	took := seconds(func() {
		var g errgroup.Group
		for _, send := range sends {
			g.Go(send)
		}
		must(t.b, g.Wait())
	})
	// A side that had dropped a follower would have done less work.
	for node := range int32(replicas) {
		if got, want := t.segmentBytes(node, topic), int64(count*connectionsPerPartition*len(l.batch)); got != want {
			t.b.Fatalf("node %d holds %d of the %d bytes that were acknowledged", node, got, want)
		}
	}
	return float64(count*len(sends)*len(l.batch)) / megabyte / took
}

// failover returns the seconds from the kill of a leader until its partition has acknowledged a record.
func (t *trio) failover() float64 {
	topic := t.create(replicas)
	defer t.remove(topic)
	victim := t.victim()
	write := func() {
		ctx, cancel := context.WithTimeout(t.b.Context(), testbed.Patience)
		defer cancel()
		must(t.b, t.client.ProduceSync(ctx, &kgo.Record{Topic: topic, Partition: victim, Value: []byte("probe")}).FirstErr())
	}
	write()
	time.Sleep(rand.N(2 * time.Second)) // picks a moment between two of Kafka's heartbeats
	took := seconds(func() {
		t.machines[victim].Kill()
		write()
	})
	t.machines[victim].Start()
	t.awaitInSync(topic)
	return took
}

// replace gives a node an empty disk. It returns the MiB that the node has of a short and
// of a long history by the time it is in sync. Local retention is too long to have removed any.
func (t *trio) replace() (copied [2]samples) {
	const batchesPerSegment = historySegmentBytes / (256 << 10)
	var topics [2]string
	for i, segments := range []int{historySegments, 10 * historySegments} {
		size := fmt.Sprint(batchesPerSegment * len(batched.batch))
		topics[i] = t.create(1, kmsg.CreateTopicsRequestTopicConfig{Name: "segment.bytes", Value: &size})
		t.leader(0).together(topics[i], 1, func(_ int, c *client) error {
			return c.produce(batched.request(topics[i], 0, -1), segments*batchesPerSegment+batchesPerSegment/2, 5)
		})
		t.tiered(topics[i])
	}
	syscall.Sync()
	node := t.victim()
	t.machines[node].Kill()
	t.machines[node].Wipe()
	// Until the others have dropped it, the node would pass for in sync.
	for _, topic := range topics {
		t.awaitReplicas((node+1)%replicas, topic, replicas-1)
	}
	t.machines[node].Start()
	for i, topic := range topics {
		t.awaitInSync(topic)
		copied[i] = samples{float64(t.segmentBytes(node, topic)) / mebibyte}
	}
	return copied
}
