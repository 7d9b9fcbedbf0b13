package vfs_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func wantContents(t *testing.T, fsys vfs.FS, name, want string) {
	t.Helper()
	if got, err := vfs.ReadFile(fsys, name); err != nil || string(got) != want {
		t.Errorf("%s holds %q, error %v; want %q", name, got, err, want)
	}
}

// onBoth holds the file system in memory to the behaviour of the real one.
func onBoth(t *testing.T, test func(t *testing.T, fsys vfs.FS, dir string)) {
	for name, fsys := range map[string]vfs.FS{"os": vfs.OS(), "memory": memfs.New(1 << 30)} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "new", "parents")
			check(t, fsys.MkdirAll(dir))
			test(t, fsys, dir)
		})
	}
}

func TestNames(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		check(t, fsys.MkdirAll(dir+"/sub/deep"))
		check(t, fsys.MkdirAll(dir+"/sub"))
		check(t, vfs.WriteFile(fsys, dir+"/b", []byte("longer")))
		check(t, vfs.WriteFile(fsys, dir+"/b", []byte("two")))
		check(t, vfs.WriteFile(fsys, dir+"/sub/a", nil))
		check(t, fsys.Rename(dir+"/sub/a", dir+"/a"))
		wantContents(t, fsys, dir+"/b", "two")

		entries, err := fsys.List(dir)
		check(t, err)
		if len(entries) != 3 || entries[0].Name != "a" || entries[1].Size != 3 || entries[1].ModTime.IsZero() || !entries[2].Dir {
			t.Errorf("listed %+v", entries)
		}

		_, err = fsys.Open(dir+"/b", os.O_RDWR|os.O_CREATE|os.O_EXCL)
		wantError(t, err, fs.ErrExist)
		_, err = fsys.Open(dir+"/none/file", os.O_RDWR|os.O_CREATE)
		wantError(t, err, fs.ErrNotExist)
		wantError(t, fsys.Remove(dir+"/none"), fs.ErrNotExist)
		wantError(t, fsys.Rename(dir+"/none", dir+"/b"), fs.ErrNotExist)
		wantError(t, fsys.SyncDir(dir+"/none"), fs.ErrNotExist)
		if fsys.Remove(dir+"/sub") == nil || fsys.MkdirAll(dir+"/b") == nil {
			t.Error("removed a full directory, or made one over a file")
		}

		check(t, fsys.RemoveAll(dir+"/sub"))
		check(t, fsys.RemoveAll(dir+"/sub/deep"))
		_, err = fsys.List(dir + "/sub")
		wantError(t, err, fs.ErrNotExist)

		if space, err := fsys.Space(dir); err != nil || space.Free <= 0 || space.Free >= space.Total {
			t.Errorf("space %+v, error %v", space, err)
		}
	})
}

func TestFileContents(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		name := dir + "/file"
		f, err := fsys.Open(name, os.O_RDWR|os.O_CREATE)
		check(t, err)
		_, err = f.WriteAt([]byte("abcd"), 1)
		check(t, err)
		check(t, f.Truncate(3))
		check(t, f.Allocate(5))
		check(t, f.Allocate(1))
		f.StartWriteback(0, 5)
		f.DropCache(0, 5)
		wantContents(t, fsys, name, "\x00ab\x00\x00")

		check(t, fsys.Remove(name))
		if n, err := f.ReadAt(make([]byte, 9), 1); n != 4 || !errors.Is(err, io.EOF) {
			t.Errorf("read %d bytes of a removed file, error %v", n, err)
		}
		check(t, f.Close())
		wantError(t, f.Sync(), fs.ErrClosed)
	})
}

func TestMappingFollowsTheFile(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		f, err := fsys.Open(dir+"/index", os.O_RDWR|os.O_CREATE)
		check(t, err)
		check(t, f.Allocate(4))
		m, err := f.Map(4)
		check(t, err)
		check(t, f.Allocate(1<<20))
		_, err = f.WriteAt([]byte("cd"), 2)
		check(t, err)
		check(t, f.Truncate(4))
		check(t, f.Close())
		if string(m.Bytes()) != "\x00\x00cd" {
			t.Errorf("mapped %q", m.Bytes())
		}
		check(t, m.Unmap())
		wantContents(t, fsys, dir+"/index", "\x00\x00cd")
	})
}

func TestLockNamesItsHolder(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		for range 2 {
			held, err := fsys.Lock(dir + "/lock")
			check(t, err)
			_, err = fsys.Lock(dir + "/lock")
			if !errors.Is(err, vfs.ErrLocked) || !strings.Contains(err.Error(), fmt.Sprintf("pid %d on ", os.Getpid())) {
				t.Errorf("second lock: %v", err)
			}
			check(t, held.Close())
		}
	})
}
