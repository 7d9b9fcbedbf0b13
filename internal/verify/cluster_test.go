package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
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

func TestASoundClusterRaisesNoAlarm(t *testing.T) {
	for name, overrides := range map[string]settings.Overrides{"kept": kept, "evicted": evicted} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, overrides, func(m *members) {
				m.fill(1) // the old leader's disk is ahead of the bucket, and then behind it
				old := m.failOver()
				for range 4 {
					if r := m.expect(m.on(old), 0); !r.DiskChecked || r.Checked.LocalSegments == 0 || r.Checked.TailObjects == 0 {
						m.t.Fatalf("it checked %+v", r.Checked)
					}
					m.fill(2)
					time.Sleep(11 * time.Second)
				}
				m.fill(1)
				m.killAll()
				for _, id := range trio {
					if r := m.expect(m.on(id), 0); len(r.Findings) > 0 {
						m.t.Fatalf("node %d:\n%s", id, describe(r))
					}
				}
				before, o := m.objects(), m.on(old)
				o.Repair = true
				if m.expect(o, 0); !maps.Equal(before, m.objects()) {
					m.t.Fatal("a repair changed a sound store")
				}
			})
		})
	}
}

func TestAClustersBucketIsRepaired(t *testing.T) {
	// Each case prepares its damage in the running cluster, does it once that is dead, and names the place.
	cases := map[string]func(*members) (where string, damage func()){
		"a lost manifest": func(m *members) (string, func()) {
			key := m.folder("t") + manifestName
			m.failOver()
			return key, func() { m.Bucket.Remove(key) }
		},
		"a corrupt manifest": func(m *members) (string, func()) {
			key := m.folder("t") + manifestName
			return key, func() { m.flip(key, -9) }
		},
		"a manifest from before a failover": func(m *members) (string, func()) {
			key := m.folder("t") + manifestName
			old := m.Bucket.Bytes(key)
			m.failOver()
			return key, func() { m.Bucket.Set(key, old) }
		},
		"a manifest from before an upload": func(m *members) (string, func()) {
			folder := m.folder("t")
			old := m.Bucket.Bytes(folder + manifestName)
			m.fill(6)
			m.ship()
			return folder, func() { m.Bucket.Set(folder+manifestName, old) }
		},
		"a lost node record": func(m *members) (string, func()) {
			key := nodeKey(m.leaderID("t"))
			return key, func() { m.Bucket.Remove(key) }
		},
		"a corrupt node record": func(m *members) (string, func()) {
			key := nodeKey(m.leaderID("u"))
			return key, func() { m.flip(key, -9) }
		},
		"a node record from an earlier run": func(m *members) (string, func()) {
			old := m.objects()
			m.killAll()
			m.startAll()
			m.fill(1)
			m.ship()
			key := nodeKey(m.leaderID("t"))
			return key, func() { m.Bucket.Set(key, []byte(old[key])) }
		},
		"every document lost": func(m *members) (string, func()) {
			m.failOver()
			return catalogKey, func() {
				for _, key := range m.Bucket.Keys() {
					if strings.HasSuffix(key, ".json") {
						m.Bucket.Remove(key)
					}
				}
			}
		},
		"a corrupt catalog": func(m *members) (string, func()) {
			return catalogKey, func() { m.flip(catalogKey, -9) }
		},
		"a catalog from before a change": func(m *members) (string, func()) {
			old := m.Bucket.Bytes(catalogKey)
			_, err := m.Node(0).Engine().AlterTopic("t", func(o settings.Overrides) error {
				o["retention.ms"] = "-1"
				return nil
			}, false)
			succeed(m.t, err)
			m.AwaitInSync()
			return catalogKey, func() { m.Bucket.Set(catalogKey, old) }
		},
		"a damaged segment object": func(m *members) (string, func()) {
			key := m.keys(m.folder("t"))[1]
			return key, func() { m.flip(key, 30) }
		},
		"a damaged run in a tail": func(m *members) (string, func()) {
			key := m.keys(fmt.Sprintf("tail/%d-", m.leaderID("t")))[0]
			return key, func() { m.flip(key, -9) }
		},
	}
	for name, prepare := range cases {
		for _, disks := range []string{"kept", "lost"} {
			t.Run(name+", disks then "+disks, func(t *testing.T) {
				withCluster(t, kept, func(m *members) {
					where, damage := prepare(m)
					on := m.leaderID("t")
					catalog, err := manifest.ReadCatalog(m.t.Context(), remote.NewClient(m.Bucket.Connect(nil), remote.ClientOptions{}))
					succeed(m.t, err)
					m.killAll()
					damage()
					m.repair(on, where)
					mended, err := manifest.ReadCatalog(m.t.Context(), remote.NewClient(m.Bucket.Connect(nil), remote.ClientOptions{}))
					if err != nil || fmt.Sprint(mended) != fmt.Sprint(catalog) {
						m.t.Fatalf("the catalog is %+v, want %+v: %v", mended, catalog, err)
					}
					if disks == "kept" {
						m.recovered()
						return
					}
					m.loseAllButTheBucket()
					m.startAll()
					m.holds("t")
					m.holds("u")
				})
			})
		}
	}
}

