package itest

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// A library is one Kafka client, left on its default settings but for a producer's codec and
// a new group's starting at the earliest offset.
type library interface {
	// produce sends each batch's messages through a producer with that batch's codec.
	produce(t *testing.T, addr, topic string, batches []codecBatch)
	// consume reads count records as a member of a group, commits and leaves.
	consume(t *testing.T, addr, topic, group string, count int) []entry
}

type codecBatch struct {
	codec    string // "default" leaves the choice to the client
	messages []message
}

// codecNames is indexed by a record batch's compression attribute.
var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func TestClients(t *testing.T) {
	t.Parallel()
	testEachClient(t, startBroker(t))
}

// Clients check positions against leader epochs, and some slips show only once the epoch is not 0.
func TestClientsInALaterEpoch(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, eagerTiering, "topics: {earlier: {}}")
	dialBroker(t, node.Kafka).append("earlier", "r", 1)
	node.Kill()
	node.Start()
	topics, err := dialBroker(t, node.Kafka).admin.ListTopics(patient(t), "earlier")
	mustSucceed(t, err)
	if epoch := topics["earlier"].Partitions[0].LeaderEpoch; epoch <= 0 {
		t.Fatalf("the leader epoch is %d after a kill", epoch)
	}
	testEachClient(t, node.Kafka)
}

func testEachClient(t *testing.T, addr string) {
	all := []string{"default", "gzip", "snappy", "lz4", "zstd"}
	for _, c := range []struct {
		name string
		library
		codecs []string
	}{
		{"kafka-go", kafkaGo{}, all},
		{"java-4.4", java(testbed.KafkaJars), all},
		{"java-3.9", java(testbed.OldClientJars), all},
		{"kcat", kcat{}, all},
		{"confluent-kafka", python("confluent_client.py"), all},
		{"kafka-python", python("kafka_python_client.py"), all},
		{"kafkajs", kafkaJS(), []string{"default", "gzip"}},
		{"franz-go", franzGo{}, append([]string{"none"}, all...)},
		{"sarama", saramaGo{}, all},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			roundTrip(dialBroker(t, addr), c.name, c.library, c.codecs...)
		})
	}
}

// roundTrip has a library fill a topic, and read it back in a group once it has left the disk.
func roundTrip(b *broker, topic string, l library, codecs ...string) {
	t := b.t
	b.createTopic(topic, 3)
	var batches []codecBatch
	codecOf := map[message]string{}
	for _, codec := range codecs {
		batch := codecBatch{codec, messages(codec, 60)}
		batches = append(batches, batch)
		for _, m := range batch.messages {
			codecOf[m] = codec
		}
	}
	l.produce(t, b.addr, topic, batches)

	// kafka-go asks for no acknowledgement by default.
	testbed.Eventually(t, func() error {
		if stored := sumOffsets(b.ends(topic)); stored < int64(len(codecOf)) {
			return fmt.Errorf("%d of %d records are stored", stored, len(codecOf))
		}
		return nil
	})
	b.awaitEviction(topic)

	stored := b.fetch(topic)
	for _, r := range stored {
		e := entryOf(r)
		want, sent := codecOf[e.message]
		if !sent {
			t.Fatalf("%v was never sent, or is stored twice", e)
		}
		if got := codecNames[r.Attrs.CompressionType()]; want != "default" && got != want {
			t.Fatalf("%v is stored with codec %s, want %s", e, got, want)
		}
		delete(codecOf, e.message)
	}
	if len(codecOf) > 0 {
		t.Fatalf("not stored: %.40q", slices.Collect(maps.Keys(codecOf)))
	}

	group := topic + "-readers"
	expectEntries(t, l.consume(t, b.addr, topic, group, len(stored)), entriesOf(stored))
	expectOffsets(t, "committed offsets", b.committed(group, topic), b.ends(topic))
}

func sumOffsets(offsets []int64) (sum int64) {
	for _, offset := range offsets {
		sum += offset
	}
	return sum
}
