package verify

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// Both roll a segment every three records.
var (
	kept    = settings.Overrides{"segment.bytes": "1KiB"}
	evicted = settings.Overrides{"segment.bytes": "1KiB", "local.retention.bytes": "0"}
)

// node is a real engine with topic "t", on a temporary directory and a bucket in memory.
type node struct {
	*engine.Engine
	t       *testing.T
	bucket  *membucket.Store
	dir     string
	options engine.Options
	offline atomic.Bool
}

func withNode(t *testing.T, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) { test(t, newNode(t, membucket.New())) })
}

func newNode(t *testing.T, bucket *membucket.Store) *node {
	n := &node{t: t, bucket: bucket, dir: t.TempDir()}
	n.options = engine.Options{DataDirs: []string{n.dir}, Bucket: bucket.Connect(func(membucket.Request) membucket.Fault {
		if n.offline.Load() {
			return membucket.Fault{Err: errors.New("the bucket is down")}
		}
		return membucket.Fault{}
	})}
	t.Cleanup(n.crash)
	return n
}

// twin has the same bucket and an empty disk.
func (n *node) twin() *node {
	other := newNode(n.t, n.bucket)
	other.options.Slots = n.options.Slots
	return other
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n *node) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	n.t.Cleanup(cancel)
	return ctx
}

func (n *node) start() *node {
	n.t.Helper()
	var err error
	n.Engine, err = engine.Open(n.context(), n.options)
	succeed(n.t, err)
	return n
}

func (n *node) stop() *node {
	n.t.Helper()
	succeed(n.t, n.Close(n.context()))
	n.Engine = nil
	return n
}

// crash stops the node with its lease held, and without shipping anything more.
func (n *node) crash() {
	if n.Engine != nil {
		n.offline.Store(true)
		ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		defer cancel()
		_ = n.Close(ctx) // fails, as it must
		n.Engine = nil
		n.offline.Store(false)
	}
}

// stocked starts the node with 11 records: three segment objects and two records in the tail.
func (n *node) stocked(overrides settings.Overrides) *node {
	n.t.Helper()
	_, err := n.start().CreateTopic("t", overrides, false)
	succeed(n.t, err)
	n.fill(11)
	n.ship()
	return n
}

func (n *node) ship() {
	n.t.Helper()
	time.Sleep(time.Second)
	succeed(n.t, n.Flush(n.context()))
}

func (n *node) topic() *engine.Topic {
	n.t.Helper()
	topic, err := n.Topic("t")
	succeed(n.t, err)
	return topic
}

func numbered(offset int64) string { return fmt.Sprintf("%0200d", offset) }

// fill first lets the log claim its manifest. Records from before that are shipped
// at once, which would leave the tail with a copy of what segment objects hold.
func (n *node) fill(count int) {
	n.t.Helper()
	synctest.Wait()
	for range count {
		b, err := n.topic().Partitions[0].Bounds(n.context())
		succeed(n.t, err)
		_, err = n.Append(n.context(), n.topic(), []engine.Outgoing{{Record: record.Record{Value: []byte(numbered(b.End))}}}, true)
		succeed(n.t, err)
	}
}

// holds checks that exactly the offsets below end read, except for the lost ones, which fail.
func (n *node) holds(end int64, lost ...int64) {
	n.t.Helper()
	log := n.topic().Partitions[0]
	b, err := log.Bounds(n.context())
	if err != nil || b.Start != 0 || b.End != end {
		n.t.Fatalf("the bounds are %+v, want [0, %d): %v", b, end, err)
	}
	for offset := range end {
		var got string
		for r, failure := range log.Records(n.context(), tiering.Query{From: offset, Epoch: -1, To: offset + 1}) {
			got, err = string(r.Value), failure
		}
		_, damaged := errors.AsType[*remote.DamageError](err)
		if slices.Contains(lost, offset) && !damaged || !slices.Contains(lost, offset) && got != numbered(offset) {
			n.t.Fatalf("offset %d reads as %q: %v", offset, got, err)
		}
	}
}

