package itest

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

var (
	killRounds = flag.Int("kill-rounds", 10, "rounds of kill -9 under load")
	wipeRounds = flag.Int("wipe-rounds", 5, "rounds of kill -9 under load that also wipe the disk")
)

// churn keeps every kind of background work going, so that a kill can land in any of them.
const churn = `
remote: {max_lag: 200ms, linger: 10ms, lease: 1s, delete_after: 2s}
retention: {check_interval: 100ms}
topic_defaults: {segment.bytes: 256KiB, local.retention.bytes: 256KiB}`

func TestKillUnderLoad(t *testing.T) {
	t.Parallel()
	t.Run("disk kept", func(t *testing.T) {
		t.Parallel()
		killUnderLoad(t, "disk", *killRounds, func(*testbed.Node) {})
	})
	t.Run("disk wiped", func(t *testing.T) {
		t.Parallel()
		killUnderLoad(t, "bucket", *wipeRounds, (*testbed.Node).Wipe)
	})
}

func killUnderLoad(t *testing.T, durability string, rounds int, afterKill func(*testbed.Node)) {
	const topic, partitions = "events", 3
	bucket, drivers := testbed.NewBucket(t), testbed.Drivers()
	node := testbed.StartNode(t, churn, bucket.Config(drivers[0]))
	// A kill can close a connection before its first answer, which franz-go would take for a lack of TLS or SASL.
	b := dialBroker(t, node.Kafka, kgo.AlwaysRetryEOF())
	b.createTopic(topic, partitions, "durability="+durability)
	node.Flush()
	follower := follow(b, topic)
	load := startLoad(b, topic, partitions, 0)

	for round := range rounds {
		target := load.progress() + 1 + rand.IntN(10_000)
		node.Await(func() error {
			if acked := load.progress(); acked < target {
				return fmt.Errorf("round %d: %d of %d records are acknowledged", round, acked, target)
			}
			return nil
		})
		node.Kill()
		afterKill(node)
		if round%4 == 3 {
			node.Launch()
			time.Sleep(rand.N(100 * time.Millisecond)) // picks a moment of the recovery
			node.Kill()
		}
		node.Configure(bucket.Config(drivers[round%len(drivers)]))
		node.Start()
	}

	acked := load.stop()
	log := entriesOf(b.fetch(topic))
	mustSucceed(t, audit(log, acked))
	expectEntries(t, follower.await(len(log)), log)

	node.Stop()
	node.Wipe()
	node.Start()
	b.expectLog(topic, log)
	t.Logf("%d rounds, %d acknowledged records", rounds, len(acked))
}

// A follower is a consumer that stays at the end of a topic through the server's restarts.
type follower struct {
	t *testing.T

	mu      sync.Mutex
	entries []entry
	err     error
}

func follow(b *broker, topic string) *follower {
	f := &follower{t: b.t}
	client := b.client(kgo.ConsumeTopics(topic), kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
	var polling sync.WaitGroup
	polling.Go(func() {
		for b.t.Context().Err() == nil {
			fetches := client.PollFetches(b.t.Context())
			f.mu.Lock()
			f.entries = append(f.entries, entriesOf(fetches.Records())...)
			fetches.EachError(func(_ string, partition int32, err error) {
				if _, broken := errors.AsType[*kgo.ErrDataLoss](err); broken || errors.Is(err, kerr.OffsetOutOfRange) {
					f.err = fmt.Errorf("following partition %d: %w", partition, err)
				}
			})
			f.mu.Unlock()
		}
	})
	b.t.Cleanup(polling.Wait)
	return f
}

// await returns what the follower has read, once that is at least count records.
func (f *follower) await(count int) (entries []entry) {
	f.t.Helper()
	testbed.Eventually(f.t, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		mustSucceed(f.t, f.err)
		if entries = f.entries; len(entries) < count {
			return fmt.Errorf("the follower has read %d of %d records", len(entries), count)
		}
		return nil
	})
	return entries
}
