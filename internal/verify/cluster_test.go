package verify

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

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

func TestASlowCheckBesideABusyClusterRaisesNoAlarm(t *testing.T) {
	withCluster(t, evicted, func(m *members) {
		random, o := rand.New(rand.NewPCG(1, 2)), m.on(noDisk)
		var mu sync.Mutex
		o.Node.Bucket = m.Bucket.Connect(func(membucket.Request) membucket.Fault {
			mu.Lock()
			defer mu.Unlock()
			return membucket.Fault{Delay: time.Duration(random.IntN(3000)) * time.Millisecond}
		})
		for _, id := range trio {
			var report Report
			done := make(chan error)
			go func() {
				var err error
				report, err = Run(m.t.Context(), o)
				done <- err
			}()
			for step := range 40 {
				if m.fill(1); step == 2+3*int(id) {
					m.Kill(id)
					m.AwaitInSync()
				}
				m.ship()
			}
			if err := <-done; err != nil || report.Count(Damage)+report.Count(Lost) > 0 {
				m.t.Fatalf("%v:\n%s", err, describe(report))
			}
			m.Start(id)
			m.AwaitInSync()
		}
	})
}

func TestAStoreThatGrewIsRepairedBeforeAndAfterItsFirstLeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &members{t: t, Cluster: clustertest.Start(t, 0, nil), end: 11}
		single, err := engine.Open(t.Context(), m.on(0).Node)
		succeed(t, err)
		var key string
		for _, name := range []string{"t", "u"} {
			topic, err := single.CreateTopic(name, kept, false)
			succeed(t, err)
			for offset := range m.end {
				_, err := single.Append(t.Context(), topic, []engine.Outgoing{{Record: record.Record{Value: []byte(numbered(offset))}}}, true)
				succeed(t, err)
			}
			key = fmt.Sprintf("topics/%s/0/%s", topic.ID, manifestName)
		}
		succeed(t, single.Close(t.Context()))
		_, _, err = manifest.OpenClusterStore(t.Context(), m.client())
		succeed(t, err)
		m.expect(m.on(0), 0)
		m.Bucket.Remove(key)
		m.repair(0, key)
		m.startAll()
		m.fill(1)
		m.stopAll()
		m.Bucket.Remove(key)
		m.repair(1, key)
		m.recovered()
	})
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
					catalog := m.catalog()
					m.killAll()
					damage()
					m.repair(on, where)
					if mended := m.catalog(); !reflect.DeepEqual(mended, catalog) {
						m.t.Fatalf("the catalog is %+v, want %+v", mended, catalog)
					}
					ids, err := manifest.ListNodes(m.t.Context(), m.client())
					succeed(m.t, err)
					for _, id := range append(ids, on) {
						if node, err := manifest.ReadNode(m.t.Context(), m.client(), id); err != nil || node.ID != id || !node.Member || !node.Released {
							m.t.Fatalf("the record of node %d is %+v: %v", id, node, err)
						}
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

func TestTheOldestObjectOfALostManifestIsRefilledFromAMember(t *testing.T) {
	withCluster(t, kept, func(m *members) {
		folder := m.folder("t")
		m.stopAll()
		m.Bucket.Remove(m.keys(folder)[0])
		m.Bucket.Remove(folder + manifestName)
		o := m.on(trio[0])
		o.Repair = true
		if report, err := Run(m.t.Context(), o); err != nil || report.Count(Lost) > 0 {
			m.t.Fatalf("%v\n%s", err, describe(report))
		}
		for _, id := range trio {
			m.Wipe(id)
		}
		m.startAll()
		_, topic := m.leader("t")
		next := int64(0)
		for r, err := range topic.Partitions[0].Records(m.t.Context(), tiering.Query{Epoch: -1, To: -1}) {
			if err != nil || r.Offset != next {
				m.t.Fatalf("offset %d is %d: %v", next, r.Offset, err)
			}
			next++
		}
		if next != m.end {
			m.t.Errorf("read %d of %d records", next, m.end)
		}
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
		if _, err := Run(m.t.Context(), m.on(0)); !errors.Is(err, engine.ErrOtherStore) {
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
