package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

func blockSize(st *unix.Statfs_t) uint64 { return uint64(st.Frsize) }

// Sync leaves out the file's times, which saves a journal commit when the size is unchanged.
func (f osFile) Sync() error { return f.call("fdatasync", unix.Fdatasync) }

func (f osFile) Allocate(size int64) error {
	if size == 0 {
		return nil
	}
	err := f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, 0, 0, size) })
	if errors.Is(err, errors.ErrUnsupported) { // NFS 3 and many FUSE mounts.
		return f.fill(size)
	}
	return err
}

func (f osFile) Reserve(pos, n int64) {
	_ = f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, pos, n) })
}

func (f osFile) StartWriteback(pos, n int64) {
	_ = f.call("sync_file_range", func(fd int) error { return unix.SyncFileRange(fd, pos, n, unix.SYNC_FILE_RANGE_WRITE) })
}

func (f osFile) DropCache(pos, n int64) {
	_ = f.call("fadvise", func(fd int) error { return unix.Fadvise(fd, pos, n, unix.FADV_DONTNEED) })
}
