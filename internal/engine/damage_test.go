package engine

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

var keptLocally = settings.Overrides{"segment.bytes": "1KiB"}

// positions are the places in a file at which a bit is flipped.
var positions = []func(size int) int{
	func(int) int { return 0 }, func(size int) int { return min(7, size-1) }, func(size int) int { return size / 3 },
	middle, func(size int) int { return size - 1 },
}

// stocked returns a stopped machine whose topic is in segment objects, in the tail and on the disk.
func stocked(m *machine) *machine {
	m.options.Logger = nil
	m.start().create("t", keptLocally)
	m.fill("t", 8)
	time.Sleep(time.Second)
	m.stop()
	return m
}

// TestDamageOnTheDiskIsMended flips a bit in each file of a partition. The
// bucket has every record, so every record must read.
func TestDamageOnTheDiskIsMended(t *testing.T) {
	var files []string
	inBubble(t, func(_ *testing.T, m *machine) { files = stocked(m).files("/data/t-0") })
	for _, name := range files {
		t.Run(name, func(t *testing.T) {
			for _, position := range positions {
				inBubble(t, func(t *testing.T, m *machine) {
					if data, _ := vfs.ReadFile(stocked(m).fs, name); len(data) == 0 {
						return
					}
					m.flipFile(name, position)
					m.start().holds("t", 0, 8)
					m.fill("t", 4)
					time.Sleep(time.Minute)
					m.stop()
					m.twin().start().holds("t", 0, 12)
				})
			}
		})
	}
}

// TestDamageInTheBucketIsLocated flips a bit in each object, and restores from
// the bucket alone. A read is right or names the object, and nothing is deleted.
func TestDamageInTheBucketIsLocated(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		intact := stocked(m).bucket
		for _, key := range intact.Keys() {
			for _, position := range positions {
				restored := m.twin()
				restored.bucket = copyOf(intact)
				restored.flipObject(key, position)
				end, err := int64(0), restored.tryStart(time.Minute)
				if err == nil {
					end, err = restored.tryRead("t", 0)
				}
				if err != nil || end != 8 {
					if err == nil || !strings.Contains(err.Error(), key) {
						t.Fatalf("with %s damaged, a read ended at %d: %v", key, end, err)
					}
					time.Sleep(20 * time.Minute)
					if restored.bucket.Bytes(key) == nil {
						t.Errorf("%s was deleted", key)
					}
				}
				restored.kill()
			}
		}
	})
}

func copyOf(bucket *membucket.Store) *membucket.Store {
	c := membucket.New()
	for _, key := range bucket.Keys() {
		c.Set(key, bucket.Bytes(key))
	}
	return c
}

func TestDamageBeyondRepairIsReportedForItsRange(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", keptLocally)
		m.outage()
		m.fill("t", 8)
		m.kill()
		m.flipFile("/data/t-0/00000000000000000000.log", middle)
		m.mend()
		m.start().stop()
		if len(m.files("/data/set-aside/t-0")) == 0 {
			t.Error("the damaged segment was not set aside")
		}
		for _, m := range []*machine{m, m.twin()} {
			if end, err := m.start().tryRead("t", 0); end != 1 || err == nil {
				t.Errorf("a read ended at %d: %v", end, err)
			}
			if end, err := m.tryRead("t", 2); end != 8 {
				t.Errorf("a read after the damage ended at %d: %v", end, err)
			}
			m.stop()
		}
	})
}

// earlyManifest starts the machine with four records, and returns the manifest that names their first segment.
func (m *machine) earlyManifest() (key string, data []byte) {
	m.t.Helper()
	m.start().create("t", tiny)
	m.fill("t", 4)
	time.Sleep(time.Second)
	key = m.keys("manifest.json")[0]
	return key, m.bucket.Bytes(key)
}

func TestManifestThatWentBackIsNotBuiltOn(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		key, old := m.earlyManifest()
		m.fill("t", 10)
		time.Sleep(time.Second)
		m.stop()
		objects := m.keys(".log.zst")

		m.bucket.Set(key, old)
		if _, err := m.start().tryRead("t", 0); err == nil || !strings.Contains(err.Error(), "verify --repair") {
			t.Errorf("a read gave %v", err)
		}
		time.Sleep(time.Hour)
		if left := m.keys(".log.zst"); !slices.Equal(left, objects) {
			t.Errorf("the objects went from %v to %v", objects, left)
		}
	})
}

