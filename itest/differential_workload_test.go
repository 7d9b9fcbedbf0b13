package itest

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/record"
)

// A workload draws requests, valid and not, and has the twins agree on each.
type workload struct {
	*twins
	random    *rand.Rand
	round     int
	began     int64            // in Unix milliseconds; timestamps lie in the hour before
	sequences map[string]int32 // the next of each idempotent producer, by partition
}

const workloadPartitions = 2

// workloadTopics hold records. Only "trimmed" loses any.
var workloadTopics = map[string][]string{
	"plain":        {"message.timestamp.after.max.ms=3600000"},
	"trimmed":      nil,
	"small":        {"max.message.bytes=400"},
	"recompressed": {"compression.type=lz4"},
	"keyed":        {"cleanup.policy=compact", "min.compaction.lag.ms=86400000"},
}

func oneOf[T any](w *workload, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *workload) rarely() bool { return w.random.IntN(12) == 0 }

func (w *workload) version(lowest, highest int16) int16 {
	return lowest + int16(w.random.IntN(int(highest-lowest)+1))
}

func (w *workload) timestamp() int64 { return w.began - w.random.Int64N(time.Hour.Milliseconds()) }

// target draws a partition, which may not exist.
func (w *workload) target() (string, int32) {
	topic, partition := oneOf(w, "plain", "trimmed", "small", "recompressed", "keyed"), w.random.Int32N(workloadPartitions)
	if w.rarely() {
		return oneOf(w, topic, "missing", "not legal"), oneOf[int32](w, workloadPartitions, -1)
	}
	return topic, partition
}

// bounds asks Kafka, and is -1 for a partition that does not exist.
func (w *workload) bounds(topic string, partition int32) (start, end int64) {
	list := func(timestamp int64) int64 {
		return w.kafka.do(listOffsetsRequest(7, topic, partition, timestamp)).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset
	}
	return list(-2), list(-1)
}

// believedEpoch draws a leader epoch for a client to name.
func (w *workload) believedEpoch() func(*side) int32 {
	kind := w.random.IntN(8)
	return func(s *side) int32 {
		switch kind {
		case 0:
			return s.epoch + 1
		case 1:
			return s.firstEpoch
		case 2, 3:
			return -1
		default:
			return s.epoch
		}
	}
}

func (w *workload) batch(codec record.Codec) record.Batch {
	text := func() []byte { return []byte(strings.Repeat(fmt.Sprint(w.random.IntN(1000)), w.random.IntN(30))) }
	records := make([]record.Record, 1+w.random.IntN(4))
	for i := range records {
		r := record.Record{Timestamp: w.timestamp(), Key: text(), Value: text()}
		if w.rarely() {
			r.Key = nil
		}
		if w.rarely() {
			r.Value, r.Headers = nil, []record.Header{{Key: "h", Value: text()}, {Key: "h"}}
		}
		records[i] = r
	}
	batch, err := record.Build(codec, records)
	mustSucceed(w.t, err)
	return batch
}

// spoil does one thing to an uncompressed batch that a sound producer would not.
func (w *workload) spoil(batch record.Batch) (string, record.Batch) {
	type spoiler struct {
		name   string
		change func(*kmsg.RecordBatch)
	}
	switch w.random.IntN(14) {
	case 0:
		batch[len(batch)-1] ^= 1
		return "a flipped bit", batch
	case 1:
		return "two batches", slices.Concat(batch, batch)
	case 2:
		return "no batch", []byte{}
	case 3:
		return "a batch cut short", batch[:len(batch)-3]
	}
	s := oneOf(w,
		spoiler{"too many records declared", func(b *kmsg.RecordBatch) { b.NumRecords++; b.LastOffsetDelta++ }},
		spoiler{"a wrong last offset", func(b *kmsg.RecordBatch) { b.LastOffsetDelta++ }},
		spoiler{"no records", func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil }},
		spoiler{"bytes after the records", func(b *kmsg.RecordBatch) { b.Records = append(b.Records, 0) }},
		spoiler{"a record cut short", func(b *kmsg.RecordBatch) { b.Records = b.Records[:len(b.Records)-1] }},
		spoiler{"a control batch", func(b *kmsg.RecordBatch) { b.Attributes |= 0x20 }},
		spoiler{"a time next year", func(b *kmsg.RecordBatch) { b.FirstTimestamp += 3e10; b.MaxTimestamp += 3e10 }},
		spoiler{"no greatest timestamp", func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }},
		spoiler{"a producer without a sequence", func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch = 99, 0 }},
	)
	return s.name, rewriteBatch(w.t, batch, s.change)
}

