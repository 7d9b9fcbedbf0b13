package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// copyBytes is the size of one copy through memory.
const copyBytes = 64 << 10

var copyBuffers = sync.Pool{New: func() any { return new([copyBytes]byte) }}

// Span is a pinned range of a file, or of memory. The zero Span is empty.
// Copies of a Span share its pin: release exactly one of them.
type Span struct {
	handle *Handle // Nil for memory.
	file   File
	pos    int64
	n      int
	memory []byte
}

// Span pins the n bytes at pos until the span is released.
func (h *Handle) Span(pos int64, n int) (Span, error) {
	f, err := h.Acquire()
	if err != nil {
		return Span{}, err
	}
	return Span{handle: h, file: f, pos: pos, n: n}, nil
}

// BytesSpan returns a span of b, which must not change while the span is in use.
func BytesSpan(b []byte) Span { return Span{memory: b, n: len(b)} }

// Len returns the span's size in bytes.
func (s Span) Len() int { return s.n }

// Release unpins the span, which must not be used afterwards.
func (s Span) Release() {
	if s.handle != nil {
		s.handle.Release()
	}
}

// ReadAt implements io.ReaderAt, counting off from the start of the span. A
// file that ends before the span does gives io.ErrUnexpectedEOF.
func (s Span) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("read span at %d: %w", off, fs.ErrInvalid)
	}
	off = min(off, int64(s.n))
	want := min(len(p), s.n-int(off))
	if s.handle == nil {
		copy(p, s.memory[off:])
	} else if n, err := s.file.ReadAt(p[:want], s.pos+off); n < want {
		if errors.Is(err, io.EOF) {
			err = s.cutShort()
		}
		return n, err
	}
	if want < len(p) {
		return want, io.EOF
	}
	return want, nil
}

func (s Span) cutShort() error {
	return fmt.Errorf("%s ends before byte %d: %w", s.handle.name, s.pos+int64(s.n), io.ErrUnexpectedEOF)
}

// AppendTo appends the span's bytes to dst. After an error it has added nothing.
func (s Span) AppendTo(dst []byte) ([]byte, error) {
	all := slices.Grow(dst, s.n)[:len(dst)+s.n]
	if _, err := s.ReadAt(all[len(dst):], 0); err != nil {
		return dst, err
	}
	return all, nil
}

// WriteTo writes the span to w. From a real file to a socket it uses sendfile,
// which honours the socket's write deadline.
func (s Span) WriteTo(w io.Writer) (int64, error) {
	if s.n == 0 {
		return 0, nil
	}
	if s.handle == nil {
		n, err := w.Write(s.memory)
		return int64(n), err
	}
	file, isReal := s.file.(osFile)
	conn, isConn := w.(syscall.Conn)
	if _, toFile := w.(*os.File); isReal && isConn && !toFile {
		return s.send(conn, int(file.Fd()))
	}
	buf := copyBuffers.Get().(*[copyBytes]byte)
	defer copyBuffers.Put(buf)
	var written int64
	for written < int64(s.n) {
		piece := buf[:min(copyBytes, int64(s.n)-written)]
		if _, err := s.ReadAt(piece, written); err != nil {
			return written, err
		}
		n, err := w.Write(piece)
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// send names its position in every call, since all readers share the descriptor.
func (s Span) send(conn syscall.Conn, file int) (int64, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var sent int
	var failure error
	err = raw.Write(func(socket uintptr) (done bool) {
		for sent < s.n && failure == nil {
			pos := s.pos + int64(sent)
			n, err := unix.Sendfile(int(socket), file, &pos, s.n-sent)
			sent += max(n, 0) // macOS reports progress together with EAGAIN.
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case err != nil:
				failure = &fs.PathError{Op: "sendfile", Path: s.handle.name, Err: err}
			case n == 0:
				failure = s.cutShort()
			}
		}
		return true
	})
	return int64(sent), errors.Join(err, failure)
}
