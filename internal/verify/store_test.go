package verify

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/remote"
)

// eachHarm runs a test with an object removed, and with it corrupted.
func eachHarm(t *testing.T, test func(t *testing.T, n *node, harm func(key string))) {
	t.Run("missing", func(t *testing.T) {
		withNode(t, func(t *testing.T, n *node) { test(t, n, func(key string) { n.remove(key) }) })
	})
	t.Run("corrupt", func(t *testing.T) {
		withNode(t, func(t *testing.T, n *node) { test(t, n, func(key string) { n.flipObject(key, 30) }) })
	})
}

// withUnshipped leaves a crashed node with 14 records, the last three on its disk alone.
func (n *node) withUnshipped() *node {
	n.stocked(kept).offline.Store(true)
	n.fill(3)
	n.crash()
	return n
}

func TestCatalogIsRebuiltFromTheJournal(t *testing.T) {
	eachHarm(t, func(t *testing.T, n *node, harm func(string)) {
		n.withUnshipped()
		harm(catalogKey)
		n.repair(catalogKey, false)
		if got := n.start().topic().Overrides; !maps.Equal(got, kept) {
			t.Errorf("the topic's settings are %v", got)
		}
		n.stop().recovered(14)
	})
}

func TestCatalogIsRebuiltFromTheFoldersAlone(t *testing.T) {
	eachHarm(t, func(t *testing.T, n *node, harm func(string)) {
		id := n.stocked(kept).topic().ID
		_, err := n.CreateTopic("gone", nil, false)
		succeed(t, err)
		n.ship()
		succeed(t, n.DeleteTopic("gone"))
		time.Sleep(time.Minute)
		n.stop()
		harm(catalogKey)
		n = n.twin()
		n.repair(catalogKey, false)
		topics := n.start().Topics()
		if len(topics) != 1 || topics[0].Name != "recovered-"+id.String() || topics[0].Settings.Retention != -1 {
			t.Fatalf("the topics are %+v", topics)
		}
		if b, err := topics[0].Partitions[0].Bounds(n.context()); b.End != 11 {
			t.Fatalf("the bounds are %+v: %v", b, err)
		}
	})
}

func TestCatalogThatWentBackIsMended(t *testing.T) {
	withNode(t, func(_ *testing.T, n *node) {
		old := n.start().stop().bucket.Bytes(catalogKey)
		n.stocked(kept).stop().bucket.Set(catalogKey, old)
		n.repair(catalogKey, false)
		n.twin().start().holds(11)
	})
}

func TestNodeRecordIsRebuilt(t *testing.T) {
	for _, withDisk := range []bool{true, false} {
		eachHarm(t, func(t *testing.T, n *node, harm func(string)) {
			for range 10 { // so that the tails' keys do not sort by epoch
				n.start().stop()
			}
			n.withUnshipped()
			before := n.start().Topics()[0].Assignment(0).Epoch
			n.offline.Store(true)
			n.fill(1)
			n.crash()
			harm(nodeKey(0))
			if !withDisk {
				n = n.twin()
			}
			n.repair(nodeKey(0), false)
			if now := n.start().Topics()[0].Assignment(0).Epoch; now <= before {
				t.Errorf("the leader epoch went from %d to %d", before, now)
			}
			b, err := n.topic().Partitions[0].Bounds(n.context())
			if err != nil || b.End < 11 || withDisk && b.End != 15 {
				t.Fatalf("the bounds are %+v: %v", b, err)
			}
			n.stop().recovered(b.End)
		})
	}
}

func TestNodeRecordThatWentBackIsRebuilt(t *testing.T) {
	withNode(t, func(_ *testing.T, n *node) {
		old := n.start().stop().bucket.Bytes(nodeKey(0))
		n.start().stop().stocked(kept).stop().bucket.Set(nodeKey(0), old)
		n.repair(nodeKey(0), false)
		n.keepsAside(old)
		n.recovered(11)
	})
}

func TestJournalIsRebuilt(t *testing.T) {
	for _, corrupt := range []bool{true, false} {
		withNode(t, func(t *testing.T, n *node) {
			n.stocked(kept).offline.Store(true)
			n.fill(3)
			_, err := n.CreateTopic("young", nil, false)
			succeed(t, err)
			time.Sleep(2 * time.Second)
			n.crash()
			name := filepath.Join(n.dir, journalName)
			if corrupt {
				defer n.keepsAside(n.flipFile(name, 90))
			} else {
				succeed(t, os.Remove(name))
			}
			n.repair(name, false)
			if _, err := n.start().Topic("young"); err != nil {
				t.Error(err)
			}
			n.stop().recovered(14)
		})
	}
}

func TestEveryDocumentIsLostAtOnce(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.stocked(evicted).stop().remove(n.keys(".json")...)
		succeed(t, os.Remove(filepath.Join(n.dir, journalName)))
		n.repair(catalogKey, false)
		n.recovered(11)
	})
}

