package itest

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

var againstKafka = flag.Bool("kafka", false, "run the tests of clients and tools against Apache Kafka, to tell a wrong test from a wrong server")

// eagerTiering moves records off the disk within moments of their append.
const eagerTiering = `
retention: {check_interval: 100ms}
topic_defaults: {segment.ms: 500ms, local.retention.ms: 0}`

// A broker is a server as one test sees it through the Kafka protocol.
type broker struct {
	t       *testing.T
	addr    string
	options []kgo.Opt
	admin   *kadm.Client
}

// startBroker returns the address of a server for the tests that any Kafka broker must pass.
func startBroker(t *testing.T) string {
	if *againstKafka {
		return testbed.StartKafka(t, nil).Addr
	}
	return testbed.StartNode(t, eagerTiering).Kafka
}

func dialBroker(t *testing.T, addr string, options ...kgo.Opt) *broker {
	b := &broker{t: t, addr: addr, options: options}
	b.admin = kadm.NewClient(b.client())
	return b
}

// client returns a franz-go client that is quick to notice a restarted server.
func (b *broker) client(options ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	prompt := []kgo.Opt{
		kgo.SeedBrokers(b.addr),
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		// A new topic takes a while to reach every broker, and at this pace the default gives it 50 ms.
		kgo.UnknownTopicRetries(-1),
	}
	client, err := kgo.NewClient(slices.Concat(prompt, b.options, options)...)
	mustSucceed(b.t, err)
	b.t.Cleanup(client.Close)
	return client
}

// createTopic takes settings as name=value.
func (b *broker) createTopic(name string, partitions int32, settings ...string) {
	b.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := b.admin.CreateTopic(patient(b.t), partitions, -1, configs, name)
	mustSucceed(b.t, err)
}

// append produces n records to a topic, waits for acks=all, and returns them as they were stored.
func (b *broker) append(topic, label string, n int, options ...kgo.Opt) []entry {
	b.t.Helper()
	records := make([]*kgo.Record, n)
	for i, m := range messages(label, n) {
		records[i] = &kgo.Record{Topic: topic, Key: []byte(m.key), Value: []byte(m.value)}
	}
	return b.produce(records, options...)
}

func (b *broker) produce(records []*kgo.Record, options ...kgo.Opt) []entry {
	b.t.Helper()
	client := b.client(options...)
	defer client.Close()
	mustSucceed(b.t, client.ProduceSync(patient(b.t), records...).FirstErr())
	return entriesOf(records)
}

// offsets lists one offset for each partition of a topic.
func (b *broker) offsets(list func(context.Context, ...string) (kadm.ListedOffsets, error), topic string) []int64 {
	b.t.Helper()
	var offsets []int64
	testbed.Eventually(b.t, func() error {
		listed, err := list(patient(b.t), topic)
		if err := cmp.Or(err, listed.Error()); err != nil {
			return err
		}
		offsets = make([]int64, len(listed[topic]))
		listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
		return nil
	})
	return offsets
}

func (b *broker) ends(topic string) []int64 {
	b.t.Helper()
	return b.offsets(b.admin.ListEndOffsets, topic)
}

// awaitEviction returns once the remote tier alone holds a topic's records.
func (b *broker) awaitEviction(topic string) {
	b.t.Helper()
	if *againstKafka {
		return
	}
	ends := b.ends(topic)
	testbed.Eventually(b.t, func() error {
		if local := b.offsets(b.admin.ListLocalLogStartOffsets, topic); !slices.Equal(local, ends) {
			return fmt.Errorf("the local logs of %s start at %v, and end at %v", topic, local, ends)
		}
		return nil
	})
}

// fetch reads each partition from offset 0 up to its last offset, which must hold a record.
func (b *broker) fetch(topic string) []*kgo.Record {
	b.t.Helper()
	ends := b.ends(topic)
	unread := map[int32]kgo.Offset{}
	for partition, end := range ends {
		if end > 0 {
			unread[int32(partition)] = kgo.NewOffset().At(0)
		}
	}
	client := b.client(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: unread}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()))
	defer client.Close()

	var records []*kgo.Record
	for left := len(unread); left > 0; {
		fetches := client.PollFetches(patient(b.t))
		if err := fetches.Err(); err != nil {
			b.t.Fatalf("reading %s to %v, after %d records: %v", topic, ends, len(records), err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset < ends[r.Partition] {
				records = append(records, r)
			}
			if r.Offset == ends[r.Partition]-1 {
				left--
			}
		}
	}
	return records
}

// expectLog fails the test unless the topic holds exactly the given entries.
func (b *broker) expectLog(topic string, want ...[]entry) {
	b.t.Helper()
	expectEntries(b.t, entriesOf(b.fetch(topic)), slices.Concat(want...))
}

// committed returns a group's offset in each partition of a topic, and 0 where it has none.
func (b *broker) committed(group, topic string) []int64 {
	b.t.Helper()
	fetched, err := b.admin.FetchOffsets(patient(b.t), group)
	mustSucceed(b.t, cmp.Or(err, fetched.Error()))
	offsets := make([]int64, len(b.ends(topic)))
	for partition, o := range fetched[topic] {
		offsets[partition] = o.At
	}
	return offsets
}

// patient returns a context that ends only when something is stuck.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	t.Cleanup(cancel)
	return ctx
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
