package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
)

func TestProduceAtEveryVersion(t *testing.T) {
	n := startNode(t)
	topic, c := n.createTopic("t", nil), n.dial()
	for version := range n.server.apis[produceKey].max + 1 {
		request := at(version, produceOf("t", 0, batchOf(t, "a", "b")))
		request.Topics[0].TopicID = topic.ID
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 7})
		request.Topics[0].UnknownTags.Set(9, []byte("skipped"))
		results := c.do(request).(*kmsg.ProduceResponse).Topics[0].Partitions
		expectCode(t, results[0].ErrorCode, nil)
		equal(t, "base offset", results[0].BaseOffset, 2*int64(version))
		equal(t, "append time", results[0].LogAppendTime, -1)
		expectCode(t, results[1].ErrorCode, kerr.UnknownTopicOrPartition)
	}
}

func TestRefusedBatchesWriteNothing(t *testing.T) {
	n := startNode(t)
	topic, c := n.createTopic("t", settings.Overrides{"max.message.bytes": "1000", "message.timestamp.after.max.ms": "1h"}), n.dial()
	n.createTopic("keyed", settings.Overrides{"cleanup.policy": "compact"})
	_, err := n.engine.EnsureTopic(engine.OffsetsTopic)
	check(t, err)
	good := batchOf(t, "a")
	flipped := slices.Clone(good)
	flipped[len(flipped)-2] ^= 1
	zstd, err := record.Build(record.Zstd, []record.Record{{Value: make([]byte, 500)}})
	check(t, err)
	change := func(edit func(*kmsg.RecordBatch)) *kmsg.ProduceRequest {
		return produceOf("t", 0, edited(t, good, edit))
	}
	badAcks, transactional := produceOf("t", 0, good), produceOf("t", 0, good)
	badAcks.Acks, transactional.TransactionID = 2, new("txn")

	for name, test := range map[string]struct {
		request *kmsg.ProduceRequest
		want    *kerr.Error
	}{
		"flipped bit":      {produceOf("t", 0, flipped), kerr.CorruptMessage},
		"no batch":         {produceOf("t", 0, nil), kerr.InvalidRecord},
		"two batches":      {produceOf("t", 0, slices.Concat(good, good)), kerr.InvalidRecord},
		"too large":        {produceOf("t", 0, batchOf(t, strings.Repeat("x", 1000))), kerr.MessageTooLarge},
		"wrong count":      {change(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 2, 1 }), kerr.InvalidRecord},
		"control batch":    {change(func(b *kmsg.RecordBatch) { b.Attributes |= 0x20 }), kerr.InvalidRecord},
		"old format":       {change(func(b *kmsg.RecordBatch) { b.Magic = 1 }), kerr.InvalidRecord},
		"far future":       {change(func(b *kmsg.RecordBatch) { b.FirstTimestamp += 1e10 }), kerr.InvalidTimestamp},
		"zstd too early":   {at(6, produceOf("t", 0, zstd)), kerr.UnsupportedCompressionType},
		"no key":           {produceOf("keyed", 0, good), kerr.InvalidRecord},
		"unknown topic":    {produceOf("../x", 0, good), kerr.UnknownTopicOrPartition},
		"unknown topic id": {at(13, produceOf("t", 0, good)), kerr.UnknownTopicID},
		"internal topic":   {produceOf(engine.OffsetsTopic, 0, good), kerr.InvalidTopicException},
		"acks=2":           {badAcks, kerr.InvalidRequiredAcks},
		"transactional":    {transactional, kerr.TransactionalIDAuthorizationFailed},
	} {
		if got := produced(c.do(test.request)); got.ErrorCode != test.want.Code || got.BaseOffset != noOffset {
			t.Errorf("%s: got %v at offset %d, want %v", name, kerr.ErrorForCode(got.ErrorCode), got.BaseOffset, test.want)
		}
	}

	// The first partition of a request that is cut short is not written either.
	request := produceOf("t", 0, good)
	request.Topics = append(request.Topics, request.Topics[0])
	frame := c.frame(request)
	frame = frame[:len(frame)-10]
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-sizeBytes))
	c.write(frame)
	c.expectClosed()
	equal(t, "log end", topic.Partitions[0].Status().End, 0)
}

