package itest

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/itest/internal/testbed"
	"github.com/tierlog/tierlog/record"
)

// A difference is a row of the table in docs/kafka.md. The page gives the
// outcome on each side, and the test holds both servers to it.
type difference struct {
	request string
	outcome func(*side) string
}

// codeOf is the outcome of one request: its first error, or success.
func codeOf(q question) func(*side) string {
	return func(s *side) string { return outcomeOf(s.summary(s.do(q(s)))) }
}

func intendedDifferences(tw *twins) []difference {
	now := time.Now().UnixMilli()
	batchAt := func(timestamps ...int64) record.Batch {
		var records []record.Record
		for _, ts := range timestamps {
			records = append(records, record.Record{Timestamp: ts, Value: []byte("v")})
		}
		batch, err := record.Build(record.None, records)
		mustSucceed(tw.t, err)
		return batch
	}
	produce := func(version int16, batch record.Batch) func(*side) string {
		return codeOf(func(s *side) kmsg.Request { return s.produceRequest(version, "scratch", 0, batch) })
	}
	producedBy := func(s *side, batch record.Batch) kmsg.ProduceResponseTopicPartition {
		return s.do(s.produceRequest(12, "scratch", 0, batch)).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	}
	create := func(request *kmsg.CreateTopicsRequest) func(*side) string { return codeOf(always(request)) }
	offsetAt := func(topic string, timestamp int64) func(*side) string {
		return func(s *side) string {
			return fmt.Sprint("offset ", s.do(listOffsetsRequest(11, topic, 0, timestamp)).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset)
		}
	}

	for _, topic := range []string{"scratch", "cut", "a.b"} {
		tw.agree(topic, always(createTopicsRequest(topic, 1, 1)))
		tw.settle(topic)
	}
	for _, ts := range []int64{now, now - 200, now - 100} {
		tw.agree("cut", func(s *side) kmsg.Request { return s.produceRequest(4, "cut", 0, batchAt(ts)) })
	}
	tw.agree("cut", always(deleteRecordsRequest(2, "cut", 0, 1)))

	return []difference{
		{"Produce v0 to v2 with a record batch", produce(2, batchAt(now))},
		{"Produce with a timestamp over an hour ahead, on default settings", produce(12, batchAt(now+2*time.Hour.Milliseconds()))},
		{"Produce with a base offset other than 0", produce(12, rewriteBatch(tw.t, batchAt(now), func(b *kmsg.RecordBatch) { b.FirstOffset = 7 }))},
		{"Produce with an unknown codec", produce(12, rewriteBatch(tw.t, batchAt(now), func(b *kmsg.RecordBatch) { b.Attributes = 7 }))},
		{"The retry of an idempotent batch", func(s *side) string {
			batch := rewriteBatch(s.t, batchAt(now), func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = 7, 0, 0 })
			producedBy(s, batch)
			return map[bool]string{true: "no append time", false: "its timestamp as the append time"}[producedBy(s, batch).LogAppendTime == -1]
		}},
		{"Produce with an invalid record", func(s *side) string {
			batch := rewriteBatch(s.t, batchAt(now), func(b *kmsg.RecordBatch) { b.Records = append(b.Records, 0) })
			return fmt.Sprint("log start ", producedBy(s, batch).LogStartOffset)
		}},
		{"Fetch that asks for a session", func(s *side) string {
			request := s.fetchRequest(12, "scratch", 0, 0)
			request.SessionEpoch = 0
			return map[bool]string{true: "no session", false: "a session"}[s.do(request).(*kmsg.FetchResponse).SessionID == 0]
		}},
		{"Fetch whose byte limit falls within its second batch", func(s *side) string {
			request := s.fetchRequest(12, "cut", 0, 1)
			request.MaxWaitMillis, request.Topics[0].Partitions[0].PartitionMaxBytes = 10_000, 100
			got := s.do(request).(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches
			return map[bool]string{true: "whole batches", false: "part of that batch"}[len(got) == record.Batch(got).Size()]
		}},
		{"ListOffsets for the greatest timestamp, after DeleteRecords has removed offset 0, which had it", offsetAt("cut", -3)},
		{"ListOffsets for the last tiered offset, once three records have been uploaded", offsetAt("cut", -5)},
		{"The first Metadata request that creates a topic", codeOf(always(&kmsg.MetadataRequest{
			Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("automatic")}},
		}))},
		{"CreateTopics of `a_b` beside `a.b`", create(createTopicsRequest("a_b", 1, 1))},
		{"A config with a unit, such as `retention.ms=1d`", create(createTopicsRequest("units", 1, 1, "retention.ms=1d"))},
		{"`segment.bytes` below 1 MiB", create(createTopicsRequest("tiny", 1, 1, "segment.bytes=1024"))},
		{"`min.insync.replicas=2`", create(createTopicsRequest("replicated", 1, 1, "min.insync.replicas=2"))},
		{"`remote.storage.enable=false`", create(createTopicsRequest("untiered", 1, 1, "remote.storage.enable=false"))},
		{"Altering a broker's config", codeOf(always(
			alterConfigRequest(kmsg.ConfigResourceTypeBroker, "0", kmsg.IncrementalAlterConfigOpSet, "log.retention.ms=604800000")))},
		{"InitProducerId with a transactional id", func(s *side) string {
			request := &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: new("txn"), TransactionTimeoutMillis: 10_000, ProducerID: -1, ProducerEpoch: -1}
			var outcome string
			testbed.Eventually(s.t, func() error { // Kafka starts its coordinator on demand
				s.do(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "txn"})
				if outcome = codeOf(always(request))(s); strings.Contains(outcome, "COORDINATOR") {
					return fmt.Errorf("%s says %s", s.addr, outcome)
				}
				return nil
			})
			return outcome
		}},
	}
}

func testIntendedDifferences(tw *twins, tiered *broker) {
	t, differences := tw.t, intendedDifferences(tw)
	tiered.awaitEviction("cut")
	_, section, _ := strings.Cut(readText(t, filepath.Join(testbed.Root(), "docs", "kafka.md")), "| request | Kafka | tierlog | why |\n")
	table, _, _ := strings.Cut(section, "\n\n")
	if rows := strings.Count(table, "\n"); rows != len(differences) {
		t.Errorf("docs/kafka.md lists %d differences, and %d are tested", rows, len(differences))
	}
	for _, d := range differences {
		kafka, tierlog := d.outcome(tw.kafka), d.outcome(tw.tierlog)
		if row := fmt.Sprintf("| %s | %s | %s |", d.request, kafka, tierlog); kafka == tierlog || !strings.Contains(table, row) {
			t.Errorf("docs/kafka.md does not list this as a difference:\n%s", row)
		}
	}
}