func TestManifestThatWentBackUnderItsWriterCausesNoStormOfUploads(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.options.Logger = nil
		key, old := m.earlyManifest()
		m.fill("t", 3)
		time.Sleep(time.Second)
		latest, objects := m.bucket.Bytes(key), len(m.keys(".log.zst"))

		m.bucket.Set(key, old)
		m.fill("t", 3)
		time.Sleep(10 * time.Minute)
		if added := len(m.keys(".log.zst")) - objects; added < 2 || added > 10 {
			t.Errorf("one segment was uploaded %d times", added)
		}
		time.Sleep(2 * time.Hour)
		m.bucket.Set(key, latest)
		time.Sleep(11 * time.Minute)
		if b := m.bounds("t"); b.LocalStart != b.End { // the last segment has rolled on age
			t.Errorf("with the manifest back, the disk still starts at %d", b.LocalStart)
		}
		m.fill("t", 1)
		m.stop()
		m.twin().start().holds("t", 0, 11)
	})
}

func TestManifestThatWentBackUnderItsWriterCausesNoStormOfMerges(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.options.Logger = nil
		m.start().create("t", settings.Overrides{"segment.bytes": "1MiB", "segment.ms": "1s"})
		var old []byte
		for i := range 9 {
			m.fill("t", 1)
			time.Sleep(2500 * time.Millisecond)
			if i == 2 {
				old = m.bucket.Bytes(m.keys("manifest.json")[0])
			}
		}
		m.bucket.Set(m.keys("manifest.json")[0], old)
		time.Sleep(time.Hour)

		objects := len(m.keys(".log.zst"))
		var sweeps atomic.Int32
		m.fail(func(r membucket.Request) membucket.Fault {
			if r.Op == membucket.List && strings.HasPrefix(r.Key, "topics/") && r.Key != "topics/" {
				sweeps.Add(1)
			}
			return membucket.Fault{}
		})
		time.Sleep(time.Hour)
		if merges := len(m.keys(".log.zst")) - objects; merges < 1 || merges > 7 || sweeps.Load() < 1 || sweeps.Load() > 7 {
			t.Errorf("an hour had %d merges and %d sweeps", merges, sweeps.Load())
		}
	})
}

func TestDamagedSegmentIsSetAsideOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", settings.Overrides{"segment.bytes": "4KiB"})
		m.fill("t", 5)
		m.stop()
		m.flipFile("/data/t-0/00000000000000000000.log", middle)
		m.start()
		time.Sleep(time.Second)
		m.fail(refuseWrites)
		m.fill("t", 15)
		time.Sleep(10 * time.Minute)
		if copies := m.files("/data/set-aside"); len(copies) != 1 {
			t.Errorf("there are %d copies", len(copies))
		}
	})
}

func TestWhatIsSetAsideCausesNoStormOfRolls(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.options.DiskBytes = 10 << 20
		succeed(t, m.fs.MkdirAll("/data/set-aside"))
		succeed(t, vfs.WriteFile(m.fs, "/data/set-aside/old", make([]byte, 7<<20)))
		m.start().create("t")
		for range 50 {
			m.fill("t", 1)
			time.Sleep(time.Second)
		}
		if objects := m.keys(".log.zst"); len(objects) > 0 {
			t.Errorf("10 KB of records became %d objects", len(objects))
		}
	})
}

func TestLookupByTimeDoesNotPassOverLostRecords(t *testing.T) {
	// Only the checkpoint knows the timestamps of what is damaged.
	for _, checkpointToo := range []bool{false, true} {
		inBubble(t, func(t *testing.T, m *machine) {
			m.start().create("t", tiny)
			m.outage()
			for i := range int64(8) {
				_, err := m.tryAppend("t", record.Record{Timestamp: 100 + i, Value: numbered(i)})
				succeed(t, err)
			}
			m.kill()
			m.flipFile("/data/t-0/00000000000000000000.log", func(size int) int { return size - 9 })
			if checkpointToo {
				succeed(t, m.fs.Remove("/data/t-0/tierlog.checkpoint"))
			}
			m.mend()
			m.start().stop()
			log := m.twin().start().log("t")
			if r, _, err := log.OffsetForTime(t.Context(), 102); err == nil {
				t.Errorf("the record at time 102 is lost, but the lookup gave offset %d", r.Offset)
			}
			if r, _, err := log.OffsetForTime(t.Context(), 104); err != nil || r.Offset != 4 {
				t.Errorf("the lookup of time 104 gave offset %d: %v", r.Offset, err)
			}
		})
	}
}

func TestLostTailObjectIsNotTakenForTheEnd(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", inBucket)
		m.fill("t", 5)
		m.kill()
		objects := m.keys("tail/")
		m.bucket.Remove(objects[2])
		if end, err := m.twin().start().tryRead("t", 0); err == nil || !strings.Contains(err.Error(), objects[2]) {
			t.Errorf("a read ended at %d: %v", end, err)
		}
		time.Sleep(time.Hour)
		if m.bucket.Bytes(objects[4]) == nil {
			t.Error("an object beyond the hole was deleted")
		}
	})
}
