package memfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tierlog/tierlog/internal/vfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write opens or creates a file and writes to it, syncing nothing.
func write(t *testing.T, f *FS, name string, pos int64, data string) vfs.File {
	t.Helper()
	file, err := f.Open(name, os.O_RDWR|os.O_CREATE)
	check(t, err)
	_, err = file.WriteAt([]byte(data), pos)
	check(t, err)
	return file
}

// contents returns what the named files hold, with "-" for a missing one.
func contents(t *testing.T, f *FS, names ...string) string {
	t.Helper()
	var all []string
	for _, name := range names {
		data, err := vfs.ReadFile(f, name)
		if errors.Is(err, fs.ErrNotExist) {
			data, err = []byte("-"), nil
		}
		check(t, err)
		all = append(all, string(data))
	}
	return strings.Join(all, ",")
}

// outcomes returns all that the named files can hold if power is lost after work.
func outcomes(t *testing.T, work func(*FS), names ...string) []string {
	seen := map[string]bool{}
	for seed := range uint64(300) {
		f := New(0)
		work(f)
		seen[contents(t, f.PowerLoss(rand.New(rand.NewPCG(seed, 0))), names...)] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestPowerLossOutcomes(t *testing.T) {
	for name, c := range map[string]struct {
		work func(*FS)
		want []string
	}{
		"synced file, unsynced name": {
			func(f *FS) { check(t, write(t, f, "b", 0, "y").Sync()) },
			[]string{"x,-,-", "x,y,-"},
		},
		"unsynced append": {
			func(f *FS) { write(t, f, "a", 1, "yz") },
			[]string{"x\x00\x00,-,-", "x\x00,-,-", "x,-,-", "xy,-,-", "xyz,-,-"},
		},
		"unsynced truncation": {
			func(f *FS) { check(t, write(t, f, "a", 0, "").Truncate(0)) },
			[]string{",-,-", "x,-,-"},
		},
		"names in any order": {
			func(f *FS) { write(t, f, "b", 0, ""); check(t, f.Remove("a")) },
			[]string{"-,,-", "-,-,-", "x,,-", "x,-,-"},
		},
		"one name in order": {
			func(f *FS) { check(t, f.Rename("a", "b")); write(t, f, "a", 0, "") },
			[]string{",x,-", "-,x,-", "x,-,-"},
		},
		"rename between directories": {
			func(f *FS) { check(t, f.Rename("a", "dir/c")) },
			[]string{"-,-,x", "x,-,-"},
		},
		"synced rename": {
			func(f *FS) { check(t, errors.Join(f.Rename("a", "b"), f.Rename("b", "dir/c"), f.SyncDir("dir"))) },
			[]string{"-,-,x"},
		},
		"sync of another directory": {
			func(f *FS) { check(t, errors.Join(f.Remove("a"), f.SyncDir("dir"))) },
			[]string{"-,-,-", "x,-,-"},
		},
		"write to a mapped file": {
			func(f *FS) {
				file := write(t, f, "a", 0, "")
				m, err := file.Map(1)
				check(t, err)
				t.Cleanup(func() { check(t, m.Unmap()) })
				write(t, f, "a", 0, "y")
				check(t, file.Sync())
				write(t, f, "a", 0, "z")
			},
			[]string{"y,-,-", "z,-,-"},
		},
	} {
		got := outcomes(t, func(f *FS) {
			check(t, errors.Join(f.MkdirAll("dir"), vfs.WriteFile(f, "a", []byte("x"))))
			c.work(f)
		}, "a", "b", "dir/c")
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWriteFileIsAtomicWhereverItStops(t *testing.T) {
	for stop := range 6 { // WriteFile makes five calls.
		var err error
		got := outcomes(t, func(f *FS) {
			check(t, vfs.WriteFile(f, "a", []byte("old")))
			calls := 0
			f.FailWith(func(Op, string) error {
				if calls++; calls > stop {
					return syscall.EIO
				}
				return nil
			})
			err = vfs.WriteFile(f, "a", []byte("newer"))
		}, "a")
		want := map[int]string{4: "[newer old]", 5: "[newer]"}[stop]
		if stop < 4 {
			want = "[old]"
		}
		if fmt.Sprint(got) != want || (err == nil) != (stop == 5) {
			t.Errorf("after %d calls: %q, error %v; want %s", stop, got, err, want)
		}
	}
}

func TestPowerLossReplaysFromItsSeedAndLeavesHoles(t *testing.T) {
	work := func(f *FS) {
		for _, name := range []string{"a", "b", "c"} {
			write(t, f, name, 0, strings.Repeat("x", 4*sectorBytes))
		}
	}
	first := outcomes(t, work, "a", "b", "c")
	if !slices.Equal(first, outcomes(t, work, "a", "b", "c")) {
		t.Error("the same seeds gave other outcomes")
	}
	if !strings.Contains(strings.Join(first, ","), "\x00x") {
		t.Error("no later sector ever outlived an earlier one")
	}
}

func TestKillKeepsDataAndEndsTheProcess(t *testing.T) {
	old := New(0)
	file := write(t, old, "a", 0, "xy")
	lock, err := old.Lock("lock")
	check(t, err)
	m, err := file.Map(2)
	check(t, err)
	write(t, old, "a", 0, "m")

	next := old.Kill()
	_, err = next.Lock("lock")
	check(t, err)
	for _, err := range []error{file.Truncate(0), file.Sync(), file.Close(), old.Remove("a"), lock.Close()} {
		if !errors.Is(err, ErrKilled) {
			t.Errorf("a killed process got %v", err)
		}
	}
	check(t, m.Unmap())
	if got := contents(t, next, "a"); got != "my" {
		t.Errorf("the file holds %q", got)
	}
	if _, err := next.Lock("lock"); !errors.Is(err, vfs.ErrLocked) {
		t.Errorf("the old process released the new one's lock: %v", err)
	}
}

func TestFullDisk(t *testing.T) {
	f := New(10)
	write(t, f, "a", 0, "1234")
	file := write(t, f, "b", 0, "")
	if n, err := file.WriteAt(bytes.Repeat([]byte("x"), 8), 0); n != 6 || !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("wrote %d bytes, error %v", n, err)
	}
	if err := file.Allocate(7); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Allocate: %v", err)
	}
	write(t, f, "b", 0, "in use")
	check(t, f.Rename("a", "b"))
	if space, err := f.Space("/"); err != nil || space != (vfs.Space{Total: 10, Free: 6}) {
		t.Errorf("space %+v, error %v", space, err)
	}
}
