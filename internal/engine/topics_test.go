package engine

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

func (m *machine) alter(name string, changes settings.Overrides) error {
	_, err := m.AlterTopic(name, func(o settings.Overrides) error { maps.Copy(o, changes); return nil }, false)
	return err
}

func TestIllegalNamesReachNoPathOrKey(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		files := m.start().files("/")
		for _, name := range []string{"", ".", "..", "../escape", "a/b", "a b", "nul\x00", strings.Repeat("x", 250)} {
			_, err := m.EnsureTopic(name)
			failWith(t, err, settings.ErrTopicName)
		}
		time.Sleep(time.Second)
		if len(m.files("/")) != len(files) || len(m.keys("topics/")) > 0 {
			t.Errorf("there are files %v and objects %v", m.files("/"), m.bucket.Keys())
		}
	})
}

func TestSettingsApplyLiveAndAreRestored(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		id := m.start().create("t", settings.Overrides{"partitions": "2"}).ID
		m.fill("t", 1)
		succeed(t, m.alter("t", settings.Overrides{"max.message.bytes": "100", "partitions": "3", "durability": "bucket"}))
		m.holds("t", 0, 1)
		failWith(t, m.alter("t", settings.Overrides{"partitions": "2"}), ErrPartitionCount)
		failWith(t, m.alter("t", settings.Overrides{"retention.mss": "1"}), settings.ErrInvalid)
		_, err := m.CreateTopic("dry", nil, true)
		succeed(t, err)
		_, err = m.tryAppend("t", record.Record{Value: numbered(1)})
		failWith(t, err, record.ErrTooLarge)

		store := m.StoreID()
		m.stop()
		m = m.twin().start()
		topics := m.Topics()
		if got := topics[0]; len(topics) != 1 || got.ID != id || len(got.Partitions) != 3 || got.Settings.MaxMessageBytes != 100 || m.StoreID() != store {
			t.Errorf("restored %d topics, the first as %+v", len(topics), got)
		}
	})
}

func TestDeclaredAndProtectedTopicsRefuseChanges(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.options.Topics = map[string]settings.Overrides{"declared": {"partitions": "2"}}
		m.options.NoAutoCreate = true
		m.start().create("t", settings.Overrides{"deletion.protection": "true"})
		_, err := m.EnsureTopic("other")
		failWith(t, err, ErrUnknownTopic)
		failWith(t, m.DeleteTopic("declared"), ErrDeclared)
		failWith(t, m.alter("declared", nil), ErrDeclared)

		m.fill("t", 2)
		failWith(t, m.DeleteTopic("t"), tiering.ErrProtected)
		failWith(t, m.alter("t", settings.Overrides{"retention.ms": "1h"}), tiering.ErrProtected)
		failWith(t, m.alter("t", settings.Overrides{"retention.ms": "1h", "deletion.protection": "false"}), tiering.ErrProtected)
		_, err = m.log("t").Trim(t.Context(), 1)
		failWith(t, err, tiering.ErrProtected)
		succeed(t, m.alter("t", settings.Overrides{"retention.ms": "30d"}))
		succeed(t, m.alter("t", settings.Overrides{"deletion.protection": "false"}))
		succeed(t, m.DeleteTopic("t"))

		m.stop()
		m.options.Topics = map[string]settings.Overrides{"declared": {"partitions": "1"}}
		failWith(t, m.tryStart(time.Minute), ErrPartitionCount)
		m.options.Topics = map[string]settings.Overrides{"declared": {"deletion.protection": "true"}}
		m.start().stop()
		m.options.Topics["declared"]["retention.ms"] = "1m"
		failWith(t, m.tryStart(time.Minute), tiering.ErrProtected)
	})
}

func TestNewPartitionsGoToTheEmptiestDirectory(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.options.DataDirs = []string{"/a", "/b"}
		m.start().create("big")
		for range 5 {
			_, err := m.tryAppend("big", record.Record{Value: make([]byte, 900<<10)})
			succeed(t, err)
		}
		small := m.create("small", settings.Overrides{"partitions": "3"})
		for n := range int32(3) {
			if dir := small.DataDir(n); dir != "/b" {
				t.Errorf("partition %d went to %s", n, dir)
			}
		}
		m.fill("small", 2)
		failWith(t, m.secondProcess(), vfs.ErrLocked)

		m.stop()
		succeed(t, m.fs.RemoveAll("/b"))
		m.start().holds("small", 0, 2)
	})
}

func (m *machine) secondProcess() error {
	second := m.twin()
	second.fs = m.fs
	return second.tryStart(time.Minute)
}

func TestKeysGoWhereKafkaClientsPutThem(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		const partitions = 7
		topic := m.start().create("t", settings.Overrides{"partitions": fmt.Sprint(partitions)})
		records := make([]Outgoing, 50)
		for i := range records {
			records[i] = Outgoing{Record: record.Record{Key: []byte(strings.Repeat("k\xff", i)[:i]), Value: []byte("v")}, Partition: -1}
		}
		placed, err := m.Append(t.Context(), topic, records, true)
		succeed(t, err)
		client := kgo.StickyKeyPartitioner(nil).ForTopic("t")
		for i, r := range records {
			if want := client.Partition(&kgo.Record{Key: r.Key}, partitions); int(placed[i].Partition) != want {
				t.Errorf("key %q went to partition %d, want %d", r.Key, placed[i].Partition, want)
			}
		}

		// Another client's partitioner puts a newer value elsewhere.
		time.Sleep(time.Second)
		other := (placed[5].Partition + 1) % partitions
		_, err = m.Append(t.Context(), topic, []Outgoing{{Record: record.Record{Key: records[5].Key, Value: []byte("newer")}, Partition: other}}, true)
		succeed(t, err)
		if r, partition, err := m.Get(t.Context(), topic, records[5].Key, -1); string(r.Value) != "newer" || partition != other {
			t.Errorf("got %q from partition %d: %v", r.Value, partition, err)
		}
	})
}

func TestRefusedRecordWritesNothingAnywhere(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		topic := m.start().create("t", settings.Overrides{"partitions": "2"})
		_, err := m.Append(t.Context(), topic, []Outgoing{{Partition: 0}, {Partition: 1, Record: record.Record{Value: make([]byte, 2<<20)}}}, true)
		failWith(t, err, record.ErrTooLarge)
		m.holds("t", 0, 0)
	})
}

// A read replica can have other defaults than the node that wrote a
// catalog, and tries one that it refuses again and again.
func TestACatalogThatIsRefusedOpensNoLog(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.options.TopicDefaults = settings.Overrides{"min.compaction.lag.ms": "2h"}
		catalog := manifest.Catalog{Topics: []manifest.Topic{
			{Name: "good", ID: manifest.NewTopicID(), Partitions: 1},
			{Name: "clashing", ID: manifest.NewTopicID(), Partitions: 1, Settings: settings.Overrides{"max.compaction.lag.ms": "1h"}},
		}}
		err := m.start().apply(catalog, func(name string) (string, tiering.Origin) {
			t.Errorf("%s is opened, and no topic will hold it", name)
			return "", tiering.InBucket
		})
		failWith(t, err, settings.ErrInvalid)
	})
}
