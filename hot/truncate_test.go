package hot

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

func TestTruncateSetsAside(t *testing.T) {
	f := newFixture(t, testSettings())
	batches := f.fill(25)
	check(t, f.Evict(10))
	check(t, f.SetAside(10))
	f.expectAside(join(batches[10:20]))
	check(t, f.Truncate(17))
	f.expectAside(join(batches[10:20]), join(batches[17:20]), join(batches[20:]))
	f.expect(batches[10:17])
	check(t, f.Truncate(4))
	equal(t, "the bounds", f.Bounds(), Bounds{Start: 4, Synced: 4, End: 4})
	f.expectAside(join(batches[10:20]), join(batches[17:20]), join(batches[20:]), join(batches[10:17]))
}

func TestResetSetsNothingAside(t *testing.T) {
	f := newFixture(t, testSettings())
	f.fill(25)
	check(t, f.Reset(10, nil, nil))
	f.expectAside()
}

func TestTruncateNeedsNoRoomForWholeSegments(t *testing.T) {
	f := openFixture(t, memfs.New(1<<20), testSettings())
	batches := f.fill(200)
	check(t, f.Sync(200))
	f.reopen()
	f.leaveFree(int64(len(join(batches))) / 4)
	check(t, f.Truncate(5))
	f.expect(batches[:5])
	want := [][]byte{join(batches[5:10])}
	for segment := range slices.Chunk(batches[10:], 10) {
		want = append(want, join(segment))
	}
	f.expectAside(want...)
}

func TestTruncateWithoutRoomForTheAsideDirectoryChangesNothing(t *testing.T) {
	f := newFixture(t, testSettings())
	batches := f.fill(25)
	f.disk.FailWith(func(op memfs.Op, _ string) error {
		if op == memfs.OpMkdir {
			return syscall.ENOSPC
		}
		return nil
	})
	refused(t, f.Truncate(10), ErrNoSpace)
	f.expect(append(batches, f.fill(1)...))
}

func TestPowerLossDuringATruncationLosesNoBatch(t *testing.T) {
	for n, reached := 1, true; reached && !t.Failed(); n++ {
		for seed := range uint64(8) {
			t.Run(fmt.Sprint(n, "/", seed), func(t *testing.T) { reached = losePowerInATruncation(t, n, seed) })
		}
	}
}

// losePowerInATruncation cuts the power at the disk's nth operation, and reports whether there were that many.
func losePowerInATruncation(t *testing.T, n int, seed uint64) bool {
	f := newFixture(t, testSettings())
	batches := f.fill(35)
	check(t, f.Sync(35))
	f.reopen()
	var after *memfs.FS
	f.disk.FailWith(func(memfs.Op, string) error {
		if n--; n == 0 {
			after = f.disk.PowerLoss(rand.New(rand.NewPCG(seed, 0)))
		}
		return nil
	})
	if err := f.Truncate(17); after == nil {
		check(t, err)
		f.disk.FailWith(nil)
		return false
	}
	f.restart(after)
	if f.Bounds().End == 35 {
		f.expect(batches)
		return true
	}
	f.expect(batches[:17])
	aside := bytes.Join(slices.Collect(maps.Values(f.files(asideDir))), nil)
	equal(t, "the number of bytes set aside", len(aside), len(join(batches[17:])))
	for _, b := range batches[17:] {
		if !bytes.Contains(aside, b) {
			t.Errorf("offset %d was not set aside", b.BaseOffset())
		}
	}
	return true
}

// Until a cut is on disk, the name of the new, empty segment can still be that of a file which is to go.
func TestVerifyDuringTruncateLosesNoLaterWrite(t *testing.T) {
	f := newFixture(t, testSettings())
	kept := f.fill(25)[:20]
	f.disk.FailWith(func(op memfs.Op, _ string) error {
		if op == memfs.OpList {
			_, err := f.Verify()
			return err
		}
		return nil
	})
	check(t, f.Truncate(20))
	f.disk.FailWith(nil)
	kept = append(kept, f.fill(1)...)
	f.reopen()
	f.expect(kept)
}