// withTail leaves a crashed node whose offsets 0 to 2 are in a tail object each.
func (n *node) withTail() []string {
	_, err := n.start().CreateTopic("t", nil, false)
	succeed(n.t, err)
	for range 3 {
		n.fill(1)
		n.ship()
	}
	n.crash()
	return n.keys("tail/")
}

func TestTailIsHealedFromTheDisk(t *testing.T) {
	eachHarm(t, func(_ *testing.T, n *node, harm func(string)) {
		key := n.withTail()[1]
		harm(key)
		n.repair(key, false)
		n.recovered(3)
	})
	withNode(t, func(_ *testing.T, n *node) {
		key := n.withTail()[2]
		damaged := n.flipObject(key, -5)
		n.repair(key, false)
		n.keepsAside(damaged)
		restored := n.twin().start()
		restored.holds(3)
		restored.stop()
	})
}

func TestTailWithoutTheDiskLosesOnlyWhatIsDamaged(t *testing.T) {
	eachHarm(t, func(_ *testing.T, n *node, harm func(string)) {
		key := n.withTail()[1]
		harm(key)
		n = n.twin()
		n.reportsLoss(n.repair(key, true), Offsets{1, 2})
		n.recovered(3, 1)
	})
	withNode(t, func(_ *testing.T, n *node) {
		key := n.withTail()[2]
		n.flipObject(key, 30)
		n = n.twin()
		n.reportsLoss(n.repair(key, true), Offsets{2, -1})
		n.recovered(2)
	})
}

func TestBucketIsCheckedBesideAServerWithoutWriting(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.options.DeleteAfter, n.options.CheckInterval = time.Millisecond, time.Second
		n.stocked(settings.Overrides{"segment.bytes": "1KiB", "retention.records": "12", "durability": "page-cache"})
		options := n.options
		options.Bucket = n.bucket.Connect(func(r membucket.Request) membucket.Fault {
			if r.Op != membucket.Get && r.Op != membucket.List {
				t.Errorf("a check sent %s for %s", r.Op, r.Key)
				return membucket.Fault{Err: remote.ErrDenied}
			}
			return membucket.Fault{Delay: 900 * time.Millisecond}
		})
		done := make(chan struct{})
		go func() {
			defer close(done)
			for range 4 {
				r, err := Run(n.context(), Options{Node: options})
				if err != nil || r.DiskChecked || r.Count(Damage)+r.Count(Lost) > 0 || !strings.Contains(describe(r), "needs its lock") {
					t.Errorf("%v:\n%s", err, describe(r))
				}
			}
		}()
		for {
			select {
			case <-done:
				return
			default:
				n.fill(1)
				n.ship()
			}
		}
	})
}

func TestRepairNeverRacesAWriter(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.remove(n.stocked(kept).keys(objectSuffix)[0])
		if _, err := Run(n.context(), Options{Node: n.options, Repair: true}); !errors.Is(err, vfs.ErrLocked) {
			t.Errorf("on the server's disk: %v", err)
		}
		if r := n.twin().expect(true, 1, false); !strings.Contains(describe(r), "running writer") || len(r.Repair.Actions) > 0 {
			t.Error(describe(r))
		}
		n.fill(1)
		n.ship()
	})
}

func TestRepairFencesAWriterThatWasCutOff(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.stocked(kept).offline.Store(true)
		key := n.keys(manifestName)[0]
		n.flipObject(key, 150)
		n.twin().expect(true, 0, false)
		n.fill(1)
		before := n.bucket.Bytes(key)
		n.offline.Store(false)
		<-n.Done()
		if string(n.bucket.Bytes(key)) != string(before) {
			t.Error("the old writer changed the manifest")
		}
		n.crash()
		n.recovered(12) // its disk is still the store's own
	})
}

func TestWrongBucketIsRefused(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.stocked(kept).stop()
		other := newNode(t, membucket.New()).stocked(kept).stop()
		headless := newNode(t, membucket.New()).stocked(kept).stop()
		headless.remove(catalogKey)
		for _, wrong := range []*node{other, headless, newNode(t, membucket.New())} {
			options, before := n.options, wrong.state()
			options.Bucket = wrong.options.Bucket
			if _, err := Run(n.context(), Options{Node: options, Repair: true}); !errors.Is(err, engine.ErrOtherStore) || !maps.Equal(before, wrong.state()) {
				t.Errorf("a repair against the wrong bucket gave %v", err)
			}
		}
	})
}

func TestEverySlotIsCheckedAndRepaired(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.options.Slots = 3
		n.stocked(kept)
		second := n.twin().stocked(evicted).stop()
		n.stop()
		n.remove(n.keys(objectSuffix)[0], "1/"+nodeKey(0), n.keys(manifestName)[1])
		for _, f := range n.expect(false, 3, false).Findings {
			if want := strings.HasSuffix(f.Where, objectSuffix); (*f.Slot == 0) != want {
				t.Errorf("%s is reported in slot %d", f.Where, *f.Slot)
			}
		}
		n.expect(true, 0, false)
		n.start().holds(11)
		second.start().holds(11)
	})
}
