package hot

import (
	"strings"
	"sync/atomic"

	"github.com/tierlog/tierlog/internal/vfs"
)

// countingFS watches the descriptors of a file system.
type countingFS struct {
	vfs.FS
	open, peak  atomic.Int64
	closedDirty atomic.Int64 // .log descriptors closed with writes that they had not synced
	hinted      atomic.Int64 // bytes whose write-back was started
}

func (c *countingFS) Open(name string, flag int) (vfs.File, error) {
	f, err := c.FS.Open(name, flag)
	if err != nil {
		return nil, err
	}
	if n := c.open.Add(1); n > c.peak.Load() {
		c.peak.Store(n)
	}
	return &countedFile{File: f, fs: c, log: strings.HasSuffix(name, logSuffix)}, nil
}

type countedFile struct {
	vfs.File
	fs    *countingFS
	log   bool
	dirty atomic.Bool
}

func (f *countedFile) WriteAt(p []byte, pos int64) (int, error) {
	f.dirty.Store(f.log)
	return f.File.WriteAt(p, pos)
}

func (f *countedFile) Sync() error {
	f.dirty.Store(false)
	return f.File.Sync()
}

func (f *countedFile) StartWriteback(_, n int64) { f.fs.hinted.Add(n) }

func (f *countedFile) Close() error {
	f.fs.open.Add(-1)
	if f.dirty.Load() {
		f.fs.closedDirty.Add(1)
	}
	return f.File.Close()
}
