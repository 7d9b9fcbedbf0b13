package vfs

import (
	"io/fs"
	"os"
	"sync"
)

// Pool bounds open descriptors. Idle handles are closed, least recently used
// first, and reopen on demand. Handles in use are never closed or made to wait,
// so the count exceeds the limit only while more than that many are in use.
type Pool struct {
	fs      FS
	maxOpen int

	mu   sync.Mutex
	open int
	idle Handle // Head of the ring of open, unused handles; idle.next is the oldest.
}

// NewPool returns a pool that keeps at most maxOpen files of fs open.
func NewPool(fs FS, maxOpen int) *Pool {
	p := &Pool{fs: fs, maxOpen: maxOpen}
	p.idle.prev, p.idle.next = &p.idle, &p.idle
	return p
}

// Handle stands for a file that is opened whenever it is needed.
type Handle struct {
	pool *Pool
	name string

	// opening makes concurrent users share one Open, without stalling the pool.
	opening sync.Mutex

	// Guarded by pool.mu.
	file       File
	users      int
	closed     bool
	prev, next *Handle // Non-nil while in the idle ring.
}

// Handle returns a handle to an existing file, for reading and writing. It does
// no I/O. The file must keep its name until the handle is closed.
func (p *Pool) Handle(name string) *Handle { return &Handle{pool: p, name: name} }

// Acquire returns the open file, which is the caller's to use, but not to
// close, until it calls Release. After an error there is nothing to release.
func (h *Handle) Acquire() (File, error) {
	if f, err := h.pin(nil); f != nil || err != nil {
		return f, err
	}
	h.opening.Lock()
	defer h.opening.Unlock()
	if f, err := h.pin(nil); f != nil || err != nil {
		return f, err
	}
	opened, openErr := h.pool.fs.Open(h.name, os.O_RDWR)
	// If the handle was closed meanwhile, the name may be gone or be another file's.
	f, err := h.pin(opened)
	if err != nil {
		closeFile(opened)
		return nil, err
	}
	return f, openErr
}

// pin adopts opened, if that is not nil, and then counts a user if the handle has a file.
func (h *Handle) pin(opened File) (File, error) {
	p := h.pool
	p.mu.Lock()
	if h.closed {
		p.mu.Unlock()
		return nil, &fs.PathError{Op: "open", Path: h.name, Err: fs.ErrClosed}
	}
	if opened != nil {
		h.file = opened
		p.open++
	}
	f := h.file
	if f != nil {
		h.users++
		h.leaveIdle()
	}
	surplus := p.takeSurplus()
	p.mu.Unlock()
	closeFile(surplus)
	return f, nil
}

// Release ends the use that an Acquire began.
func (h *Handle) Release() {
	p := h.pool
	var unused File
	p.mu.Lock()
	h.users--
	switch {
	case h.users < 0:
		p.mu.Unlock()
		panic("vfs: " + h.name + " released more often than acquired")
	case h.users > 0:
	case h.closed:
		unused = h.takeFile()
	default:
		h.prev, h.next = p.idle.prev, &p.idle
		h.prev.next, h.next.prev = h, h
		unused = p.takeSurplus()
	}
	p.mu.Unlock()
	closeFile(unused)
}

// Close makes later calls of Acquire fail with fs.ErrClosed. The descriptor
// closes after the last Release, so the file can be removed at once and those
// who hold it read on.
func (h *Handle) Close() {
	var unused File
	h.pool.mu.Lock()
	h.closed = true
	if h.users == 0 && h.file != nil {
		unused = h.takeFile()
	}
	h.pool.mu.Unlock()
	closeFile(unused)
}

// takeSurplus takes the file of the longest idle handle if too many are open.
func (p *Pool) takeSurplus() File {
	if p.open <= p.maxOpen || p.idle.next == &p.idle {
		return nil
	}
	return p.idle.next.takeFile()
}

// takeFile takes the handle's file, for the caller to close outside the lock.
func (h *Handle) takeFile() File {
	h.leaveIdle()
	f := h.file
	h.file = nil
	h.pool.open--
	return f
}

func (h *Handle) leaveIdle() {
	if h.next != nil {
		h.prev.next, h.next.prev = h.next, h.prev
		h.prev, h.next = nil, nil
	}
}

// closeFile drops the error: durability rests on Sync, never on Close.
func closeFile(f File) {
	if f != nil {
		f.Close()
	}
}