func (w *workload) produce() {
	topic, partition := w.target()
	version, acks := w.version(3, 13), oneOf[int16](w, -1, 1)
	codec := oneOf(w, record.None, record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd)
	what, batch := codec.String(), w.batch(codec)
	switch {
	case topic == "plain" && w.random.IntN(2) == 0:
		what, batch = w.spoil(w.batch(record.None))
	case w.rarely():
		what, acks, batch = "acks=2", 2, w.batch(record.None)
	}
	w.agree(fmt.Sprintf("%s to %s-%d", what, topic, partition), func(s *side) kmsg.Request {
		request := s.produceRequest(version, topic, partition, batch)
		request.Acks = acks
		return request
	})
}

// produceIdempotently sends the next batch, a retry, a gap, or one from a past epoch.
func (w *workload) produceIdempotently() {
	id, partition := 1000+w.random.Int64N(2), w.random.Int32N(workloadPartitions)
	key, batch := fmt.Sprint(id, partition), w.batch(oneOf(w, record.None, record.Gzip))
	send := func(what string, epoch int16, sequence int32) {
		stamped := rewriteBatch(w.t, batch, func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = id, epoch, sequence })
		w.agree(what, func(s *side) kmsg.Request { return s.produceRequest(4, "plain", partition, stamped) })
	}
	sequence := w.sequences[key]
	w.sequences[key] += int32(batch.Count())
	send("the next sequence", 1, sequence)
	switch w.random.IntN(5) {
	case 0:
		send("a retry", 1, sequence)
	case 1:
		send("a gap in the sequence", 1, sequence+10)
	case 2:
		send("a past producer epoch", 0, w.sequences[key])
	case 3:
		send("a new producer epoch that does not start at 0", 2, 5)
	}
}

func (w *workload) fetch() {
	topic, partition := w.target()
	start, end := w.bounds(topic, partition)
	version, offset := w.version(4, 18), oneOf(w, start-1, end, end+1, start+w.random.Int64N(end-start+1), start+w.random.Int64N(end-start+1))
	maxBytes, isolation, leader, last := oneOf[int32](w, 0, 1, 500, 1<<20), oneOf[int8](w, 0, 1), w.believedEpoch(), w.believedEpoch()
	w.agree(fmt.Sprintf("offset %d of %s-%d, which holds %d to %d", offset, topic, partition, start, end), func(s *side) kmsg.Request {
		request := s.fetchRequest(version, topic, partition, offset)
		p := &request.Topics[0].Partitions[0]
		request.IsolationLevel, p.PartitionMaxBytes, p.CurrentLeaderEpoch = isolation, maxBytes, leader(s)
		p.LastFetchedEpoch = last(s)
		if offset != end { // time for a download
			request.MaxWaitMillis = 10_000
		}
		return request
	})
}

func (w *workload) listOffsets() {
	topic, partition := w.target()
	version, leader := w.version(1, 11), w.believedEpoch()
	timestamp := oneOf(w, -1, -2, -3, -9, 0, w.began+1, w.timestamp(), w.timestamp(), w.began-w.random.Int64N(60_000))
	// The first is an intended difference. The second might be two faults, and
	// which of them is reported is no one's promise.
	if _, exists := workloadTopics[topic]; topic == "trimmed" && timestamp == -3 || !exists && timestamp < -2 {
		timestamp = -2
	}
	w.agree(fmt.Sprintf("timestamp %d in %s-%d", timestamp, topic, partition), func(s *side) kmsg.Request {
		request := listOffsetsRequest(version, topic, partition, timestamp)
		request.Topics[0].Partitions[0].CurrentLeaderEpoch = leader(s)
		return request
	})
}

func (w *workload) endOfEpoch() {
	topic, partition := w.target()
	version, leader, asked := w.version(2, 4), w.believedEpoch(), w.believedEpoch()
	w.agree(fmt.Sprintf("%s-%d", topic, partition), func(s *side) kmsg.Request {
		return &kmsg.OffsetForLeaderEpochRequest{Version: version, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic:      topic,
			Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: leader(s), LeaderEpoch: asked(s)}},
		}}}
	})
}

func (w *workload) deleteRecords() {
	topic, partition := oneOf(w, "trimmed", "trimmed", "trimmed", "keyed", "missing"), w.random.Int32N(workloadPartitions+1)
	start, end := w.bounds(topic, partition)
	offset := oneOf(w, start-2, min(start+1, end), min(start+3, end), end+1, -5)
	if w.rarely() {
		offset = -1
	}
	w.agree(fmt.Sprintf("below %d in %s-%d, which holds %d to %d", offset, topic, partition, start, end),
		always(deleteRecordsRequest(w.version(0, 2), topic, partition, offset)))
}