func TestAcksNoneIsSilentUntilItFails(t *testing.T) {
	n := startNode(t)
	n.createTopic("t", nil)
	c := n.dial()
	request := produceOf("t", 0, batchOf(t, "a"))
	request.Acks = acksNone
	c.send(request)
	c.received++
	equal(t, "log end", listed(c.do(listOffsetsOf("t", latestOffset))).Offset, 1)

	request.Topics[0].Topic = "missing"
	c.send(request)
	c.expectClosed()
}

func TestAcksAllIsAnsweredAfterTheSync(t *testing.T) {
	var syncs atomic.Int32
	n := startNode(t, func(n *node) { n.engineO.Observer.Sync = func(time.Duration) { syncs.Add(1) } })
	n.createTopic("t", settings.Overrides{"flush.ms": "1h"})
	c := n.dial()
	for i := range 10 {
		before := syncs.Load()
		c.append("t", 0, batchOf(t, "a"))
		if syncs.Load() == before {
			t.Fatalf("append %d was acknowledged without an fsync", i)
		}
	}
}

func TestIdempotenceSurvivesEvictionAndRestore(t *testing.T) {
	n := startNode(t)
	topic, c := n.createTopic("t", evicting()), n.dial()
	newID := func() int64 {
		return c.do(at(5, kmsg.NewPtrInitProducerIDRequest())).(*kmsg.InitProducerIDResponse).ProducerID
	}
	id := newID()
	half := &kmsg.InitProducerIDRequest{Version: 5, ProducerID: id, ProducerEpoch: -1}
	expectCode(t, c.do(half).(*kmsg.InitProducerIDResponse).ErrorCode, kerr.InvalidRequest)
	send := func(epoch int16, sequence int32) kmsg.ProduceResponseTopicPartition {
		return produced(c.do(produceOf("t", 0, edited(t, batchOf(t, "a"), func(b *kmsg.RecordBatch) {
			b.ProducerID, b.ProducerEpoch, b.FirstSequence = id, epoch, sequence
		}))))
	}
	for sequence := range int32(3) {
		equal(t, "offset", send(1, sequence).BaseOffset, int64(sequence))
	}
	n.awaitEviction(topic, 0, 2)
	for _, again := range []func(){func() {}, n.restart, n.restore} {
		again()
		c = n.dial()
		equal(t, "offset of a retry", send(1, 1).BaseOffset, 1)
		expectCode(t, send(1, 5).ErrorCode, kerr.OutOfOrderSequenceNumber)
		expectCode(t, send(0, 3).ErrorCode, kerr.InvalidProducerEpoch)
		if other := newID(); other < 0 || other == id {
			t.Fatalf("producer id %d follows %d", other, id)
		}
	}
}

func TestWaitingAckDoesNotHoldUpLaterAppends(t *testing.T) {
	var hold atomic.Bool
	release := make(chan struct{})
	n := startNode(t, func(n *node) {
		n.faults = func(r membucket.Request) membucket.Fault {
			if hold.Load() && r.Op == membucket.Put && strings.HasPrefix(r.Key, "tail/") {
				<-release
			}
			return membucket.Fault{}
		}
	})
	n.createTopic("slow", settings.Overrides{"durability": "bucket"})
	fast, c := n.createTopic("fast", settings.Overrides{"durability": "page-cache"}), n.dial()
	c.append("slow", 0, batchOf(t, "warm"))
	hold.Store(true)

	first, slow, later := produceOf("fast", 0, batchOf(t, "a")), produceOf("slow", 0, batchOf(t, "b")), produceOf("fast", 0, batchOf(t, "c"))
	c.send(first, slow, metadataOf(12), later)
	equal(t, "offset before the wait", produced(c.receive(first)).BaseOffset, 0)
	c.send(later)
	eventually(t, "the later appends", func() bool { return fast.Partitions[0].Status().End == 3 })
	equal(t, "what readers see", listed(n.dial().do(listOffsetsOf("slow", latestOffset))).Offset, 1)

	close(release)
	equal(t, "offset of the one that waited", produced(c.receive(slow)).BaseOffset, 1)
	c.receive(metadataOf(12))
	equal(t, "offset", produced(c.receive(later)).BaseOffset, 1)
	equal(t, "offset", produced(c.receive(later)).BaseOffset, 2)
}

func TestAckTimesOutWhileTheBucketIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var away atomic.Bool
		n := startNode(t, piped, func(n *node) {
			n.faults = func(membucket.Request) (f membucket.Fault) {
				if away.Load() {
					f.Err = errors.New("no route")
				}
				return f
			}
		})
		n.createTopic("t", settings.Overrides{"durability": "bucket"})
		c := n.dial()
		c.append("t", 0, batchOf(t, "a"))
		away.Store(true)
		defer away.Store(false)
		request, began := produceOf("t", 0, batchOf(t, "b")), time.Now()
		request.TimeoutMillis = 7000
		got := produced(c.do(request))
		expectCode(t, got.ErrorCode, kerr.RequestTimedOut)
		equal(t, "offset", got.BaseOffset, noOffset)
		equal(t, "wait", time.Since(began), 7*time.Second)
	})
}

// A partition with bucket durability takes no append before it has claimed its manifest.
func TestARequestThatWaitsForTheBucketGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var away atomic.Bool
		n := startNode(t, piped, func(n *node) {
			n.serverO.MaxInFlightBytes = 1 << 20
			n.faults = func(membucket.Request) (f membucket.Fault) {
				if away.Load() {
					f.Delay = time.Hour
				}
				return f
			}
		})
		n.createTopic("disk", nil)
		away.Store(true)
		defer away.Store(false)
		n.createTopic("bucket", settings.Overrides{"durability": "bucket", "partitions": "3"})
		large := batchOf(t, strings.Repeat("x", 300_000))
		request := produceOf("bucket", 0, large)
		for _, partition := range []int32{1, 2} {
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, produceOf("bucket", partition, large).Topics[0].Partitions...)
		}

		for _, test := range []struct{ alone, wait time.Duration }{
			{0, contendedSilence},
			{5*time.Second + progressInterval/2, progressInterval / 2},
		} {
			c := n.dial()
			c.send(request)
			synctest.Wait()
			time.Sleep(test.alone)
			began := time.Now()
			n.dial().append("disk", 0, large)
			equal(t, "wait of another topic's append", time.Since(began), test.wait)
			for _, p := range c.receive(request).(*kmsg.ProduceResponse).Topics[0].Partitions {
				expectCode(t, p.ErrorCode, kerr.KafkaStorageError)
			}
		}
		expectUnused(t, n.server.budget)
	})
}

func TestARequestThatWaitsForARestoreGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var away atomic.Bool
		n := startNode(t, piped, func(n *node) { n.serverO.MaxInFlightBytes = 1 << 20 })
		id := n.createTopic("old", nil).ID.String()
		n.warm("old")
		n.faults = func(r membucket.Request) (f membucket.Fault) {
			if away.Load() && strings.Contains(r.Key, id) {
				f.Delay = time.Hour
			}
			return f
		}
		away.Store(true)
		defer away.Store(false)
		n.restore()
		n.createTopic("new", nil)

		large := batchOf(t, strings.Repeat("x", 600_000))
		c, request := n.dial(), produceOf("old", 0, large)
		c.send(request)
		synctest.Wait()
		began := time.Now()
		n.dial().append("new", 0, large)
		equal(t, "wait of another topic's append", time.Since(began), contendedSilence)
		expectCode(t, c.receive(request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode, kerr.KafkaStorageError)
	})
}

func TestPipelinedRequestsOfEverySize(t *testing.T) {
	n := startNode(t, func(n *node) { n.serverO.MaxInFlightBytes = 100 << 10 })
	n.createTopic("t", nil)
	c := n.dial()
	var requests []kmsg.Request
	var want []string
	sizes := []int{1, 300_000, 5, 40_000, 40_000, 900_000, 70_000}
	for size := readBufferBytes - 120; size < readBufferBytes-80; size++ {
		sizes = append(sizes, size)
	}
	for i, size := range sizes {
		want = append(want, strings.Repeat(fmt.Sprint(i%10), size))
		requests = append(requests, produceOf("t", 0, batchOf(t, want[i])))
	}
	c.send(requests...)
	for i, request := range requests {
		equal(t, "offset", produced(c.receive(request)).BaseOffset, int64(i))
	}
	request := fetchOf("t", 0)
	request.Topics[0].Partitions[0].PartitionMaxBytes = 10 << 20
	equal(t, "values", valuesIn(t, fetched(c.do(request))[0].RecordBatches), want)
}

