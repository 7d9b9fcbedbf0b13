package kafka

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
)

func TestFetchAtEveryVersion(t *testing.T) {
	n := startNode(t)
	topic, c := n.createTopic("t", settings.Overrides{"partitions": "4"}), n.dial()
	large := strings.Repeat("x", spliceBytes)
	c.append("t", 0, batchOf(t, large))
	c.append("t", 1, batchOf(t, "a"), batchOf(t, "b"))
	api := n.server.apis[kmsg.Fetch]
	for version := api.min; version <= api.max; version++ {
		request := at(version, fetchOf("t", 0, 1, 0, 5, 0))
		request.Topics[0].TopicID, request.Rack, request.IsolationLevel = topic.ID, "rack", int8(version%2)
		request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "gone", Partitions: []int32{1, 2}}}
		request.ClusterID = new("tagged")
		got := fetched(c.do(request))
		equal(t, "spliced values", valuesIn(t, got[0].RecordBatches), []string{large})
		equal(t, "copied values", valuesIn(t, got[1].RecordBatches), []string{"b"})
		equal(t, "high watermark", got[1].HighWatermark, 2)
		equal(t, "last stable offset", got[1].LastStableOffset, 2)
		for i, want := range []*kerr.Error{nil, kerr.OffsetOutOfRange, kerr.UnknownTopicOrPartition} {
			p := got[2+i]
			expectCode(t, p.ErrorCode, want)
			if p.RecordBatches == nil || len(p.RecordBatches) > 0 {
				t.Fatalf("v%d, partition %d: want an empty record set that is not null, got %#v", version, p.Partition, p.RecordBatches)
			}
		}
	}
	expectCode(t, fetched(c.do(at(13, fetchOf("t", 0))))[0].ErrorCode, kerr.UnknownTopicID)
}

func TestFetchOpensNoSession(t *testing.T) {
	n := startNode(t)
	n.createTopic("t", nil)
	c, request := n.dial(), fetchOf("t", 0)
	request.SessionEpoch = 0
	equal(t, "session id", c.do(request).(*kmsg.FetchResponse).SessionID, 0)
	request.SessionID, request.SessionEpoch = 5, 1
	expectCode(t, c.do(request).(*kmsg.FetchResponse).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestLongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, piped)
		n.createTopic("t", nil)
		reader, writer := n.dial(), n.dial()
		poll := func(request *kmsg.FetchRequest, meanwhile ...string) ([]string, time.Duration) {
			began := time.Now()
			reader.send(waiting(10*time.Second, request))
			for _, value := range meanwhile {
				time.Sleep(time.Second)
				writer.append("t", 0, batchOf(t, value))
			}
			return valuesIn(t, fetched(reader.receive(request))[0].RecordBatches), time.Since(began)
		}
		expect := func(what string, wantValues int, wantWait time.Duration) func([]string, time.Duration) {
			return func(values []string, waited time.Duration) {
				equal(t, what+": values", len(values), wantValues)
				equal(t, what+": wait", waited, wantWait)
			}
		}
		atLeast := func(bytes int32, request *kmsg.FetchRequest) *kmsg.FetchRequest {
			request.MinBytes = bytes
			return request
		}
		expect("idle", 0, 10*time.Second)(poll(fetchOf("t", 0)))
		expect("out of range", 0, 0)(poll(fetchOf("t", 9)))
		expect("one unknown partition", 0, 0)(poll(fetchOf("t", 0, 0)))
		expect("no minimum", 0, 0)(poll(atLeast(0, fetchOf("t", 0))))
		expect("woken", 1, time.Second)(poll(fetchOf("t", 0), "a"))
		expect("minimum reached", 3, 3*time.Second)(poll(atLeast(200, fetchOf("t", 1)), "b", "c", "d"))
		expect("minimum missed", 4, 10*time.Second)(poll(atLeast(1000, fetchOf("t", 0))))

		full := atLeast(100, fetchOf("t", 0))
		full.Topics[0].Partitions[0].PartitionMaxBytes = 100
		expect("partition limit reached", 1, 0)(poll(full))
	})
}

