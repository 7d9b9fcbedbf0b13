package itest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// maxUnacknowledged bounds the records that one producer of a load has in flight.
const maxUnacknowledged = 200

// A load is a set of idempotent producers, one for each codec, that outlive a server's restarts.
// A record's key is its producer's name and its number among that producer's records.
type load struct {
	t         *testing.T
	cancel    context.CancelFunc
	producers sync.WaitGroup

	mu    sync.Mutex
	acked []entry
	err   error // the first record that failed
}

// startLoad has each producer send a record every interval, or as fast as it can if that is 0.
func startLoad(b *broker, topic string, partitions int32, interval time.Duration) *load {
	ctx, cancel := context.WithCancel(b.t.Context())
	l := &load{t: b.t, cancel: cancel}
	for _, codec := range codecNames {
		client := b.client(franzGoCodec(codec), kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.MaxBufferedRecords(maxUnacknowledged), kgo.ProducerLinger(0),
			// Otherwise the client hides a sequence that the server lost by starting a new one.
			kgo.StopProducerOnDataLossDetected())
		l.producers.Go(func() {
			pace := rate.NewLimiter(rate.Every(interval), 1)
			for n := 0; pace.Wait(ctx) == nil; n++ {
				key := fmt.Sprintf("%s %d", codec, n)
				r := &kgo.Record{Topic: topic, Partition: rand.Int32N(partitions), Key: []byte(key), Value: []byte(strings.Repeat(key, 1+rand.IntN(50)))}
				client.Produce(b.t.Context(), r, l.note)
			}
			_ = client.Flush(b.t.Context()) // fails only once the test is over
		})
	}
	b.t.Cleanup(l.producers.Wait)
	return l
}

func (l *load) note(r *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.acked = append(l.acked, entryOf(r))
	} else if l.err == nil {
		l.err = fmt.Errorf("producing %q to partition %d: %w", r.Key, r.Partition, err)
	}
}

// progress returns the number of acknowledged records, and fails the test if any was refused.
func (l *load) progress() int {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	mustSucceed(l.t, l.err)
	return len(l.acked)
}

// stop waits for the records in flight, and returns all that were acknowledged.
func (l *load) stop() []entry {
	l.t.Helper()
	l.cancel()
	stopped := make(chan struct{})
	go func() {
		l.producers.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(testbed.Patience):
		l.t.Fatal("the records in flight are still not acknowledged")
	}
	return l.acked[:l.progress()]
}

// audit compares a topic's whole log with the records of a load that were acknowledged or read.
func audit(log, promised []entry) error {
	type stream struct {
		producer  string
		partition int32
	}
	stored := map[string]entry{}
	latest := map[stream]int{}
	next := map[int32]int64{}
	for _, e := range log {
		if e.offset != next[e.partition] {
			return fmt.Errorf("gap: %v follows offset %d", e, next[e.partition]-1)
		}
		next[e.partition]++
		if first, ok := stored[e.key]; ok {
			return fmt.Errorf("duplicated: %v is also %v", e, first)
		}
		stored[e.key] = e

		s, n := stream{partition: e.partition}, 0
		if _, err := fmt.Sscan(e.key, &s.producer, &n); err != nil {
			return fmt.Errorf("foreign: %v", e)
		}
		if n < latest[s] {
			return fmt.Errorf("reordered: %v follows its producer's record %d", e, latest[s])
		}
		latest[s] = n
	}
	for _, e := range promised {
		if got, ok := stored[e.key]; !ok {
			return fmt.Errorf("lost: %v", e)
		} else if got != e {
			return fmt.Errorf("changed: %v is now %v", e, got)
		}
	}
	return nil
}

func TestAuditFindsEachFault(t *testing.T) {
	at := func(offset int64, key string) entry { return entry{offset: offset, message: message{key: key}} }
	promised := []entry{at(0, "a 0"), at(1, "a 1")}
	mustSucceed(t, audit(append(promised, at(2, "b 0")), promised))
	for fault, log := range map[string][]entry{
		"lost":       {at(0, "a 0")},
		"duplicated": {at(0, "a 0"), at(1, "a 1"), at(2, "a 1")},
		"reordered":  {at(0, "a 1"), at(1, "a 0")},
		"changed":    {at(0, "a 0"), at(1, "b 0"), at(2, "a 1")},
		"gap":        {at(0, "a 0"), at(1, "a 1"), at(3, "a 2")},
		"foreign":    {at(0, "a 0"), at(1, "a 1"), at(2, "noise")},
	} {
		if err := audit(log, promised); err == nil || !strings.HasPrefix(err.Error(), fault) {
			t.Errorf("a log with a record %s: got %v", fault, err)
		}
	}
}