func (w *workload) commit() {
	topic, partition := w.target()
	_, end := w.bounds(topic, partition)
	group, metadata := oneOf(w, "g1", "g2"), strings.Repeat("m", oneOf(w, 0, 10, 5000))
	w.agree(fmt.Sprintf("%s-%d", topic, partition), always(&kmsg.OffsetCommitRequest{
		Version: w.version(2, 9), Group: group, Generation: oneOf[int32](w, -1, -1, -1, 3), RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{
			Partition: partition, Offset: w.random.Int64N(max(end, 0) + 1), LeaderEpoch: -1, Metadata: &metadata,
		}}}},
	}))
	w.agree("after a commit", always(&kmsg.OffsetFetchRequest{
		Version: w.version(1, 7), Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0, 1}}},
	}))
}

// administer changes topics that hold no records.
func (w *workload) administer() {
	// Each round has its own, because after a restart Kafka gives a new topic
	// the configs of a deleted one with the same name.
	topic := fmt.Sprint(oneOf(w, "a", "b", "c"), w.round)
	config := oneOf(w, "retention.ms=5000", "retention.bytes=100000", "cleanup.policy=compact", "compression.type=zstd",
		"retention.ms=soon", "retention.ms=-5", "cleanup.policy=keep", "no.such.config=1")
	kind, dryRun := w.random.IntN(8), w.rarely()
	if _, exists := w.kafka.topicIDs[topic]; !exists && kind >= 5 {
		config = "cleanup.policy=delete" // one fault at a time
	}
	var request kmsg.Request
	switch kind {
	case 0, 1, 2:
		if w.rarely() {
			topic = oneOf(w, "not legal", "..", strings.Repeat("x", 250))
		}
		r := createTopicsRequest(topic, oneOf[int32](w, -1, 1, 2, 2, 0), oneOf[int16](w, -1, 1, 1, 1, 0, 3))
		if r.Topics[0].NumPartitions == 2 && r.Topics[0].ReplicationFactor == 1 {
			r = createTopicsRequest(topic, 2, 1, config)
		}
		r.Version, r.ValidateOnly = w.version(2, 7), dryRun
		request = r
	case 3:
		request = &kmsg.DeleteTopicsRequest{
			Version: w.version(1, 6), TimeoutMillis: 30_000, TopicNames: []string{topic}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}},
		}
	case 4:
		request = &kmsg.CreatePartitionsRequest{
			Version: w.version(0, 3), TimeoutMillis: 30_000, ValidateOnly: dryRun,
			Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: w.random.Int32N(5)}},
		}
	case 5:
		name, value, _ := strings.Cut(config, "=")
		request = &kmsg.AlterConfigsRequest{Version: w.version(0, 2), ValidateOnly: dryRun, Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
		}}}
	default:
		op := oneOf(w, kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpDelete, kmsg.IncrementalAlterConfigOpAppend)
		request = alterConfigRequest(kmsg.ConfigResourceTypeTopic, topic, op, config)
	}
	if _, err := w.ask(w.kafka.spell("", reflect.ValueOf(request)), always(request)); err != nil {
		if w.t.Error(err); strings.Contains(err.Error(), "ErrorCode:0") {
			w.t.FailNow() // one side has made a change that the other has not
		}
	}
	w.settle(topic)
}

func (w *workload) describe() {
	topic, _ := w.target()
	w.agree(topic, always(oneOf[kmsg.Request](w,
		&kmsg.MetadataRequest{Version: w.version(4, 13), Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}, {Topic: new("plain")}}},
		&kmsg.FindCoordinatorRequest{Version: w.version(0, 6), CoordinatorKey: "g1", CoordinatorKeys: []string{"g1", "g2"}},
		&kmsg.DescribeClusterRequest{Version: w.version(0, 2), EndpointType: oneOf[int8](w, 1, 1, 2, 3)},
		&kmsg.InitProducerIDRequest{Version: w.version(0, 5), TransactionalID: new(""), ProducerID: -1, ProducerEpoch: -1},
		&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000},
		describeConfigsRequest(kmsg.ConfigResourceTypeTopic, topic),
	)))
}

func (w *workload) step() {
	oneOf(w, w.produce, w.produce, w.produce, w.produce, w.produceIdempotently, w.fetch, w.fetch, w.fetch,
		w.listOffsets, w.listOffsets, w.endOfEpoch, w.deleteRecords, w.commit, w.describe)()
	if w.rarely() {
		w.administer()
	}
}

// compareLogs reads every partition from both sides.
func (w *workload) compareLogs() {
	for topic := range workloadTopics {
		for partition := range int32(workloadPartitions) {
			start, end := w.bounds(topic, partition)
			want, got := w.kafka.wholeLog(topic, partition, start, end), w.tierlog.wholeLog(topic, partition, start, end)
			if !slices.Equal(got, want) {
				w.t.Errorf("%s-%d\n  Kafka: %s\ntierlog: %s", topic, partition, want, got)
			}
		}
	}
}
