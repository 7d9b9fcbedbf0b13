package verify

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/cluster/memstore"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// noDisk is the id of a node that has never run.
const noDisk = 9

var trio = []int32{0, 1, 2}

// members is three real nodes, with topics "t" and "u" of one partition each.
type members struct {
	*clustertest.Cluster
	t *testing.T
	// end is that of both topics.
	end int64
}

// withCluster begins with 11 records in each topic: three segment objects, and two records in a tail.
func withCluster(t *testing.T, overrides settings.Overrides, test func(*members)) {
	synctest.Test(t, func(t *testing.T) {
		m := &members{t: t, Cluster: clustertest.Start(t, len(trio), func(o *cluster.Options) { o.Engine.Lease = 3 * time.Second })}
		for _, name := range []string{"t", "u"} {
			_, err := m.Node(0).Engine().CreateTopic(name, overrides, false)
			succeed(t, err)
		}
		m.AwaitInSync()
		synctest.Wait() // for the leaders' claims, as in node.fill
		m.fill(11)
		m.ship()
		test(m)
	})
}

func (m *members) leader(name string) (*engine.Engine, *engine.Topic) {
	m.t.Helper()
	for _, id := range trio {
		if node := m.Node(id); node != nil {
			if topic, err := node.Engine().Topic(name); err == nil && topic.Leads(0) {
				return node.Engine(), topic
			}
		}
	}
	m.t.Fatalf("%s has no leader", name)
	return nil, nil
}

func (m *members) fill(count int) {
	m.t.Helper()
	for range count {
		for _, name := range []string{"t", "u"} {
			e, topic := m.leader(name)
			_, err := e.Append(m.t.Context(), topic, []engine.Outgoing{{Record: record.Record{Value: []byte(numbered(m.end))}}}, true)
			succeed(m.t, err)
		}
		m.end++
	}
}

func (m *members) ship() {
	m.t.Helper()
	time.Sleep(time.Second)
	for _, id := range trio {
		if node := m.Node(id); node != nil {
			succeed(m.t, node.Engine().Flush(m.t.Context()))
		}
	}
}

func (m *members) killAll() {
	for _, id := range trio {
		m.Kill(id)
	}
}

func (m *members) stopAll() {
	m.t.Helper()
	for _, id := range trio {
		m.Stop(id)
	}
}

func (m *members) startAll() {
	m.t.Helper()
	for _, id := range trio {
		m.Start(id)
	}
	m.AwaitInSync()
}

// loseAllButTheBucket empties the disks and etcd.
func (m *members) loseAllButTheBucket() {
	for _, id := range trio {
		m.Wipe(id)
	}
	m.Etcd.Close()
	m.Etcd = memstore.New()
}

func (m *members) holds(name string) {
	m.t.Helper()
	_, topic := m.leader(name)
	var next int64
	for r, err := range topic.Partitions[0].Records(m.t.Context(), tiering.Query{Epoch: -1, To: -1}) {
		if succeed(m.t, err); r.Offset != next || string(r.Value) != numbered(next) {
			m.t.Fatalf("%s has %q at offset %d, where offset %d belongs", name, r.Value, r.Offset, next)
		}
		next++
	}
	if next != m.end {
		m.t.Fatalf("%s ends at %d, want %d", name, next, m.end)
	}
}

// recovered checks the cluster, then that it goes on, and then a rebuild from the bucket alone.
func (m *members) recovered() {
	m.t.Helper()
	m.startAll()
	m.holds("t")
	m.holds("u")
	m.fill(4)
	time.Sleep(40 * time.Second) // a round of the collector
	m.stopAll()
	for _, id := range trio {
		m.expect(m.on(id), 0)
	}
	m.loseAllButTheBucket()
	m.startAll()
	m.holds("t")
	m.holds("u")
}

func (m *members) on(id int32) Options {
	return Options{Node: engine.Options{DataDirs: []string{"/data"}, FS: m.Disk(id), Bucket: m.Bucket.Connect(nil), Lease: 3 * time.Second}}
}

// expect runs verify, and checks the damage that it ends with. -1 is any but none.
func (m *members) expect(o Options, damage int, mentions ...string) Report {
	m.t.Helper()
	before := m.files(o.Node.FS, "/data")
	report, err := Run(m.t.Context(), o)
	succeed(m.t, err)
	text := describe(report)
	missing := slices.ContainsFunc(mentions, func(want string) bool { return !strings.Contains(text, want) })
	if got := report.Count(Damage); !report.Cluster || missing || report.Count(Lost) > 0 || got != damage && (damage >= 0 || got == 0) {
		m.t.Fatalf("with repair=%t, want damage=%d and %q:\n%s", o.Repair, damage, mentions, text)
	}
	if !maps.Equal(before, m.files(o.Node.FS, "/data")) {
		m.t.Fatal("the member's disk was changed")
	}
	return report
}

func (m *members) repair(id int32, where string) {
	m.t.Helper()
	o := m.on(id)
	m.expect(o, -1, where)
	o.Repair = true
	m.expect(o, 0)
}

// refused checks that a repair says why, and leaves the bucket alone.
func (m *members) refused(id int32, why string) {
	m.t.Helper()
	before, o := m.objects(), m.on(id)
	o.Repair = true
	if m.expect(o, -1, why); !maps.Equal(before, m.objects()) {
		m.t.Fatal("a refused repair changed the bucket")
	}
}

func (m *members) client() *remote.Client {
	return remote.NewClient(m.Bucket.Connect(nil), remote.ClientOptions{})
}

func (m *members) catalog() manifest.Catalog {
	m.t.Helper()
	catalog, err := manifest.ReadCatalog(m.t.Context(), m.client())
	succeed(m.t, err)
	return catalog
}

func (m *members) objects() map[string]string {
	objects := map[string]string{}
	for _, key := range m.Bucket.Keys() {
		objects[key] = string(m.Bucket.Bytes(key))
	}
	return objects
}

func (m *members) files(fsys vfs.FS, dir string) map[string]string {
	files := map[string]string{}
	entries, _ := fsys.List(dir) // an empty disk has no such directory
	for _, e := range entries {
		if name := dir + "/" + e.Name; e.Dir {
			maps.Copy(files, m.files(fsys, name))
		} else if e.Name != "lock" {
			data, err := vfs.ReadFile(fsys, name)
			succeed(m.t, err)
			files[name] = string(data)
		}
	}
	return files
}

func (m *members) folder(name string) string {
	_, topic := m.leader(name)
	return fmt.Sprintf("topics/%s/0/", topic.ID)
}

// keys returns those under a prefix, except for seals.
func (m *members) keys(prefix string) []string {
	return slices.DeleteFunc(m.Bucket.Keys(), func(key string) bool { return !strings.HasPrefix(key, prefix) || len(m.Bucket.Bytes(key)) == 16 })
}

func (m *members) flip(key string, position int) {
	m.Bucket.Set(key, flipped(m.Bucket.Bytes(key), position))
}

func (m *members) leaderID(name string) int32 {
	e, _ := m.leader(name)
	return e.NodeID()
}

// failOver has another node lead "t", and ship a record. The old leader stays down.
func (m *members) failOver() (old int32) {
	old = m.leaderID("t")
	m.Kill(old)
	m.AwaitInSync()
	m.fill(1)
	m.ship()
	return old
}
