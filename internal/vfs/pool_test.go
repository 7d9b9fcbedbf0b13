package vfs_test

import (
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

// countingFS counts the files that are open, and all that ever were.
type countingFS struct {
	*memfs.FS
	open, opened atomic.Int64
}

type countedFile struct {
	vfs.File
	fs *countingFS
}

func (c *countingFS) Open(name string, flag int) (vfs.File, error) {
	f, err := c.FS.Open(name, flag)
	if err != nil {
		return nil, err
	}
	c.open.Add(1)
	c.opened.Add(1)
	return countedFile{f, c}, nil
}

func (f countedFile) Close() error {
	f.fs.open.Add(-1)
	return f.File.Close()
}

func (c *countingFS) want(t *testing.T, open, opened int64) {
	t.Helper()
	if c.open.Load() != open || c.opened.Load() != opened {
		t.Fatalf("%d files open of %d opened, want %d of %d", c.open.Load(), c.opened.Load(), open, opened)
	}
}

// pooled returns handles to files whose names and contents are their numbers.
func pooled(t *testing.T, files, maxOpen int) (*countingFS, []*vfs.Handle) {
	fsys := &countingFS{FS: memfs.New(0)}
	pool := vfs.NewPool(fsys, maxOpen)
	var handles []*vfs.Handle
	for i := range files {
		check(t, vfs.WriteFile(fsys.FS, fmt.Sprint(i), []byte{byte(i)}))
		handles = append(handles, pool.Handle(fmt.Sprint(i)))
	}
	return fsys, handles
}

func TestPoolClosesTheLeastRecentlyUsed(t *testing.T) {
	fsys, handles := pooled(t, 3, 2)
	fsys.want(t, 0, 0)
	for _, i := range []int{0, 1, 0, 2, 0} {
		_, err := handles[i].Acquire()
		check(t, err)
		handles[i].Release()
	}
	fsys.want(t, 2, 3)
}

func TestPoolExceedsItsLimitOnlyWhileInUse(t *testing.T) {
	fsys, handles := pooled(t, 5, 2)
	for _, h := range handles {
		_, err := h.Acquire()
		check(t, err)
	}
	fsys.want(t, 5, 5)
	for _, h := range handles {
		h.Release()
	}
	fsys.want(t, 2, 5)
}

func TestHoldersOutliveCloseAndRemove(t *testing.T) {
	fsys, handles := pooled(t, 2, 2)
	span, err := handles[1].Span(0, 1)
	check(t, err)
	handles[1].Close()
	check(t, fsys.Remove("1"))
	_, err = handles[1].Acquire()
	wantError(t, err, fs.ErrClosed)
	if got, err := span.AppendTo(nil); err != nil || got[0] != 1 {
		t.Errorf("read %v, error %v", got, err)
	}
	span.Release()
	fsys.want(t, 0, 1)
}

func TestCloseDuringOpenNeverYieldsTheNamesNextFile(t *testing.T) {
	fsys, handles := pooled(t, 1, 1)
	fsys.FailWith(func(memfs.Op, string) error {
		fsys.FailWith(nil)
		handles[0].Close()
		return vfs.WriteFile(fsys.FS, "0", []byte("another"))
	})
	_, err := handles[0].Acquire()
	wantError(t, err, fs.ErrClosed)
	fsys.want(t, 0, 1)
}

func TestFailedOpenPinsNothing(t *testing.T) {
	fsys, handles := pooled(t, 1, 0)
	fsys.FailWith(func(memfs.Op, string) error { return fs.ErrPermission })
	_, err := handles[0].Acquire()
	wantError(t, err, fs.ErrPermission)
	fsys.FailWith(nil)
	_, err = handles[0].Acquire()
	check(t, err)
	handles[0].Release()
	fsys.want(t, 0, 1)
}

func TestPoolUnderContention(t *testing.T) {
	fsys, handles := pooled(t, 7, 2)
	var readers sync.WaitGroup
	for step := range 6 {
		readers.Go(func() {
			for n := range 2000 {
				i := n * (step + 1) % len(handles)
				span, err := handles[i].Span(0, 1)
				got, readErr := span.AppendTo(nil)
				span.Release()
				if err != nil || readErr != nil || int(got[0]) != i {
					t.Errorf("file %d holds %v, errors %v and %v", i, got, err, readErr)
					return
				}
			}
		})
	}
	readers.Wait()
	for _, h := range handles {
		h.Close()
	}
	fsys.want(t, 0, fsys.opened.Load())
}
