package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/tiering"
)

const (
	smallDisk = 100 << 10
	// segmentShare is what the cache and the compactor leave of smallDisk.
	segmentShare = smallDisk / 10 * 8
	// mostOfTheDisk is a number of records that fits segmentShare once, but not twice.
	mostOfTheDisk = 180
)

var keptWhileThereIsRoom = settings.Overrides{"retention.bytes": "1GiB", "local.retention.bytes": "1GiB"}

// logBytes measures the .log files, those that were set aside too.
func (m *machine) logBytes(dir string) (total int64) {
	entries, err := m.fs.List(dir)
	succeed(m.t, err)
	for _, e := range entries {
		if e.Dir {
			total += m.logBytes(dir + "/" + e.Name)
		} else if strings.HasSuffix(e.Name, ".log") {
			total += e.Size
		}
	}
	return total
}

// staysWithinTheLimit watches the disk for a minute.
func (m *machine) staysWithinTheLimit() {
	m.t.Helper()
	for range 600 {
		synctest.Wait() // a file that moves during the walk would be counted twice
		if reported, logs := m.Status().DiskBytes, m.logBytes("/data"); reported > smallDisk || logs > segmentShare {
			m.t.Fatalf("the node reports %d bytes of %d, and segments take %d of %d", reported, smallDisk, logs, segmentShare)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// diverge leaves most of a's disk taken by records of "old" that the bucket
// lacks, and as much in the tail, which a successor has appended to "new".
func diverge(a *machine) map[string]*Topic {
	a.options.DiskBytes = smallDisk
	a.start()
	topics := map[string]*Topic{"old": a.create("old", keptWhileThereIsRoom), "new": a.create("new", keptWhileThereIsRoom)}
	succeed(a.t, a.Flush(within(a.t, time.Minute)))
	a.outage()
	a.fill("old", mostOfTheDisk)
	a.kill()
	a.mend()

	b := a.twin().start()
	b.fill("new", mostOfTheDisk)
	b.stop()
	return topics
}

// slowOn delays the requests for a topic's objects, so that it is restored last.
func (m *machine) slowOn(topic *Topic) {
	m.fail(func(r membucket.Request) membucket.Fault {
		if strings.Contains(r.Key, topic.ID.String()) {
			return membucket.Fault{Delay: time.Second}
		}
		return membucket.Fault{}
	})
}

func TestRestoreWaitsForRoom(t *testing.T) {
	for _, last := range []string{"new", "old"} {
		t.Run(last+" is restored last", func(t *testing.T) {
			inBubble(t, func(t *testing.T, a *machine) {
				a.slowOn(diverge(a)[last])
				a.start().staysWithinTheLimit()
				a.waitsForTheOperator()
			})
		})
	}
}

func TestRestoreCountsDirectoriesThatAreNotOpenYet(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		diverge(a)
		a.fs.FailWith(func(op memfs.Op, name string) error {
			if op == memfs.OpMkdir && name == "/data/old-0" {
				time.Sleep(time.Second)
			}
			return nil
		})
		a.start().staysWithinTheLimit()
		a.waitsForTheOperator()
	})
}

func TestRestoreCountsWhatAResumedTruncationSetsAside(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.slowOn(diverge(a)["new"])
		var interrupted atomic.Bool
		a.fs.FailWith(func(op memfs.Op, name string) error {
			if op == memfs.OpRename && strings.HasSuffix(name, ".log") {
				interrupted.Store(true)
				return errors.New("the process ends here")
			}
			return nil
		})
		a.start()
		synctest.Wait()
		if a.kill(); !interrupted.Load() {
			t.Fatal("no segment was about to be set aside")
		}
		a.start().staysWithinTheLimit()
		a.waitsForTheOperator()
	})
}

