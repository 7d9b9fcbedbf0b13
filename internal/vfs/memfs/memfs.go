// Package memfs is a [vfs.FS] in memory that can fail, fill up and crash.
//
// It promises no more than POSIX does: a file's bytes are durable after Sync,
// and its name after SyncDir of its directory. An [FS] is one process's view of
// a disk. [FS.Kill] and [FS.PowerLoss] end that process and return the view of
// the next. Relative paths start at the root.
package memfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tierlog/tierlog/internal/vfs"
)

// ErrKilled is the error of every call by a process that has been killed.
var ErrKilled = errors.New("the process was killed")

// Op is a kind of call.
type Op string

// The calls that [FS.FailWith] can fail.
const (
	OpOpen     Op = "open"
	OpRemove   Op = "remove" // RemoveAll too.
	OpRename   Op = "rename" // The hook gets the old name.
	OpMkdir    Op = "mkdir"
	OpList     Op = "list"
	OpSyncDir  Op = "syncdir"
	OpLock     Op = "lock"
	OpSpace    Op = "space"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpSync     Op = "sync"
	OpTruncate Op = "truncate"
	OpSize     Op = "size"
	OpAllocate Op = "allocate"
	OpMap      Op = "map"
)

// defaultCapacity is the size in bytes of a disk for which none is given.
const defaultCapacity = 1 << 40

// FS is one process's view of a disk.
type FS struct {
	disk *disk
	hook atomic.Pointer[func(Op, string) error]
}

var _ vfs.FS = (*FS)(nil)

type disk struct {
	capacity int64

	mu       sync.Mutex // Guards every node too.
	process  *FS        // The one view that works.
	root     *node
	used     int64
	unsynced []change // Oldest first.
	locked   map[*node]bool
	mapped   map[*node]bool
}

// New returns an empty disk that holds capacity bytes, or 1 TiB if that is not positive.
func New(capacity int64) *FS {
	if capacity <= 0 {
		capacity = defaultCapacity
	}
	d := &disk{capacity: capacity, root: newDir()}
	return d.nextProcess()
}

// FailWith has hook called before each operation, on the caller's goroutine and
// under no lock. If it returns an error the operation fails with it and has no
// effect. The hook may sleep or crash the FS. A nil hook removes the last one.
func (f *FS) FailWith(hook func(op Op, name string) error) { f.hook.Store(&hook) }

// do runs one operation under the disk's lock.
func (f *FS) do(op Op, name string, run func(*disk) error) error {
	var err error
	if hook := f.hook.Load(); hook != nil && *hook != nil {
		err = (*hook)(op, name)
	}
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.disk.process != f {
		err = ErrKilled
	}
	if err == nil {
		err = run(f.disk)
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: name, Err: err}
	}
	return nil
}

func split(name string) []string {
	return strings.FieldsFunc(filepath.Join("/", name), func(r rune) bool { return r == '/' })
}

func (d *disk) findDir(path []string) (*node, error) {
	dir := d.root
	for _, name := range path {
		if dir = dir.entries[name]; dir == nil {
			return nil, syscall.ENOENT
		}
		if !dir.isDir() {
			return nil, syscall.ENOTDIR
		}
	}
	return dir, nil
}

// find returns the place of a name, which may be vacant.
func (d *disk) find(name string) (place, error) {
	path := split(name)
	if len(path) == 0 {
		return place{}, syscall.EISDIR
	}
	dir, err := d.findDir(path[:len(path)-1])
	return place{dir, path[len(path)-1]}, err
}

func (d *disk) open(name string, flag int) (*node, error) {
	at, err := d.find(name)
	if err != nil {
		return nil, err
	}
	n := at.node()
	switch {
	case n == nil && flag&os.O_CREATE == 0:
		return nil, syscall.ENOENT
	case n == nil:
		n = &node{modified: time.Now()}
		d.apply(change{{at, n}})
	case flag&os.O_CREATE != 0 && flag&os.O_EXCL != 0:
		return nil, syscall.EEXIST
	case n.isDir():
		return nil, syscall.EISDIR
	case flag&os.O_TRUNC != 0:
		return n, d.resize(n, 0)
	}
	return n, nil
}