func TestOversizeFirstBatchInBothTiers(t *testing.T) {
	n := startNode(t)
	o := evicting()
	o["partitions"] = "2"
	cold, c := n.createTopic("cold", o), n.dial()
	n.createTopic("hot", settings.Overrides{"partitions": "2"})
	big := strings.Repeat("x", 5000)
	for partition := range int32(2) {
		c.append("hot", partition, batchOf(t, big), batchOf(t, "next"))
		c.append("cold", partition, batchOf(t, big), batchOf(t, "next"))
		n.awaitEviction(cold, partition, 1)
	}
	for _, topic := range []string{"hot", "cold"} {
		for _, limits := range [][2]int32{{10, 1 << 20}, {1 << 20, 10}, {0, 0}} {
			request := waiting(time.Minute, fetchOf(topic, 0, 0))
			request.MaxBytes = limits[0]
			for i := range request.Topics[0].Partitions {
				request.Topics[0].Partitions[i].PartitionMaxBytes = limits[1]
			}
			got := fetched(n.dial().do(request))
			equal(t, fmt.Sprint(topic, limits), valuesIn(t, slices.Concat(got[0].RecordBatches, got[1].RecordBatches)), []string{big})
		}
	}
}

// A client that always asks in the same order, for less than the first
// partition alone could give it, still gets every partition in turn.
func TestFetchIsFairAcrossPartitions(t *testing.T) {
	const partitions = maxPinnedSpans + 4
	n := startNode(t)
	n.createTopic("t", settings.Overrides{"partitions": fmt.Sprint(partitions), "durability": "page-cache"})
	c := n.dial()
	for partition := range int32(partitions) {
		c.append("t", partition, batchOf(t, strings.Repeat("x", spliceBytes)))
	}
	for maxBytes, wantEach := range map[int32]int{spliceBytes * 9 / 2: 4, 50 << 20: maxPinnedSpans} {
		c, request, served := n.dial(), fetchOf("t", make([]int64, partitions)...), map[int32]bool{}
		request.MaxBytes = maxBytes
		for range (partitions + wantEach - 1) / wantEach {
			got := slices.DeleteFunc(fetched(c.do(request)), func(p kmsg.FetchResponseTopicPartition) bool { return len(p.RecordBatches) == 0 })
			equal(t, "partitions in a response", len(got), wantEach)
			for _, p := range got {
				served[p.Partition] = true
			}
		}
		equal(t, "partitions served", len(served), partitions)
	}
}

func TestColdPartitionsDoNotDelayAHotOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cold, getTime, maxWait = 50, 2 * time.Second, 500 * time.Millisecond
		var slow atomic.Bool
		var gets atomic.Int32
		n := startNode(t, piped, func(n *node) {
			n.faults = func(r membucket.Request) (f membucket.Fault) {
				if slow.Load() && r.Op == membucket.Get && strings.HasSuffix(r.Key, ".zst") {
					gets.Add(1)
					f.Delay = getTime
				}
				return f
			}
		})
		o := evicting()
		o["partitions"], o["durability"] = fmt.Sprint(cold), "page-cache"
		topic, reader, writer := n.createTopic("cold", o), n.dial(), n.dial()
		n.createTopic("hot", nil)
		for partition := range int32(cold) {
			writer.append("cold", partition, batchOf(t, "old"), batchOf(t, "new"))
		}
		for partition := range int32(cold) {
			n.awaitEviction(topic, partition, 1)
		}
		slow.Store(true)

		offsets, began := make([]int64, cold), time.Now()
		for hot := int64(0); slices.Contains(offsets, 0); hot++ {
			// Far less than the cold partitions would take one after another.
			if time.Since(began) > 10*getTime {
				t.Fatalf("cold partitions are still at %v", offsets)
			}
			request := waiting(maxWait, fetchOf("cold", offsets...))
			request.Topics = append(request.Topics, fetchOf("hot", hot).Topics...)
			time.Sleep(100 * time.Millisecond)
			writer.append("hot", 0, batchOf(t, "fresh"))
			asked := time.Now()
			response := reader.do(request).(*kmsg.FetchResponse)
			equal(t, "wait for the hot partition", time.Since(asked), 0)
			equal(t, "hot values", valuesIn(t, response.Topics[1].Partitions[0].RecordBatches), []string{"fresh"})
			for i, p := range response.Topics[0].Partitions {
				expectCode(t, p.ErrorCode, nil)
				offsets[i] += int64(len(valuesIn(t, p.RecordBatches)))
			}
		}
		if gets.Load() > 2*cold {
			t.Fatalf("%d GETs for %d segments: slow reads were started again", gets.Load(), cold)
		}
	})
}