// recovered checks the node, then that it goes on, and then a restore from the bucket alone.
func (n *node) recovered(end int64, lost ...int64) {
	n.t.Helper()
	n.start().holds(end, lost...)
	n.fill(4)
	time.Sleep(10 * time.Minute) // long enough for the collector to do any harm
	n.stop()
	n.expect(false, 0, len(lost) > 0)
	n.twin().start().holds(end+4, lost...)
}

// expect runs verify, and checks how it ends. Damage of -1 is any but none.
func (n *node) expect(repair bool, damage int, lost bool) Report {
	n.t.Helper()
	before := n.state()
	report, err := Run(n.context(), Options{Node: n.options, Repair: repair})
	succeed(n.t, err)
	if got := report.Count(Damage); got != damage && (damage >= 0 || got == 0) || (report.Count(Lost) > 0) != lost {
		n.t.Fatalf("with repair=%t, want damage=%d and lost=%t:\n%s", repair, damage, lost, describe(report))
	}
	if !repair && n.Engine == nil && !maps.Equal(before, n.state()) {
		n.t.Fatal("a check changed the disk or the bucket")
	}
	return report
}

// repair checks that damage is found at a place, and that a repair leaves none.
func (n *node) repair(where string, lost bool) Report {
	n.t.Helper()
	found := n.expect(false, -1, false)
	if !slices.ContainsFunc(found.Findings, func(f Finding) bool { return f.Kind == Damage && strings.Contains(f.Where+f.Message, where) }) {
		n.t.Fatalf("no finding names %s:\n%s", where, describe(found))
	}
	return n.expect(true, 0, lost)
}

func describe(r Report) (text string) {
	all := r.Findings
	if r.Repair != nil {
		all = slices.Concat(all, r.Repair.Actions, r.Repair.Remaining)
	}
	for _, f := range all {
		text += fmt.Sprintln(f.Kind, f.Where, f.Offsets, f.Message)
	}
	return text
}

func (n *node) reportsLoss(r Report, want Offsets) {
	n.t.Helper()
	if !slices.ContainsFunc(slices.Concat(r.Repair.Actions, r.Repair.Remaining), func(f Finding) bool { return f.Kind == Lost && *f.Offsets == want }) {
		n.t.Fatalf("%v are not reported as lost:\n%s", want, describe(r))
	}
}

// state has the bytes of every file and object.
func (n *node) state() map[string]string {
	state := map[string]string{}
	for _, key := range n.bucket.Keys() {
		state[key] = string(n.bucket.Bytes(key))
	}
	_ = filepath.WalkDir(n.dir, func(name string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(name) // a directory counts as empty
		state[name] = string(data)
		return nil
	})
	return state
}

// keepsAside checks that these bytes are somewhere under a name for what is set aside.
func (n *node) keepsAside(data []byte) {
	n.t.Helper()
	for name, have := range n.state() {
		if strings.Contains(name, "aside/") && have == string(data) {
			return
		}
	}
	n.t.Fatal("the damaged bytes were not set aside")
}

func (n *node) keys(part string) []string {
	return slices.DeleteFunc(n.bucket.Keys(), func(key string) bool { return !strings.Contains(key, part) || strings.Contains(key, "aside/") })
}

func (n *node) remove(keys ...string) {
	n.t.Helper()
	succeed(n.t, remote.NewClient(n.options.Bucket, remote.ClientOptions{}).Delete(n.context(), keys...))
}

// flipped returns data with a bit changed at a position, which counts from the end if it is negative.
func flipped(data []byte, position int) []byte {
	data = slices.Clone(data)
	data[(position+len(data))%len(data)] ^= 0x10
	return data
}

func (n *node) flipObject(key string, position int) []byte {
	data := flipped(n.bucket.Bytes(key), position)
	n.bucket.Set(key, data)
	return data
}

func (n *node) flipFile(name string, position int) []byte {
	n.t.Helper()
	data, err := os.ReadFile(name)
	succeed(n.t, err)
	data = flipped(data, position)
	succeed(n.t, os.WriteFile(name, data, 0o600))
	return data
}

func (n *node) segment(base int64, suffix string) string {
	return filepath.Join(n.dir, "t-0", fmt.Sprintf("%020d%s", base, suffix))
}
