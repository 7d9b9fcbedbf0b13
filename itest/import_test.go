package itest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestImportFromKafka(t *testing.T) {
	t.Parallel()
	kafka := testbed.StartKafka(t, map[string]string{"log.cleaner.backoff.ms": "100", "offsets.topic.num.partitions": "3"})
	// Kafka starts its coordinators on demand, which can outlast the default number of retries.
	source := dialBroker(t, kafka.Addr, kgo.RequestRetries(math.MaxInt))
	orders := writeOrdersWithTransactions(source)
	profiles := writeCompactedProfiles(source)
	const consumed = 13
	commitAfter(source, "billing", orders[:consumed])
	ends := source.ends("orders")

	node := testbed.NewNode(t, testbed.NewBucket(t).Config("minio"))
	run := func(args ...string) (string, error) {
		return testbed.Try(testbed.Command(t, append([]string{"import", "--config", node.ConfigFile, kafka.LogDir}, args...)...))
	}
	_, err := run()
	expectOutput(t, fmt.Sprint(err), "a broker is running")
	kafka.Stop()

	before := fingerprintTree(t, kafka.LogDir)
	output, err := run("--dry-run")
	mustSucceed(t, err)
	expectOutput(t, output, "Would import 2 topics", "never decided", "Kafka compacted it", "__cluster_metadata, __transaction_state")
	if entries, _ := os.ReadDir(node.DataDir); len(entries) > 0 {
		t.Errorf("the dry run wrote %v", entries)
	}
	for range 2 {
		output, err = run()
		mustSucceed(t, err)
		t.Log("\n" + output)
		node.Wipe()
	}
	if !maps.Equal(before, fingerprintTree(t, kafka.LogDir)) {
		t.Error("the import changed Kafka's directory")
	}

	node.Start()
	b := dialBroker(t, node.Kafka)
	expectOffsets(t, "the ends", b.ends("orders"), ends)
	expectOffsets(t, "the log starts", b.offsets(b.admin.ListStartOffsets, "orders"), []int64{orders[0].Offset})
	for topic, want := range map[string][]*kgo.Record{"orders": orders, "profiles": profiles} {
		client := b.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
		expectEntries(t, pollEntries(t, client, len(want)), entriesOf(want))
	}
	byTime, err := b.admin.ListOffsetsAfterMilli(patient(t), orders[2].Timestamp.UnixMilli(), "orders")
	mustSucceed(t, err)
	expectOffsets(t, "the offset for a time", []int64{byTime["orders"][0].Offset}, []int64{orders[2].Offset})

	rest := append(entriesOf(orders[consumed:]), b.append("orders", "after", 2)...)
	consumer := java(testbed.KafkaJars, "auto.offset.reset=none", "isolation.level=read_committed")
	expectEntries(t, consumer.consume(t, node.Kafka, "orders", "billing", len(rest)), rest)
	node.Stop()
	testbed.Run(t, testbed.Command(t, "verify", "--config", node.ConfigFile))
}

// writeOrdersWithTransactions returns the records that a read_committed consumer
// would get once the last transaction, which stays open, had timed out.
func writeOrdersWithTransactions(b *broker) []*kgo.Record {
	t, written := b.t, 0
	b.createTopic("orders", 1, "retention.ms=-1")
	write := func(client *kgo.Client, label string, n int) (records []*kgo.Record) {
		for _, m := range messages(label, n) {
			written++
			records = append(records, &kgo.Record{Topic: "orders", Key: []byte(m.key), Value: []byte(m.value), Timestamp: time.Unix(1_500_000_000+int64(written), 0)})
		}
		mustSucceed(t, client.ProduceSync(patient(t), records...).FirstErr())
		return records
	}
	plain, transactional := b.client(), b.client(kgo.TransactionalID("checkout"), kgo.TransactionTimeout(10*time.Minute))
	visible := write(plain, "plain", 10)
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		mustSucceed(t, transactional.BeginTransaction())
		if records := write(transactional, fmt.Sprint("commit-", outcome), 5); outcome == kgo.TryCommit {
			visible = append(visible, records...)
		}
		visible = append(visible, write(plain, "between", 1)...)
		mustSucceed(t, transactional.EndTransaction(patient(t), outcome))
	}
	mustSucceed(t, transactional.BeginTransaction())
	write(transactional, "undecided", 3)

	const trimmed = 3
	var below kadm.Offsets
	below.AddOffset("orders", 0, trimmed, -1)
	deleted, err := b.admin.DeleteRecords(patient(t), below)
	mustSucceed(t, err)
	mustSucceed(t, deleted.Error())
	return visible[trimmed:]
}

// writeCompactedProfiles returns what is left once Kafka's cleaner has been through a topic.
func writeCompactedProfiles(b *broker) []*kgo.Record {
	b.createTopic("profiles", 1, "cleanup.policy=compact", "segment.ms=1000", "min.cleanable.dirty.ratio=0")
	var written []*kgo.Record
	for i, key := range []string{"a", "b", "c", "a", "d", "c", "e"} {
		r := &kgo.Record{Topic: "profiles", Key: []byte(key), Value: fmt.Append(nil, i), Timestamp: time.Now().Add(-time.Hour)}
		if key == "e" {
			r.Timestamp = time.Now() // so much later that the segment rolls
		}
		b.produce([]*kgo.Record{r})
		written = append(written, r)
	}
	want := slices.Concat(written[1:2], written[3:])
	testbed.Eventually(b.t, func() error { return compareEntries(entriesOf(b.fetch("profiles")), entriesOf(want)) })
	return want
}

// commitAfter joins a group, reads some records, commits and leaves.
func commitAfter(b *broker, group string, records []*kgo.Record) {
	client := b.client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(records[0].Topic), kgo.DisableAutoCommit(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	var read []*kgo.Record
	for len(read) < len(records) {
		fetches := client.PollRecords(patient(b.t), len(records)-len(read))
		mustSucceed(b.t, fetches.Err())
		read = append(read, fetches.Records()...)
	}
	expectEntries(b.t, entriesOf(read), entriesOf(records))
	mustSucceed(b.t, client.CommitRecords(patient(b.t), read...))
}

// fingerprintTree returns the time and the hash of everything under a directory.
func fingerprintTree(t *testing.T, dir string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	mustSucceed(t, filepath.WalkDir(dir, func(name string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := e.Info()
		if err != nil {
			return err
		}
		data, _ := os.ReadFile(name) // a directory counts as empty
		tree[name] = fmt.Sprintf("%s %x", info.ModTime(), sha256.Sum256(data))
		return nil
	}))
	return tree
}
