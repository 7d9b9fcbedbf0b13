package itest

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestClientsReadCompactedTopics(t *testing.T) {
	t.Parallel()
	addr := testbed.StartNode(t, eagerTiering).Kafka
	const topic = "compacted"
	want, end := fillAndCompact(dialBroker(t, addr), topic)
	from := func(offset int64) []entry {
		return slices.DeleteFunc(slices.Clone(want), func(e entry) bool { return e.offset < offset })
	}

	t.Run("franz-go", func(t *testing.T) {
		b := dialBroker(t, addr)
		for offset := range want[len(want)-1].offset + 1 {
			client := b.client(kgo.ConsumeResetOffset(kgo.NoResetOffset()),
				kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(offset)}}))
			expectEntries(t, pollEntries(t, client, len(from(offset))), from(offset))
			client.Close()
		}
	})
	t.Run("kcat", func(t *testing.T) {
		// kcat exits only on reaching the log's end, which lies beyond the last record.
		for _, offset := range []int64{0, 4, want[2].offset + 1, end - 1} {
			cmd := kcat{"auto.offset.reset=error", "check.crcs=true"}.command(t, addr,
				"-C", "-t", topic, "-o", strconv.FormatInt(offset, 10), "-e", "-f", kcatEntries)
			expectEntries(t, parseEntries(t, testbed.Run(t, cmd)), from(offset))
		}
	})
	t.Run("java", func(t *testing.T) {
		// Fetching one batch at a time, the client meets each emptied batch by itself.
		consumer := java(testbed.KafkaJars, "max.partition.fetch.bytes=1")
		expectEntries(t, consumer.consume(t, addr, topic, "java", len(want)), want)
	})
}

// fillAndCompact leaves a log that has gaps at its start and end, and within and between batches
// and segments. It returns the records that are left, and the log's end.
func fillAndCompact(b *broker, topic string) (kept []entry, end int64) {
	b.createTopic(topic, 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0")
	// Each string is a batch of keys. A key in capitals stays, and a minus marks a tombstone.
	for i, segment := range [][]string{
		{"a b c", "d A e", "B f C"},
		{"a b", "c d"},
		{"e f", "D E", "a F b", "c"},
		{"G", "-a -b", "-c -d H", "-e", "-f"},
	} {
		for j, batch := range segment {
			var records []*kgo.Record
			for key := range strings.FieldsSeq(batch) {
				r := &kgo.Record{Topic: topic, Key: []byte(strings.TrimPrefix(key, "-"))}
				if key[0] != '-' {
					r.Value = []byte(messages(key, 1)[0].value)
				}
				records = append(records, r)
			}
			for _, e := range b.produce(records, franzGoCodec(codecNames[(i+j)%len(codecNames)])) {
				if e.key == strings.ToUpper(e.key) {
					kept = append(kept, e)
				}
				end = e.offset + 1
			}
		}
		b.awaitEviction(topic)
	}

	testbed.Eventually(b.t, func() error { return compareEntries(b.scan(topic, end), kept) })
	return kept, end
}

// scan reads partition 0 with bare fetch requests, which unlike a consumer's polls show how far
// they got when they return no record.
func (b *broker) scan(topic string, end int64) []entry {
	b.t.Helper()
	client := b.client()
	defer client.Close()
	topics, err := b.admin.ListTopics(patient(b.t), topic)
	mustSucceed(b.t, err)

	var entries []entry
	for offset := int64(0); offset < end; {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
		req := kmsg.NewPtrFetchRequest()
		req.MinBytes, req.MaxWaitMillis = 1, 20_000
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		resp, err := req.RequestWith(patient(b.t), client.Broker(0))
		mustSucceed(b.t, err)
		fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset, Topic: topic},
			&resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		mustSucceed(b.t, fetched.Err)
		if next <= offset {
			b.t.Fatalf("a fetch at offset %d gets no further, though the log ends at %d", offset, end)
		}
		entries, offset = append(entries, entriesOf(fetched.Records)...), next
	}
	return entries
}
