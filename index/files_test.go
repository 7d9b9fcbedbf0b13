package index

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

const filesBase = 1 << 40

func storeOn(fsys vfs.FS) *Store {
	return &Store{FS: fsys, Files: vfs.NewPool(fsys, 4), Mappings: new(Mappings)}
}

func mustSucceed(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// nthLocation is where the nth batch of a test's segment lies. It has ten offsets and the timestamp 2n.
func nthLocation(n int) Location {
	return Location{LastOffset: filesBase + int64(10*n+9), Position: int64(100 * n)}
}

// addBatches indexes batches [from, to), flushing when that is due.
func addBatches(x *Files, from, to int) (err error) {
	for n := from; n < to; n++ {
		at := nthLocation(n)
		if x.Add(at, Peak{Timestamp: int64(2 * n), Offset: at.LastOffset}, 0) {
			err = errors.Join(err, x.Flush(false))
		}
	}
	return err
}

// lookUpBatch checks that x finds batch n, which is not the first, by offset, position and time.
func lookUpBatch(x *Files, n int) error {
	want := nthLocation(n)
	byOffset, _, err1 := x.Floor(want.LastOffset+9, math.MaxInt64)
	byPosition, _, err2 := x.Floor(math.MaxInt64, want.Position)
	since, err3 := x.Since(int64(2*n + 2))
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	if byOffset != want || byPosition != want || since != want.LastOffset+1 {
		return fmt.Errorf("batch %d at %+v: found %+v, %+v and %d", n, want, byOffset, byPosition, since)
	}
	return nil
}

func TestFilesHoldKafkaEntries(t *testing.T) {
	disk := memfs.New(0)
	x := storeOn(disk).Open("/s", filesBase, State{})
	mustSucceed(t, x.Create())
	for n, ts := range []int64{7, 7, 7, 7, 7, 9} {
		x.Add(nthLocation(n), Peak{Timestamp: ts, Offset: filesBase + ts}, 100)
	}
	x.AddPeak(Peak{Timestamp: 9, Offset: filesBase + 59})
	mustSucceed(t, x.Flush(true))
	for suffix, want := range map[string][]byte{
		OffsetSuffix: {0, 0, 0, 29, 0, 0, 0, 200, 0, 0, 0, 49, 0, 0, 1, 144},
		TimeSuffix:   {0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0, 59},
	} {
		if got, err := vfs.ReadFile(disk, "/s"+suffix); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s holds %v, want %v: %v", suffix, got, want, err)
		}
	}
	if _, ok, err := x.Floor(filesBase+28, math.MaxInt64); ok || err != nil {
		t.Errorf("there is an entry below the first: %v", err)
	}
	if since, err := x.Since(7); since != filesBase || err != nil {
		t.Errorf("the oldest record is at %d: %v", since, err)
	}
}

func TestFilesGrowAndResume(t *testing.T) {
	store, stem, state := storeOn(vfs.OS()), t.TempDir()+"/s", State{}
	for end := 300; end <= 900; end += 300 {
		x := store.Open(stem, filesBase, state)
		mustSucceed(t, x.Create())
		for n := max(1, end-300); n < end; n++ {
			mustSucceed(t, errors.Join(addBatches(x, n, n+1), lookUpBatch(x, n), lookUpBatch(x, (n+1)/2)))
		}
		state = x.State()
		mustSucceed(t, errors.Join(addBatches(x, end, end+400), x.Flush(true))) // more than the state knows
		x.Close()
		if err := lookUpBatch(x, 1); !errors.Is(err, fs.ErrClosed) {
			t.Fatalf("a closed index gave %v", err)
		}
	}
}

func TestFilesOnAFullDisk(t *testing.T) {
	disk := memfs.New(0)
	x := storeOn(disk).Open("/s", filesBase, State{})
	mustSucceed(t, x.Create())
	disk.FailWith(func(op memfs.Op, _ string) error {
		if op == memfs.OpWrite {
			return syscall.ENOSPC
		}
		return nil
	})
	if err := addBatches(x, 0, 500); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("flushing gave %v", err)
	}
	mustSucceed(t, lookUpBatch(x, 3))
	disk.FailWith(nil)
	mustSucceed(t, errors.Join(x.Flush(true), x.Verify(), lookUpBatch(x, 3)))
}

func TestDamagedFilesAreNotUsed(t *testing.T) {
	store := storeOn(memfs.New(0))
	x := store.Open("/s", filesBase, State{})
	mustSucceed(t, errors.Join(x.Create(), addBatches(x, 0, 9), x.Flush(true)))
	for _, name := range []string{"/s" + OffsetSuffix, "/s" + TimeSuffix} {
		good, err := vfs.ReadFile(store.FS, name)
		mustSucceed(t, err)
		for pos := range good {
			flipped := bytes.Clone(good)
			flipped[pos] ^= 1
			for _, bad := range [][]byte{flipped, good[:pos]} {
				mustSucceed(t, vfs.WriteFile(store.FS, name, bad))
				again := store.Open("/s", filesBase, x.State())
				if err := lookUpBatch(again, 4); !errors.Is(err, errDamaged) || !errors.Is(again.Verify(), errDamaged) {
					t.Fatalf("damage at byte %d of %s gave %v", pos, name, err)
				}
				again.Close()
			}
		}
		mustSucceed(t, vfs.WriteFile(store.FS, name, good))
	}

	x = store.Open("/s", filesBase, x.State())
	mustSucceed(t, lookUpBatch(x, 4))
	f, err := store.FS.Open("/s"+TimeSuffix, os.O_RDWR)
	mustSucceed(t, err)
	_, err = f.WriteAt([]byte{1}, 5*timeWidth+7)
	mustSucceed(t, errors.Join(err, f.Close()))
	if _, err := x.Since(4); !errors.Is(err, errDamaged) {
		t.Errorf("a time index that changed while mapped gave %v", err)
	}
}

// mapCounter counts the live mappings of a file system.
type mapCounter struct {
	vfs.FS
	live atomic.Int64
}

type mapCountedFile struct {
	vfs.File
	live *atomic.Int64
}

type countedMapping struct {
	vfs.Mapping
	live *atomic.Int64
}

func (c *mapCounter) Open(name string, flag int) (vfs.File, error) {
	f, err := c.FS.Open(name, flag)
	return mapCountedFile{f, &c.live}, err
}

func (f mapCountedFile) Map(size int) (vfs.Mapping, error) {
	if f.live.Add(1) > maxMappings {
		return nil, syscall.ENOMEM
	}
	m, err := f.File.Map(size)
	return countedMapping{m, f.live}, err
}

func (m countedMapping) Unmap() error {
	m.live.Add(-1)
	return m.Mapping.Unmap()
}

func TestMappingsAreBounded(t *testing.T) {
	disk := &mapCounter{FS: memfs.New(0)}
	store, all := storeOn(disk), make([]*Files, 2*maxMappings)
	for i := range all {
		all[i] = store.Open(fmt.Sprint("/", i), filesBase, State{})
		mustSucceed(t, errors.Join(all[i].Create(), addBatches(all[i], 0, 5), all[i].Flush(true)))
	}
	var readers sync.WaitGroup
	for n := range 4 {
		readers.Go(func() {
			for _, x := range all {
				if err := lookUpBatch(x, n+1); err != nil {
					t.Error(err)
				}
			}
		})
	}
	readers.Wait()
	for _, x := range all {
		x.Close()
	}
	if n := disk.live.Load(); n != 0 {
		t.Errorf("%d mappings are left", n)
	}
}