func TestGreatestTimestampIsComputed(t *testing.T) {
	n := startNode(t)
	c := n.dial()
	for _, codec := range []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
		n.createTopic(codec.String(), nil)
		batch, err := record.Build(codec, []record.Record{{Timestamp: 10}, {Timestamp: 30}, {Timestamp: 20}})
		check(t, err)
		c.append(codec.String(), 0, edited(t, batch, func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }))
		got := listed(c.do(listOffsetsOf(codec.String(), greatestTimestamp)))
		equal(t, codec.String(), [2]int64{got.Offset, got.Timestamp}, [2]int64{1, 30})
	}
}

func TestSnappyRawAndFramed(t *testing.T) {
	n := startNode(t)
	n.createTopic("t", nil)
	c := n.dial()
	raw := func(b []byte) []byte { return snappy.Encode(nil, b) }
	framed := func(b []byte) []byte {
		out := []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")
		for block := range slices.Chunk(b, 7) {
			out = append(binary.BigEndian.AppendUint32(out, uint32(len(raw(block)))), raw(block)...)
		}
		return out
	}
	for _, compress := range []func([]byte) []byte{raw, framed} {
		c.append("t", 0, edited(t, batchOf(t, "one", "two"), func(b *kmsg.RecordBatch) {
			b.Attributes, b.Records = int16(record.Snappy), compress(b.Records)
		}))
	}
	equal(t, "values", valuesIn(t, fetched(c.do(fetchOf("t", 0)))[0].RecordBatches), []string{"one", "two", "one", "two"})
}

func TestTransactionsAreRefusedWithAReason(t *testing.T) {
	n := startNode(t)
	for software, want := range map[string]*kerr.Error{
		"librdkafka": kerr.TransactionalIDAuthorizationFailed, "apache-kafka-java": kerr.InvalidRequest,
	} {
		c := n.dial()
		c.do(&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: software, ClientSoftwareVersion: "1"})
		found := c.do(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "txn", CoordinatorType: 1}).(*kmsg.FindCoordinatorResponse)
		expectCode(t, found.ErrorCode, want)
		equal(t, "message", *found.ErrorMessage, noTransactions)
		expectCode(t, c.do(&kmsg.InitProducerIDRequest{TransactionalID: new("txn")}).(*kmsg.InitProducerIDResponse).ErrorCode, want)
	}
}

// roundTrip repeats one request on a real socket without allocating on the
// client's side.
func roundTrip(c *client, request kmsg.Request) func() {
	frame, response := c.frame(request), make([]byte, 4<<20)
	return func() {
		_, err := c.Write(frame)
		for have := 0; err == nil && (have < sizeBytes || have < sizeBytes+int(binary.BigEndian.Uint32(response))); {
			var n int
			n, err = c.Read(response[have:])
			have += n
		}
		if err != nil {
			c.t.Fatal(err)
		}
	}
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	n := startNode(t, quiet)
	n.createTopic("t", settings.Overrides{"durability": "page-cache"})
	n.warm("t")
	c := n.dial()
	small := fetchOf("t", 0)
	small.MaxBytes = 1000
	for name, request := range map[string]kmsg.Request{
		"small produce": produceOf("t", 0, batchOf(t, "a")),
		"large produce": produceOf("t", 0, batchOf(t, string(bytes.Repeat([]byte("x"), 100_000)))),
		"small fetch":   small,
	} {
		// The race detector makes pools drop a share of what they are given.
		if allocations := testing.AllocsPerRun(100, roundTrip(c, request)); allocations > 0 && !raceDetector {
			t.Errorf("%s: %v allocations", name, allocations)
		}
	}
}

func BenchmarkProduce(b *testing.B) {
	for _, size := range []int{100, 16 << 10, 512 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			n := startNode(b)
			n.createTopic("t", settings.Overrides{"durability": "page-cache", "retention.bytes": "64MiB"})
			send := roundTrip(n.dial(), produceOf("t", 0, batchOf(b, strings.Repeat("x", size))))
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				send()
			}
		})
	}
}

func TestErrorMessagesDoNotInflateAResponse(t *testing.T) {
	request := produceOf(strings.Repeat("x", 249), 0, nil)
	request.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, maxRequestEntries-1)
	response := startNode(t).dial().do(request).(*kmsg.ProduceResponse)
	equal(t, "the first error has a message", produced(response).ErrorMessage != nil, true)
	for _, p := range response.Topics[0].Partitions {
		expectCode(t, p.ErrorCode, kerr.UnknownTopicOrPartition)
	}
	if size := len(response.AppendTo(nil)); size > 40*maxRequestEntries {
		t.Fatalf("the response has %d bytes", size)
	}
}
