package vfs

import "golang.org/x/sys/unix"

func blockSize(st *unix.Statfs_t) uint64 { return uint64(st.Bsize) }

func (f osFile) Allocate(size int64) error { return f.fill(size) }

// macOS has no like call for any of the hints.

func (osFile) Reserve(_, _ int64) {}

func (osFile) StartWriteback(_, _ int64) {}
func (osFile) DropCache(_, _ int64)      {}