// Java's consumer throws at REQUEST_TIMED_OUT in a Fetch, and retries KAFKA_STORAGE_ERROR.
func TestATimeoutOfTheBucketIsAStorageError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var away atomic.Bool
		n := startNode(t, piped, func(n *node) {
			n.faults = func(r membucket.Request) (f membucket.Fault) {
				if away.Load() && r.Op == membucket.Get {
					f.Err = fmt.Errorf("dial: %w", context.DeadlineExceeded)
				}
				return f
			}
		})
		topic, c := n.createTopic("t", evicting()), n.dial()
		c.append("t", 0, batchOf(t, "old"), batchOf(t, "new"))
		n.awaitEviction(topic, 0, 1)
		away.Store(true)
		defer away.Store(false)
		expectCode(t, fetched(c.do(waiting(time.Minute, fetchOf("t", 0))))[0].ErrorCode, kerr.KafkaStorageError)
	})
}

func TestLeaderEpochs(t *testing.T) {
	n := startNode(t)
	topic := n.createTopic("t", nil)
	n.dial().append("t", 0, batchOf(t, "a", "b"))
	old := topic.Assignment(0).Epoch
	n.restore()
	c := n.dial()
	current := partitionsOf(c, "t")[0].LeaderEpoch
	c.append("t", 0, batchOf(t, "c", "d"))

	fetch := func(offset int64, leader, last int32) *kmsg.FetchResponse {
		request := at(16, waiting(time.Minute, fetchOf("t", offset)))
		request.Topics[0].TopicID = topic.ID // which the restore has kept
		request.Topics[0].Partitions[0].CurrentLeaderEpoch, request.Topics[0].Partitions[0].LastFetchedEpoch = leader, last
		return c.do(request).(*kmsg.FetchResponse)
	}
	equal(t, "values", valuesIn(t, fetched(fetch(2, current, old))[0].RecordBatches), []string{"c", "d"})
	expectCode(t, fetched(fetch(2, current+1, old))[0].ErrorCode, kerr.UnknownLeaderEpoch)
	expectCode(t, fetched(fetch(2, current, current+1))[0].ErrorCode, kerr.OffsetOutOfRange)

	stale := fetch(2, old, old)
	expectCode(t, fetched(stale)[0].ErrorCode, kerr.FencedLeaderEpoch)
	equal(t, "leader's epoch", fetched(stale)[0].CurrentLeader.LeaderEpoch, current)
	equal(t, "leader's address", fmt.Sprint(stale.Brokers[0].Host, ":", stale.Brokers[0].Port), n.addr())

	for _, lost := range []int64{3, 9} { // the reader saw records of the old epoch that did not survive
		got := fetched(fetch(lost, current, old))[0]
		expectCode(t, got.ErrorCode, nil)
		equal(t, "records", len(got.RecordBatches), 0)
		equal(t, "divergence", got.DivergingEpoch, kmsg.FetchResponseTopicPartitionDivergingEpoch{Epoch: old, EndOffset: 2})
	}

	for epoch, want := range map[int32][2]int64{old: {int64(old), 2}, current: {int64(current), 4}, current + 1: {-1, -1}} {
		got := epochEnd(c.do(epochEndOf("t", current, epoch)))
		equal(t, "end of epoch", [2]int64{int64(got.LeaderEpoch), got.EndOffset}, want)
	}
	equal(t, "epoch of the earliest offset", listed(c.do(listOffsetsOf("t", earliestOffset))).LeaderEpoch, old)
	equal(t, "epoch of the latest offset", listed(c.do(listOffsetsOf("t", latestOffset))).LeaderEpoch, current)
}

