package hot

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
)

func refused(t testing.TB, err, want error) {
	if !errors.Is(err, want) {
		t.Helper()
		t.Fatalf("the error is %v, want %v", err, want)
	}
}

func (f *fixture) expectBases(want ...int64) {
	f.t.Helper()
	var bases []int64
	for _, s := range f.Segments() {
		bases = append(bases, s.Base)
	}
	if !slices.Equal(bases, want) {
		f.t.Fatalf("segments begin at %v, want %v", bases, want)
	}
}

func TestAppendIsOneWrite(t *testing.T) {
	f := newFixture(t, testSettings())
	writes := f.count(memfs.OpWrite, "")
	batches := []record.Batch{batchOf("a", 1, 2), batchOf("b", 3), batchOf("c", 4)}
	equal(t, "the first receipt", f.put(batches[0]), Appended{Base: 0, End: 2, Epoch: 1})
	equal(t, "the second receipt", f.put(batches[1:]...), Appended{Base: 2, End: 4, Epoch: 1})
	equal(t, "the number of writes", writes.Load(), 2)
	f.expect(batches)
}

func TestAppendAndReadAtTheEndAllocateNothing(t *testing.T) {
	l, err := Open(t.TempDir(), Options{Shared: newShared(vfs.OS(), 8), Settings: settings.Defaults()})
	check(t, err)
	defer l.Close()
	b := batchOf("value", 1)
	equal(t, "allocations", testing.AllocsPerRun(1000, func() {
		a, err := l.Append(0, b)
		check(t, err)
		span, _, err := l.Read(a.Base, a.End, 1<<20)
		check(t, err)
		span.Release()
	}), 0)
}

func TestRolls(t *testing.T) {
	const hour = int64(time.Hour / time.Millisecond)
	for name, c := range map[string]struct {
		run  func(*fixture)
		want []int64
	}{
		"on size":                  {func(f *fixture) { f.fill(21) }, []int64{0, 10, 20}},
		"around an oversize batch": {func(f *fixture) { f.put(batchOf(string(make([]byte, 2000)), 1)); f.fill(1) }, []int64{0, 1}},
		"on age, at an append":     {func(f *fixture) { f.fill(2); time.Sleep(time.Hour); f.fill(1) }, []int64{0, 2}},
		"on age, when idle": {func(f *fixture) {
			f.fill(2)
			time.Sleep(time.Hour)
			check(f.t, f.RollIfBegunBy(time.Now().Add(-time.Hour)))
		}, []int64{0, 2}},
		"on age, across a restart": {func(f *fixture) { f.fill(2); time.Sleep(time.Hour); f.reopen(); f.fill(1) }, []int64{0, 2}},
		"not when empty": {func(f *fixture) {
			time.Sleep(time.Hour)
			check(f.t, errors.Join(f.RollIfBegunBy(time.Now().Add(-time.Hour)), f.Roll()))
		}, []int64{0}},
		"not for old timestamps": {func(f *fixture) {
			f.put(batchOf("", 9*hour))
			f.put(batchOf("", 1))
			check(f.t, f.RollIfBegunBy(time.Now().Add(-time.Hour)))
		}, []int64{0}},
		"on the spread of timestamps": {func(f *fixture) { f.put(batchOf("", 0)); f.put(batchOf("", hour)); f.put(batchOf("", math.MaxInt64)) }, []int64{0, 2}},
		"on a full index": {func(f *fixture) {
			f.settings.SegmentIndexBytes, f.settings.IndexIntervalBytes = 48, 0
			f.Configure(f.settings)
			f.fill(6)
		}, []int64{0, 4}},
		"before a relative offset overflows": {func(f *fixture) {
			check(f.t, f.Replicate(join([]record.Batch{placed(batchOf("", 1), 0, 1), placed(batchOf("", 1), math.MaxInt32, 1)})))
			f.fill(1)
		}, []int64{0, 1 << 31}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, testSettings())
				c.run(f)
				f.expectBases(c.want...)
			})
		})
	}
}

func TestRollsAreReported(t *testing.T) {
	shared, rolls, notices := newShared(memfs.New(0), 3), 0, 0
	shared.OnRoll = func() { rolls++ }
	l, err := Open(testDir, Options{Shared: shared, Settings: testSettings(), Rolled: func() { notices++ }})
	check(t, err)
	defer l.Close()
	(&fixture{Log: l, t: t}).fill(25)
	equal(t, "the counts", [2]int{rolls, notices}, [2]int{2, 2})
}

