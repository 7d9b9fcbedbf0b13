// Package vfs is the seam between the engine and the file system.
//
// [FS] has only the operations that a log needs, so that a test version can
// say exactly what survives a crash: a file's bytes after [File.Sync], and its
// name after [FS.SyncDir]. [OS] is the real one. [Pool] bounds the number of
// open descriptors, and a [Span] carries a range of a pooled file to a socket
// without copying it.
package vfs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"
)

// ErrLocked is wrapped by the error of [FS.Lock] when the lock has a holder.
var ErrLocked = errors.New("locked")

// FS is a file system. Its errors match fs.ErrNotExist and its kin, and
// syscall.ENOSPC on a full volume.
type FS interface {
	// Open opens a file with the os.O_* flags. os.O_APPEND has no use here.
	Open(name string, flag int) (File, error)
	// Remove deletes a file or an empty directory. Open files stay usable.
	Remove(name string) error
	// RemoveAll deletes a tree. A missing one is no error.
	RemoveAll(name string) error
	// Rename moves a file or directory, atomically replacing a file at to.
	Rename(from, to string) error
	// MkdirAll creates dir and its missing parents, durably.
	MkdirAll(dir string) error
	// List returns the entries of dir, sorted by name.
	List(dir string) ([]Entry, error)
	// SyncDir makes the creations, renames and removals in dir durable.
	SyncDir(dir string) error
	// Lock creates the file and locks it until the result is closed or the
	// process ends. It does not wait: the error names the holder.
	Lock(name string) (io.Closer, error)
	// Space measures the volume that holds dir.
	Space(dir string) (Space, error)
}

// File is an open file. Its methods may be called concurrently.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Sync makes the file's bytes and size durable, including what was written
	// through a mapping. After a failure a later success proves nothing.
	Sync() error
	Truncate(size int64) error
	Size() (int64, error)
	// Allocate grows the file to at least size with real blocks, which no
	// other file can take until this one is cut or removed.
	Allocate(size int64) error
	// Map maps the first size bytes for reading. The mapping shows later writes, and outlives Close.
	Map(size int) (Mapping, error)
	// Reserve hints that a range is about to be written. The size stays as it is,
	// and Truncate gives back what lies beyond it.
	Reserve(pos, n int64)
	// StartWriteback hints that a range should start on its way to the disk.
	StartWriteback(pos, n int64)
	// DropCache hints that a range will not be read again soon.
	DropCache(pos, n int64)
}

// Mapping is a memory-mapped file.
type Mapping interface {
	// Bytes returns the mapped memory, which must not be touched after Unmap.
	Bytes() []byte
	Unmap() error
}

// Entry describes a member of a directory.
type Entry struct {
	Name    string
	Dir     bool
	Size    int64
	ModTime time.Time
}

// Space is a volume's size, and how much of it this process may still use, in bytes.
type Space struct {
	Total, Free int64
}

// ReadFile returns the contents of a file.
func ReadFile(fs FS, name string) ([]byte, error) {
	f, err := fs.Open(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// WriteFile replaces a file atomically and durably. After an error or a crash
// the file has either its old or its new contents. It goes through name+".tmp",
// so calls for one name must not overlap.
func WriteFile(fs FS, name string, data []byte) error {
	temp := name + ".tmp"
	err := writeSynced(fs, temp, data)
	if err == nil {
		err = fs.Rename(temp, name)
	}
	if err != nil {
		_ = fs.Remove(temp) // If it stays, the next call overwrites it.
		return err
	}
	return fs.SyncDir(filepath.Dir(name))
}

func writeSynced(fs FS, name string, data []byte) error {
	f, err := fs.Open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}