// Open implements [vfs.FS].
func (f *FS) Open(name string, flag int) (vfs.File, error) {
	var n *node
	err := f.do(OpOpen, name, func(d *disk) (err error) {
		n, err = d.open(name, flag)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &file{fs: f, name: name, node: n, readable: flag&os.O_WRONLY == 0, writable: flag&(os.O_WRONLY|os.O_RDWR) != 0}, nil
}

// Remove implements [vfs.FS]. The file's space is free at once, even if it is open.
func (f *FS) Remove(name string) error {
	return f.do(OpRemove, name, func(d *disk) error {
		at, err := d.find(name)
		switch {
		case err != nil:
			return err
		case at.node() == nil:
			return syscall.ENOENT
		case len(at.node().entries) > 0:
			return syscall.ENOTEMPTY
		}
		d.remove(at)
		return nil
	})
}

// RemoveAll implements [vfs.FS].
func (f *FS) RemoveAll(name string) error {
	return f.do(OpRemove, name, func(d *disk) error {
		at, err := d.find(name)
		if err == nil && at.node() != nil {
			d.remove(at)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// remove unlinks a tree entry by entry, so a power loss can leave any part of it.
func (d *disk) remove(at place) {
	n := at.node()
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		d.remove(place{n, name})
	}
	d.free(n)
	d.apply(change{{at, nil}})
}

func (d *disk) free(n *node) {
	n.unlinked = true
	d.used -= int64(len(n.data))
}

// Rename implements [vfs.FS].
func (f *FS) Rename(from, to string) error {
	return f.do(OpRename, from, func(d *disk) error {
		source, err := d.find(from)
		if err != nil {
			return err
		}
		target, err := d.find(to)
		if err != nil {
			return err
		}
		moved, replaced := source.node(), target.node()
		switch {
		case moved == nil:
			return syscall.ENOENT
		case moved == replaced:
			return nil
		case strings.HasPrefix(filepath.Join("/", to), filepath.Join("/", from)+"/"):
			return syscall.EINVAL
		case replaced == nil:
		case replaced.isDir():
			return syscall.EEXIST
		case moved.isDir():
			return syscall.ENOTDIR
		default:
			d.free(replaced)
		}
		d.apply(change{{source, nil}, {target, moved}})
		return nil
	})
}

// MkdirAll implements [vfs.FS].
func (f *FS) MkdirAll(dir string) error {
	return f.do(OpMkdir, dir, func(d *disk) error {
		parent := d.root
		for _, name := range split(dir) {
			if parent.entries[name] == nil {
				d.apply(change{{place{parent, name}, newDir()}})
				d.syncDir(parent)
			}
			if parent = parent.entries[name]; !parent.isDir() {
				return syscall.ENOTDIR
			}
		}
		return nil
	})
}

// List implements [vfs.FS].
func (f *FS) List(dir string) ([]vfs.Entry, error) {
	var entries []vfs.Entry
	err := f.do(OpList, dir, func(d *disk) error {
		parent, err := d.findDir(split(dir))
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(parent.entries)) {
			n := parent.entries[name]
			entries = append(entries, vfs.Entry{Name: name, Dir: n.isDir(), Size: int64(len(n.data)), ModTime: n.modified})
		}
		return nil
	})
	return entries, err
}

// SyncDir implements [vfs.FS].
func (f *FS) SyncDir(dir string) error {
	return f.do(OpSyncDir, dir, func(d *disk) error {
		n, err := d.findDir(split(dir))
		if err == nil {
			d.syncDir(n)
		}
		return err
	})
}

// Space implements [vfs.FS].
func (f *FS) Space(dir string) (vfs.Space, error) {
	var space vfs.Space
	err := f.do(OpSpace, dir, func(d *disk) error {
		space = vfs.Space{Total: d.capacity, Free: d.room()}
		_, err := d.findDir(split(dir))
		return err
	})
	return space, err
}

// room is never negative, though a power loss can bring back more than fits.
func (d *disk) room() int64 { return max(d.capacity-d.used, 0) }

// Lock implements [vfs.FS].
func (f *FS) Lock(name string) (io.Closer, error) {
	l := new(lock)
	err := f.do(OpLock, name, func(d *disk) error {
		n, err := d.open(name, os.O_CREATE)
		if err != nil {
			return err
		}
		if d.locked[n] {
			return fmt.Errorf("%w by pid %d on this host", vfs.ErrLocked, os.Getpid())
		}
		d.locked[n] = true
		*l = lock{fs: f, node: n}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

type lock struct {
	fs   *FS
	node *node // Nil once released.
}

func (l *lock) Close() error {
	d := l.fs.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.process != l.fs {
		return ErrKilled
	}
	delete(d.locked, l.node)
	l.node = nil
	return nil
}