func TestListOffsetsAcrossTiers(t *testing.T) {
	const batches, perBatch, trimmed = 8, 5, 7
	n := startNode(t)
	topic, c := n.createTopic("t", evicting()), n.dial()
	equal(t, "latest tiered offset of an empty log", listed(c.do(listOffsetsOf("t", latestTieredOffset))).Offset, noOffset)
	times := rand.New(rand.NewPCG(1, 2)).Perm(batches * perBatch)
	for chunk := range slices.Chunk(times, perBatch) {
		var records []record.Record
		for _, ts := range chunk {
			records = append(records, record.Record{Timestamp: int64(ts)})
		}
		batch, err := record.Build(record.None, records)
		check(t, err)
		c.append("t", 0, batch)
	}
	const tiered = (batches - 1) * perBatch
	n.awaitEviction(topic, 0, tiered)
	equal(t, "log start", trimTo(c, "t", trimmed).LowWatermark, trimmed)

	want := map[int64]int{
		earliestOffset: trimmed, latestOffset: len(times), earliestLocalOffset: tiered,
		latestTieredOffset: tiered - 1, earliestPending: tiered,
		greatestTimestamp: slices.Index(times, slices.Max(times[trimmed:])),
	}
	for ts := range len(times) + 1 {
		if want[int64(ts)] = slices.IndexFunc(times[trimmed:], func(t int) bool { return t >= ts }); want[int64(ts)] >= 0 {
			want[int64(ts)] += trimmed
		}
	}
	for ts, offset := range want {
		got := listed(c.do(listOffsetsOf("t", ts)))
		expectCode(t, got.ErrorCode, nil)
		equal(t, fmt.Sprint("offset for ", ts), got.Offset, int64(offset))
	}
	expectCode(t, listed(c.do(at(6, listOffsetsOf("t", greatestTimestamp)))).ErrorCode, kerr.UnsupportedVersion)
	expectCode(t, listed(c.do(listOffsetsOf("t", -99))).ErrorCode, kerr.UnsupportedVersion)
	expectCode(t, fetched(c.do(fetchOf("t", trimmed-1)))[0].ErrorCode, kerr.OffsetOutOfRange)
}

func TestListOffsetsTimesOut(t *testing.T) {
	for version, want := range map[int16]time.Duration{9: defaultTimeout, 10: 7 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var away atomic.Bool
			n := startNode(t, piped, func(n *node) {
				n.faults = func(r membucket.Request) (f membucket.Fault) {
					if away.Load() && r.Op == membucket.Get && strings.HasSuffix(r.Key, ".zst") {
						f.Delay = time.Hour
					}
					return f
				}
			})
			topic, c := n.createTopic("t", evicting()), n.dial()
			c.append("t", 0, batchOf(t, "old"), batchOf(t, "new"))
			n.awaitEviction(topic, 0, 1)
			away.Store(true)
			request, began := at(version, listOffsetsOf("t", 1)), time.Now()
			request.TimeoutMillis = 7000
			expectCode(t, listed(c.do(request)).ErrorCode, kerr.RequestTimedOut)
			equal(t, fmt.Sprint("wait at version ", version), time.Since(began), want)
		})
	}
}

func BenchmarkFetch(b *testing.B) {
	for _, size := range []int32{1 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			n := startNode(b)
			n.createTopic("t", settings.Overrides{"durability": "page-cache"})
			c, request := n.dial(), fetchOf("t", 0)
			for range 2048 {
				c.append("t", 0, batchOf(b, strings.Repeat("x", 950)))
			}
			request.MaxBytes = size
			send := roundTrip(c, request)
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				send()
			}
		})
	}
}