func TestBadWritesChangeNothing(t *testing.T) {
	f := newFixture(t, testSettings())
	kept := f.fill(3)
	good, flipped := placed(batchOf("a", 1), 3, 1), placed(batchOf("b", 1), 4, 1)
	flipped[len(flipped)-2] ^= 1
	refused(t, f.Replicate(join([]record.Batch{good, flipped})), record.ErrCorrupt)
	refused(t, f.Replicate(join([]record.Batch{good, good[:30]})), record.ErrCorrupt)
	refused(t, f.Replicate(join([]record.Batch{good, good})), ErrBackwards)
	refused(t, f.Replicate(placed(batchOf("a", 1), 3, 0)), ErrBackwards)
	_, err := f.Append(0, good)
	refused(t, err, ErrBackwards)
	_, err = f.Append(1, good, good[:len(good)-1])
	refused(t, err, record.ErrCorrupt)
	_, err = f.Append(1, good, sentBy(batchOf("a", 1), 7, 0, 0))
	refused(t, err, record.ErrInvalid)
	refused(t, f.Reset(9, nil, []byte("not a snapshot")), errSnapshot)
	f.expect(kept)

	check(t, f.Close())
	_, err = f.Append(1, good)
	refused(t, err, ErrClosed)
	_, _, err = f.Read(0, noLimit, 1)
	refused(t, err, ErrClosed)
}

// The checkpoint that follows the roll at offset 20 can come at any later offset.
func TestFullDisk(t *testing.T) {
	for checkpointed := 21; checkpointed <= 25; checkpointed++ {
		t.Run(fmt.Sprint("checkpoint at ", checkpointed), func(t *testing.T) { testFullDisk(t, checkpointed) })
	}
}

func testFullDisk(t *testing.T, checkpointed int) {
	const capacity = 64 << 10
	f := openFixture(t, memfs.New(capacity), testSettings())
	kept := f.fill(checkpointed)
	check(t, f.commit(nil))
	kept = append(kept, f.fill(25-checkpointed)...)
	check(t, f.Sync(25))
	f.leaveFree(150)

	kept = append(kept, f.fill(1)...)
	for range 2 {
		_, err := f.Append(2, batchOf("more than is left", 1))
		refused(t, err, ErrNoSpace)
		refused(t, err, syscall.ENOSPC)
		if !bytes.Equal(f.file(fileOf(20, logSuffix)), join(kept[20:])) {
			t.Fatal("part of the failed append is in the file")
		}
		check(t, f.Sync(26))
		f.expect(kept)
		f.restart(f.disk.Kill())
		f.leaveFree(50) // recovery frees the index entries that the checkpoint lacks
	}
	refused(t, f.SetLogStart(10), ErrNoSpace)
	equal(t, "the log start", f.Bounds().LogStart, 0)

	check(t, f.Evict(20))
	kept = append(kept[20:], f.fill(3)...)
	f.restart(f.disk.Kill())
	f.expect(kept)
}

func TestEvictionsOutrunTheCheckpointOnAFullDisk(t *testing.T) {
	f := newFixture(t, testSettings())
	f.failing(memfs.OpWrite, ".tmp", syscall.ENOSPC)
	kept := f.fill(35)
	check(t, f.Evict(30))
	f.restart(f.disk.Kill())
	f.expectBases(30)
	f.expect(kept[30:])
}

func TestManyPartitionsShareFewDescriptors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions, descriptors = 300, 16
		disk := &countingFS{FS: memfs.New(0)}
		shared := newShared(disk, descriptors)
		shared.MaxUnsynced = descriptors / 2
		logs := make([]*fixture, partitions)
		for i := range logs {
			l, err := Open(fmt.Sprint("/data/many-", i), Options{Shared: shared, Settings: testSettings()})
			check(t, err)
			logs[i] = &fixture{Log: l, t: t}
		}
		for _, f := range logs {
			batches := f.fill(12)
			// The writer and the flush after a roll may each hold one file beyond the pool.
			synctest.Wait()
			check(t, f.commit(nil))
			f.expect(append(batches, f.fill(1)...)) // left unsynced, as far as MaxUnsynced allows
		}
		if peak := disk.peak.Load(); peak > descriptors+2 {
			t.Errorf("%d files were open at once", peak)
		}
		if used := shared.Used.Load(); used < partitions*1300 || used > partitions*1500 {
			t.Errorf("%d bytes are in use", used)
		}
		for _, f := range logs {
			check(t, errors.Join(f.Evict(10), f.Close()))
		}
		equal(t, "bytes in use", shared.Used.Load(), 0)
		equal(t, "open files", disk.open.Load(), 0)
		equal(t, "files closed before their fsync", disk.closedDirty.Load(), 0)
	})
}
