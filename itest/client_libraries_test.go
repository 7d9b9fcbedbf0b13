package itest

import (
	"context"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franzGo struct{}

func franzGoCodec(name string) kgo.Opt {
	return kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}[name])
}

func (franzGo) produce(t *testing.T, addr, topic string, batches []codecBatch) {
	for _, batch := range batches {
		options := []kgo.Opt{kgo.SeedBrokers(addr)}
		if batch.codec != "default" {
			options = append(options, franzGoCodec(batch.codec))
		}
		client, err := kgo.NewClient(options...)
		mustSucceed(t, err)
		defer client.Close()
		var records []*kgo.Record
		for _, m := range batch.messages {
			records = append(records, &kgo.Record{Topic: topic, Key: []byte(m.key), Value: []byte(m.value)})
		}
		mustSucceed(t, client.ProduceSync(patient(t), records...).FirstErr())
	}
}

func (franzGo) consume(t *testing.T, addr, topic, group string, count int) []entry {
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
	mustSucceed(t, err)
	defer client.Close()
	entries := pollEntries(t, client, count)
	mustSucceed(t, client.CommitUncommittedOffsets(patient(t)))
	return entries
}

// pollEntries polls until it has at least count records.
func pollEntries(t *testing.T, client *kgo.Client, count int) []entry {
	t.Helper()
	ctx := patient(t)
	var entries []entry
	for len(entries) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", len(entries), count, err)
		}
		entries = append(entries, entriesOf(fetches.Records())...)
	}
	return entries
}

type saramaGo struct{}

func (saramaGo) produce(t *testing.T, addr, topic string, batches []codecBatch) {
	for _, batch := range batches {
		config := sarama.NewConfig()
		config.Producer.Return.Successes = true // a SyncProducer insists on it
		if batch.codec != "default" {
			mustSucceed(t, config.Producer.Compression.UnmarshalText([]byte(batch.codec)))
		}
		producer, err := sarama.NewSyncProducer([]string{addr}, config)
		mustSucceed(t, err)
		defer producer.Close()
		var records []*sarama.ProducerMessage
		for _, m := range batch.messages {
			records = append(records, &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(m.key), Value: sarama.StringEncoder(m.value)})
		}
		mustSucceed(t, producer.SendMessages(records))
	}
}

func (saramaGo) consume(t *testing.T, addr, topic, group string, count int) []entry {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer, err := sarama.NewConsumerGroup([]string{addr}, group, config)
	mustSucceed(t, err)
	ctx, done := context.WithCancel(patient(t))
	defer done()
	handler := &saramaHandler{count: count, done: done}
	for ctx.Err() == nil {
		mustSucceed(t, consumer.Consume(ctx, []string{topic}, handler))
	}
	mustSucceed(t, consumer.Close())
	return handler.entries
}

// A saramaHandler collects count records and then calls done.
type saramaHandler struct {
	count int
	done  func()

	mu      sync.Mutex
	entries []entry
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		h.mu.Lock()
		h.entries = append(h.entries, entry{m.Partition, m.Offset, message{string(m.Key), string(m.Value)}})
		if len(h.entries) == h.count {
			h.done()
		}
		h.mu.Unlock()
	}
	return nil
}

type kafkaGo struct{}

func (kafkaGo) produce(t *testing.T, addr, topic string, batches []codecBatch) {
	// A writer lingers for a second by default, so they work side by side.
	var writers sync.WaitGroup
	defer writers.Wait()
	for _, batch := range batches {
		writer := &kafkago.Writer{Addr: kafkago.TCP(addr), Topic: topic}
		if batch.codec != "default" {
			mustSucceed(t, writer.Compression.UnmarshalText([]byte(batch.codec)))
		}
		var records []kafkago.Message
		for _, m := range batch.messages {
			records = append(records, kafkago.Message{Key: []byte(m.key), Value: []byte(m.value)})
		}
		writers.Go(func() {
			defer writer.Close()
			if err := writer.WriteMessages(patient(t), records...); err != nil {
				t.Error(err)
			}
		})
	}
}

func (kafkaGo) consume(t *testing.T, addr, topic, group string, count int) []entry {
	reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{addr}, GroupID: group, Topic: topic})
	defer reader.Close()
	ctx := patient(t)
	entries := make([]entry, count)
	for i := range entries {
		m, err := reader.ReadMessage(ctx)
		mustSucceed(t, err)
		entries[i] = entry{int32(m.Partition), m.Offset, message{string(m.Key), string(m.Value)}}
	}
	return entries
}