func (m *machine) waitsForTheOperator() {
	m.t.Helper()
	_, err := m.log("new").Bounds(within(m.t, time.Minute))
	failWith(m.t, err, tiering.ErrDiskFull)
	succeed(m.t, m.fs.RemoveAll("/data/set-aside"))
	time.Sleep(m.o.CheckInterval + time.Minute)
	m.holds("new", 0, mostOfTheDisk)
	m.holds("old", 0, 0)
}

func TestRestoreEvictsToMakeRoom(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.start().create("t", keptWhileThereIsRoom, settings.Overrides{"segment.bytes": "8KiB"})
		a.fill("t", 2*mostOfTheDisk)
		time.Sleep(time.Minute) // the rolled segments are uploaded
		a.stop()
		b := a.twin().start()
		b.fill("t", 1)
		b.stop()

		a.options.DiskBytes = smallDisk
		a.start().holds("t", 0, 2*mostOfTheDisk+1)
		a.staysWithinTheLimit()
	})
}

func TestSettingADirectoryAsideTakesNoMoreOfTheLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.options.DiskBytes = smallDisk
		// With a segment to each record, the checkpoint is larger than the records.
		a.start().create("t", keptWhileThereIsRoom, settings.Overrides{"segment.ms": "1"})
		succeed(t, a.Flush(within(t, time.Minute)))
		a.outage()
		for range mostOfTheDisk {
			time.Sleep(2 * time.Millisecond)
			a.fill("t", 1)
		}
		_, err := a.log("t").Trim(within(t, time.Second), 1)
		succeed(t, err)
		before := a.Status().DiskBytes
		a.kill()
		a.mend()
		a.twin().start().stop()

		a.start().holds("t", 0, 0)
		time.Sleep(2 * a.o.CheckInterval)
		if aside, err := a.fs.List("/data/set-aside/t-0"); err != nil || len(aside) != 1 || !aside[0].Dir {
			t.Fatalf("set aside: %v (%v), want the whole directory", aside, err)
		}
		s := a.Status()
		if after, logs := s.DiskBytes-s.Cache.Bytes, a.logBytes("/data"); after > before || after < logs {
			t.Errorf("%d bytes count, want between the segments' %d and the %d that counted before", after, logs, before)
		}
	})
}

func TestPowerLossAfterAKillDuringATopicsFirstOpen(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, func(t *testing.T, m *machine) {
				// The first process gets as far as naming the checkpoint.
				m.start().fs.FailWith(func(op memfs.Op, name string) error {
					if op == memfs.OpSyncDir && name == "/data/t-0" {
						return errors.New("the process ends here")
					}
					return nil
				})
				m.create("t")
				synctest.Wait()
				m.kill()

				// The second writes partition.metadata, and without the bucket saves no checkpoint.
				m.outage()
				m.start()
				synctest.Wait()
				if _, err := vfs.ReadFile(m.fs, "/data/t-0/partition.metadata"); err != nil {
					t.Fatal(err)
				}
				m.fs = m.fs.PowerLoss(rand.New(rand.NewPCG(seed, 0)))
				m.kill()

				m.mend()
				m.start().fill("t", 1)
				m.holds("t", 0, 1)
			})
		})
	}
}

// oneFullVolume reports no room in one directory.
type oneFullVolume struct {
	vfs.FS
	dir string
}

func (f oneFullVolume) Space(dir string) (vfs.Space, error) {
	space, err := f.FS.Space(dir)
	if dir == f.dir {
		space.Free = 0
	}
	return space, err
}

func TestAFullVolumeLeavesTheOthersTheirBallast(t *testing.T) {
	d, err := lockDisks(Options{FS: oneFullVolume{memfs.New(0), "/full"}, DataDirs: []string{"/full", "/roomy"}})
	succeed(t, err)
	succeed(t, d.keepBallast(0))
	_, err = vfs.ReadFile(d.fs, "/roomy/ballast")
	succeed(t, err)
	_, err = vfs.ReadFile(d.fs, "/full/ballast")
	failWith(t, err, fs.ErrNotExist)
}
