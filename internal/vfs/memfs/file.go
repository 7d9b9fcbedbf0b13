package memfs

import (
	"io"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/tierlog/tierlog/internal/vfs"
)

// node is a file or a directory, both as processes see it and as the disk has it.
type node struct {
	modified time.Time
	unlinked bool

	entries, syncedEntries map[string]*node // Nil for a file.

	data, synced []byte
	clean        int     // data and synced agree below this.
	region       *region // Holds data while the file is mapped.
}

func newDir() *node {
	return &node{modified: time.Now(), entries: map[string]*node{}, syncedEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

// resize cuts the file or extends it with zeros. There are no sparse files.
func (d *disk) resize(n *node, size int64) error {
	old := len(n.data)
	growth := size - int64(old)
	switch {
	case size < 0:
		return syscall.EINVAL
	case growth > d.room():
		return syscall.ENOSPC
	case n.region != nil && size > maxMappedBytes:
		return syscall.EFBIG
	case growth > 0:
		n.data = slices.Grow(n.data, int(growth))[:size]
		clear(n.data[old:])
	default:
		n.data = n.data[:size]
	}
	if !n.unlinked {
		d.used += growth
	}
	n.clean = min(n.clean, len(n.data))
	n.modified = time.Now()
	return nil
}

type file struct {
	fs                 *FS
	name               string
	node               *node
	readable, writable bool
	closed             bool // Guarded by the disk's lock.
}

func (f *file) do(op Op, permitted bool, run func(*disk, *node) error) error {
	return f.fs.do(op, f.name, func(d *disk) error {
		if f.closed {
			return fs.ErrClosed
		}
		if !permitted {
			return syscall.EBADF
		}
		return run(d, f.node)
	})
}

func (f *file) ReadAt(p []byte, pos int64) (read int, err error) {
	err = f.do(OpRead, f.readable, func(_ *disk, n *node) error {
		if pos < 0 {
			return syscall.EINVAL
		}
		read = copy(p, n.data[min(pos, int64(len(n.data))):])
		return nil
	})
	if err == nil && read < len(p) {
		err = io.EOF
	}
	return read, err
}

// WriteAt writes what fits before it reports a full disk, as a real one does.
func (f *file) WriteAt(p []byte, pos int64) (written int, err error) {
	err = f.do(OpWrite, f.writable, func(d *disk, n *node) error {
		if pos < 0 {
			return syscall.EINVAL
		}
		size := int64(len(n.data))
		if end := min(pos+int64(len(p)), size+d.room()); end > pos {
			if err := d.resize(n, max(size, end)); err != nil {
				return err
			}
			written = copy(n.data[pos:], p)
			n.clean = min(n.clean, int(pos))
		}
		if written < len(p) {
			return syscall.ENOSPC
		}
		return nil
	})
	return written, err
}

func (f *file) Sync() error {
	return f.do(OpSync, true, func(_ *disk, n *node) error {
		n.synced = append(n.synced[:n.clean], n.data[n.clean:]...)
		n.clean = len(n.data)
		return nil
	})
}

func (f *file) Truncate(size int64) error {
	return f.do(OpTruncate, f.writable, func(d *disk, n *node) error { return d.resize(n, size) })
}

func (f *file) Allocate(size int64) error {
	return f.do(OpAllocate, f.writable, func(d *disk, n *node) error { return d.resize(n, max(size, int64(len(n.data)))) })
}

func (f *file) Size() (size int64, err error) {
	err = f.do(OpSize, true, func(_ *disk, n *node) error {
		size = int64(len(n.data))
		return nil
	})
	return size, err
}

func (f *file) Map(size int) (m vfs.Mapping, err error) {
	err = f.do(OpMap, f.readable, func(d *disk, n *node) (err error) {
		m, err = d.mapFile(n, size)
		return err
	})
	return m, err
}

func (f *file) Close() error {
	d := f.fs.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.process != f.fs:
		return ErrKilled
	case f.closed:
		return fs.ErrClosed
	}
	f.closed = true
	return nil
}

// No hint promises anything.

func (*file) Reserve(_, _ int64) {}

func (*file) StartWriteback(_, _ int64) {}
func (*file) DropCache(_, _ int64)      {}