func TestLeadersShipAgainWhatAnUnreadableTailObjectHeld(t *testing.T) {
	withCluster(t, nil, func(m *members) {
		key := m.keys(fmt.Sprintf("tail/%d-", m.leaderID("t")))[0]
		m.fill(2)
		m.ship()
		m.killAll()
		m.flip(key, 20)
		m.repair(noDisk, key)
		m.expect(m.on(noDisk), 0, "the next leader ships them again")
		m.recovered()
	})
}

func TestAManifestThatOnlyATailShowsToBeLostIsRebuilt(t *testing.T) {
	withCluster(t, nil, func(m *members) {
		key := m.folder("t") + manifestName
		m.stopAll()
		m.loseAllButTheBucket()
		m.Bucket.Remove(key)
		m.repair(noDisk, key)
		m.recovered()
	})
}

func TestOffsetsThatAMemberEvictedAndTheBucketLostAreRecorded(t *testing.T) {
	withCluster(t, evicted, func(m *members) {
		folder, on := m.folder("t"), m.leaderID("t")
		time.Sleep(time.Minute)
		m.stopAll()
		m.Bucket.Remove(m.keys(folder)[2])
		m.Bucket.Remove(folder + manifestName)
		o := m.on(on)
		o.Repair = true
		report, err := Run(m.t.Context(), o)
		if succeed(m.t, err); report.Count(Damage) > 0 || !strings.Contains(describe(report), "offsets [6, 9) neither tier") {
			m.t.Fatal(describe(report))
		}
		m.startAll()
		m.fill(4)
		m.ship()
	})
}

func TestARunningClusterIsNotRepaired(t *testing.T) {
	withCluster(t, kept, func(m *members) {
		key := m.keys(m.folder("t"))[0]
		m.Stop(0)
		m.Stop(1)
		m.flip(key, 30)
		stopped, o := m.Bucket.Bytes(nodeKey(0)), m.on(0)
		o.Repair = true
		m.expect(o, -1, "nothing was repaired: node 2")
		if err := m.Node(2).Engine().Err(); err != nil || !slices.Equal(stopped, m.Bucket.Bytes(nodeKey(0))) {
			m.t.Fatalf("a node was fenced: %v", err)
		}
	})
}

func TestAMembersDiskIsLeftToReplication(t *testing.T) {
	for _, name := range []string{"/data/t-0/00000000000000000003.log", "/data/journal.json"} {
		t.Run(name[len("/data/"):], func(t *testing.T) {
			withCluster(t, kept, func(m *members) {
				m.stopAll()
				f, err := m.Disk(1).Open(name, os.O_RDWR)
				succeed(m.t, err)
				_, err = f.WriteAt([]byte("rot"), 100)
				succeed(m.t, errors.Join(err, f.Close()))
				m.refused(1, "replication refills it")
				m.Wipe(1)
				m.recovered()
			})
		})
	}
}

func TestACatalogIsNotTakenFromAJournalThatIsBehind(t *testing.T) {
	changes := map[string]func(*engine.Engine) error{
		"a new topic": func(e *engine.Engine) error {
			_, err := e.CreateTopic("new", nil, false)
			return err
		},
		"a deleted topic": func(e *engine.Engine) error { return e.DeleteTopic("old") },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			withCluster(t, kept, func(m *members) {
				_, err := m.Node(0).Engine().CreateTopic("old", nil, false)
				succeed(m.t, err)
				m.AwaitInSync()
				m.Stop(2)
				succeed(m.t, change(m.Node(0).Engine()))
				time.Sleep(40 * time.Second)
				m.killAll()
				m.Bucket.Remove(catalogKey)
				m.refused(2, "each member's disk")
				m.refused(noDisk, "--disks-lost")
				m.repair(0, catalogKey)
				m.recovered()
			})
		})
	}
}

func TestACatalogIsMadeAnewOnceEveryDiskIsGone(t *testing.T) {
	withCluster(t, kept, func(m *members) {
		m.failOver()
		_, topic := m.leader("t")
		m.killAll()
		m.Bucket.Remove(catalogKey)
		o := m.on(noDisk)
		o.Repair, o.DisksLost = true, true
		m.expect(o, 0, "start on empty disks")
		if _, err := Run(context.Background(), m.on(0)); !errors.Is(err, engine.ErrOtherStore) {
			m.t.Fatalf("an old disk gives %v", err)
		}
		m.loseAllButTheBucket()
		m.startAll()
		name := "recovered-" + topic.ID.String()
		m.holds(name)
		if _, now := m.leader(name); now.Assignment(0).Epoch <= topic.Assignment(0).Epoch {
			m.t.Fatalf("the leader epoch fell from %d to %d", topic.Assignment(0).Epoch, now.Assignment(0).Epoch)
		}
	})
}
