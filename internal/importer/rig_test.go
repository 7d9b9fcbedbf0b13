package importer

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

const (
	kafkaEpoch   = 7
	producerIDAt = 43
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func value(offset int64) string { return fmt.Sprintf("%0100d", offset) }

func timestamp(offset int64) int64 { return 1_000_000 + offset }

func build(base int64, records ...record.Record) record.Batch {
	b, err := record.Build(record.None, records)
	if err != nil {
		panic(err)
	}
	b.Place(base, kafkaEpoch)
	return b
}

// plain returns a batch of the numbered records [base, end).
func plain(base, end int64) record.Batch {
	var records []record.Record
	for offset := base; offset < end; offset++ {
		records = append(records, record.Record{Timestamp: timestamp(offset), Value: []byte(value(offset))})
	}
	return build(base, records...)
}

func inTransaction(producer uint64, b record.Batch) record.Batch {
	b[attributesAt+1] |= transactionalBit
	clear(b[producerIDAt:countAt])
	binary.BigEndian.PutUint64(b[producerIDAt:], producer)
	return sealed(b)
}

func marker(producer uint64, offset int64, outcome byte) record.Batch {
	b := build(offset, record.Record{Key: []byte{0, 0, 0, outcome}, Value: make([]byte, 6)})
	b[attributesAt+1] |= controlBit
	return inTransaction(producer, b)
}

// commit returns a commit of group's, or with a negative position its tombstone.
func commit(offset int64, group, topic string, position int64, topicID [16]byte) record.Batch {
	key := kmsg.OffsetCommitKey{Version: 1, Group: group, Topic: topic}
	r := record.Record{Key: key.AppendTo(nil)}
	if position >= 0 {
		v := kmsg.OffsetCommitValue{Version: 4, Offset: position, LeaderEpoch: kafkaEpoch, Metadata: "m", TopicID: topicID}
		r.Value = v.AppendTo(nil)
	}
	return build(offset, r)
}

// broker is a log directory in Kafka's layout.
type broker struct {
	t   *testing.T
	dir string
}

func newBroker(t *testing.T) broker { return broker{t, t.TempDir()} }

func (k broker) write(name, content string) {
	k.t.Helper()
	name = filepath.Join(k.dir, name)
	succeed(k.t, os.MkdirAll(filepath.Dir(name), 0o700))
	succeed(k.t, os.WriteFile(name, []byte(content), 0o600))
}

func (k broker) segment(partition string, base int64, batches ...record.Batch) {
	k.write(fmt.Sprintf("%s/%020d.log", partition, base), string(slices.Concat(batches...)))
}

func (k broker) topicID(partition string, id [16]byte) {
	k.write(partition+"/partition.metadata", "version: 0\ntopic_id: "+base64.RawURLEncoding.EncodeToString(id[:]))
}

func (k broker) state() map[string]string {
	state := map[string]string{}
	succeed(k.t, filepath.WalkDir(k.dir, func(name string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := e.Info()
		data, _ := os.ReadFile(name) // a directory counts as empty
		state[name] = info.ModTime().String() + string(data)
		return err
	}))
	return state
}

// node is a real engine in memory.
type node struct {
	*engine.Engine
	t       *testing.T
	options engine.Options
}

func withNode(t *testing.T, test func(*testing.T, broker, *node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, options: engine.Options{DataDirs: []string{"/data"}, FS: memfs.New(0), Bucket: membucket.New().Connect(nil)}}
		t.Cleanup(n.stop)
		test(t, newBroker(t), n)
	})
}

func (n *node) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	n.t.Cleanup(cancel)
	return ctx
}

func (n *node) stop() {
	if n.Engine != nil {
		succeed(n.t, n.Close(n.context()))
		n.Engine = nil
	}
}

func (n *node) restart() *node {
	n.t.Helper()
	n.stop()
	var err error
	n.Engine, err = engine.Open(n.context(), n.options)
	succeed(n.t, err)
	return n
}

// restore starts the node again with an empty disk.
func (n *node) restore() *node {
	n.stop()
	n.options.FS = memfs.New(0)
	return n.restart()
}

// importFrom runs an import in a process of its own, and checks that it leaves its sources alone.
func (n *node) importFrom(brokers ...broker) *Plan {
	n.t.Helper()
	var sources []string
	for _, k := range brokers {
		sources = append(sources, k.dir)
		defer func(before map[string]string) {
			if !maps.Equal(before, k.state()) {
				n.t.Error("the import changed its source")
			}
		}(k.state())
	}
	plan, err := Survey(n.context(), Options{Sources: sources})
	succeed(n.t, err)
	succeed(n.t, plan.Run(n.context(), n.restart().Engine))
	n.restart()
	return plan
}

func (n *node) log(name string) *tiering.Log {
	n.t.Helper()
	topic, number, _ := engine.SplitPartitionName(name)
	t, err := n.Topic(topic)
	succeed(n.t, err)
	return t.Partitions[number]
}

// holds checks a partition's bounds, and that it has exactly these numbered records.
func (n *node) holds(name string, start, end int64, want ...int64) {
	n.t.Helper()
	b, err := n.log(name).Bounds(n.context())
	if err != nil || b.Start != start || b.End != end {
		n.t.Fatalf("%s has the bounds %+v, want [%d, %d): %v", name, b, start, end, err)
	}
	var got []int64
	for r, err := range n.log(name).Records(n.context(), tiering.Query{From: start, Epoch: -1, To: -1}) {
		succeed(n.t, err)
		if got = append(got, r.Offset); string(r.Value) != value(r.Offset) || r.Timestamp != timestamp(r.Offset) || r.Epoch >= n.Topics()[0].Assignment(0).Epoch {
			n.t.Fatalf("%s holds %+v", name, r)
		}
	}
	if !slices.Equal(got, want) {
		n.t.Fatalf("%s holds the offsets %v, want %v", name, got, want)
	}
}

func (n *node) append(topic string) {
	n.t.Helper()
	t, err := n.EnsureTopic(topic)
	succeed(n.t, err)
	_, err = n.Append(n.context(), t, []engine.Outgoing{{Record: record.Record{Value: []byte("foreign")}}}, true)
	succeed(n.t, err)
}
