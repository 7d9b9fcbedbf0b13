package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

var errBucketDown = errors.New("the bucket is down")

// tiny rolls a segment every few records, and evicts it as soon as it may.
var tiny = settings.Overrides{"segment.bytes": "1KiB", "local.retention.bytes": "0"}

// machine is a disk and a connection to a bucket, on which a node can be started again and again.
type machine struct {
	*Engine
	t       *testing.T
	bucket  *membucket.Store
	fs      *memfs.FS
	options Options
	faults  atomic.Pointer[func(membucket.Request) membucket.Fault]
}

// inBubble runs a test in virtual time, with a machine that is not started yet.
func inBubble(t *testing.T, test func(*testing.T, *machine)) {
	synctest.Test(t, func(t *testing.T) { test(t, newMachine(t, membucket.New())) })
}

func newMachine(t *testing.T, bucket *membucket.Store) *machine {
	m := &machine{t: t, bucket: bucket, fs: memfs.New(0)}
	m.options = Options{DataDirs: []string{"/data"}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
	t.Cleanup(m.kill)
	return m
}

// twin returns a machine with the same configuration and an empty disk.
func (m *machine) twin() *machine {
	other := newMachine(m.t, m.bucket)
	other.options = m.options
	return other
}

func (m *machine) fail(hook func(membucket.Request) membucket.Fault) { m.faults.Store(&hook) }

func (m *machine) outage() {
	m.fail(func(membucket.Request) membucket.Fault { return membucket.Fault{Err: errBucketDown} })
}

func (m *machine) mend() { m.faults.Store(nil) }

func (m *machine) tryStart(patience time.Duration) error {
	o := m.options
	o.FS = m.fs
	o.Bucket = m.bucket.Connect(func(r membucket.Request) membucket.Fault {
		if hook := m.faults.Load(); hook != nil {
			return (*hook)(r)
		}
		return membucket.Fault{}
	})
	e, err := Open(within(m.t, patience), o)
	m.Engine = e
	return err
}

func (m *machine) start() *machine {
	m.t.Helper()
	succeed(m.t, m.tryStart(time.Minute))
	return m
}

func (m *machine) stop() {
	m.t.Helper()
	succeed(m.t, m.Close(within(m.t, time.Minute)))
	m.Engine = nil
}

// kill ends the process with no chance to ship or save anything.
func (m *machine) kill() {
	if m.Engine != nil {
		m.fs = m.fs.Kill()
		m.manager.Stop(errors.New("killed"))
		_ = m.Close(context.Background()) // fails, as it must
		m.Engine = nil
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failWith(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func (m *machine) create(name string, overrides ...settings.Overrides) *Topic {
	m.t.Helper()
	merged := settings.Overrides{}
	for _, o := range overrides {
		maps.Copy(merged, o)
	}
	t, err := m.CreateTopic(name, merged, false)
	succeed(m.t, err)
	return t
}

func (m *machine) log(topic string) *tiering.Log {
	m.t.Helper()
	t, err := m.Topic(topic)
	succeed(m.t, err)
	return t.Partitions[0]
}

func (m *machine) bounds(topic string) tiering.Bounds {
	m.t.Helper()
	b, err := m.log(topic).Bounds(within(m.t, time.Minute))
	succeed(m.t, err)
	return b
}

func (m *machine) tryAppend(topic string, records ...record.Record) ([]Placed, error) {
	t, err := m.Topic(topic)
	if err != nil {
		return nil, err
	}
	outgoing := make([]Outgoing, len(records))
	for i, r := range records {
		outgoing[i].Record = r
	}
	return m.Append(within(m.t, time.Minute), t, outgoing, true)
}

// numbered is the value that fill gives the record at an offset.
func numbered(offset int64) []byte { return fmt.Appendf(nil, "%0200d", offset) }

// fill appends numbered records to partition 0, a batch each.
func (m *machine) fill(topic string, count int64) {
	m.t.Helper()
	for end := m.bounds(topic).End; count > 0; count, end = count-1, end+1 {
		_, err := m.tryAppend(topic, record.Record{Value: numbered(end)})
		succeed(m.t, err)
	}
}

// tryRead reads numbered records from an offset, and returns the offset that it reached.
func (m *machine) tryRead(topic string, from int64) (int64, error) {
	m.t.Helper()
	for r, err := range m.log(topic).Records(within(m.t, time.Minute), tiering.Query{From: from, Epoch: -1, To: -1}) {
		if err != nil {
			return from, err
		}
		if r.Offset != from || string(r.Value) != string(numbered(from)) {
			m.t.Fatalf("wanted offset %d, read %d with the value %s", from, r.Offset, strings.TrimLeft(string(r.Value), "0"))
		}
		from++
	}
	return from, nil
}

// holds checks that a topic is exactly the numbered records [from, to).
func (m *machine) holds(topic string, from, to int64) {
	m.t.Helper()
	if start := m.bounds(topic).Start; start != from {
		m.t.Fatalf("%s starts at %d, want %d", topic, start, from)
	}
	if end, err := m.tryRead(topic, from); err != nil || end != to {
		m.t.Fatalf("%s reads up to %d, want %d: %v", topic, end, to, err)
	}
}

func (m *machine) keys(part string) []string {
	return slices.DeleteFunc(m.bucket.Keys(), func(key string) bool { return !strings.Contains(key, part) })
}

// files lists the files under a directory of the disk.
func (m *machine) files(dir string) (names []string) {
	entries, _ := m.fs.List(dir) // a missing directory has none
	for _, e := range entries {
		if e.Dir {
			names = append(names, m.files(dir+"/"+e.Name)...)
		} else {
			names = append(names, dir+"/"+e.Name)
		}
	}
	return names
}

func (m *machine) flipFile(name string, position func(size int) int) {
	m.t.Helper()
	data, err := vfs.ReadFile(m.fs, name)
	succeed(m.t, err)
	data[position(len(data))] ^= 0x10
	succeed(m.t, vfs.WriteFile(m.fs, name, data))
}

func (m *machine) flipObject(key string, position func(size int) int) {
	data := m.bucket.Bytes(key)
	data[position(len(data))] ^= 0x10
	m.bucket.Set(key, data)
}

func middle(size int) int { return size / 2 }

func refuseWrites(r membucket.Request) membucket.Fault {
	if r.Op == membucket.Get {
		return membucket.Fault{}
	}
	return membucket.Fault{Err: errBucketDown}
}
