package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// sizeBytes is the length of the size that precedes every frame.
	sizeBytes = 4
	// readBufferBytes is the most that one read takes from a socket. A frame
	// that does not fit is a large frame, and draws on the budget.
	readBufferBytes = 64 << 10
	// peekBytes is the array in which a connection without a descriptor of its
	// own, which is to say a TLS one, waits for its client.
	peekBytes = 64

	// While another frame waits for the budget, a large frame loses its share
	// after contendedSilence without a byte, or contendedTransfer in all. It is
	// checked every progressInterval.
	contendedSilence  = time.Second
	contendedTransfer = 10 * time.Second
	progressInterval  = 100 * time.Millisecond
)

var (
	errFrameSize = errors.New("frame size out of bounds")
	errStalled   = errors.New("client stalled within a request")
)

// frameLimits bounds the size of a frame, without its size prefix.
type frameLimits struct {
	produce int // a Produce request
	other   int // anything else; at most produce
}

// frameReader cuts a connection's input into frames. It holds a buffer only
// while it holds input.
type frameReader struct {
	conn     net.Conn
	raw      syscall.RawConn // nil under TLS
	budget   *budget
	stopping context.Context // ends every read
	idle     time.Duration   // the longest silence between frames
	stall    time.Duration   // the longest silence within a large frame
	cutoff   time.Time       // if set, no read lasts beyond it

	buf        *buffer // unread input is buf.bytes[start:end]
	start, end int
	large      *buffer // the large frame last returned
	largeSize  int
	deadline   time.Time

	onReadable func(fd uintptr) bool // readDescriptor, bound once
	readErr    error                 // its result
	peek       [peekBytes]byte
}

func newFrameReader(stopping context.Context, conn net.Conn, b *budget, idle, stall time.Duration) *frameReader {
	f := &frameReader{conn: conn, raw: descriptorOf(conn), budget: b, stopping: stopping, idle: idle, stall: stall}
	f.onReadable = f.readDescriptor
	return f
}

// descriptorOf returns nil for a connection without a descriptor of its own.
func descriptorOf(conn net.Conn) (raw syscall.RawConn) {
	if socket, ok := conn.(syscall.Conn); ok {
		// It fails only on a closed connection, and then so does the first use.
		raw, _ = socket.SyscallConn()
	}
	return raw
}

// ready reports whether next can return a frame without reading.
func (f *frameReader) ready() bool {
	n := f.end - f.start - sizeBytes
	return n >= 0 && int64(n) >= int64(binary.BigEndian.Uint32(f.buf.bytes[f.start:]))
}

// next returns the next frame, which is valid until done or next is called.
func (f *frameReader) next(limits frameLimits) ([]byte, error) {
	f.done()
	if err := f.fill(sizeBytes); err != nil {
		return nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(f.buf.bytes[f.start:])))
	if size < 0 || size > limits.produce {
		return nil, fmt.Errorf("%w: %d bytes, the limit is %d", errFrameSize, size, limits.produce)
	}
	if size > limits.other {
		if err := f.fill(sizeBytes + 2); err != nil {
			return nil, err
		}
		if key := binary.BigEndian.Uint16(f.buf.bytes[f.start+sizeBytes:]); key != produceKey {
			return nil, fmt.Errorf("%w: %d bytes, the limit for API key %d is %d", errFrameSize, size, key, limits.other)
		}
	}
	// A large frame fills the read buffer before it may draw on the budget, so
	// merely declaring a size reserves nothing.
	if err := f.fill(min(sizeBytes+size, readBufferBytes)); err != nil {
		return nil, err
	}
	f.start += sizeBytes
	if sizeBytes+size > readBufferBytes {
		return f.readLarge(size)
	}
	f.start += size
	return f.buf.bytes[f.start-size : f.start : f.start], nil
}

// done gives up the frame last returned. A handler calls it before it waits.
func (f *frameReader) done() {
	if f.large != nil {
		f.large.release()
		f.budget.release(f.largeSize)
		f.large = nil
	}
	if f.buf != nil && f.start == f.end {
		f.buf.release()
		f.buf, f.start, f.end = nil, 0, 0
	}
}

// close gives up all memory, unread input included.
func (f *frameReader) close() {
	f.start = f.end
	f.done()
}

// fill reads until n bytes are unread.
func (f *frameReader) fill(n int) error {
	for f.end-f.start < n {
		if err := f.extendDeadline(); err != nil {
			return err
		}
		if f.buf == nil {
			if err := f.awaitInput(); err != nil {
				return err
			}
			continue
		}
		if f.start > 0 {
			f.start, f.end = 0, copy(f.buf.bytes, f.buf.bytes[f.start:f.end])
		}
		got, err := f.conn.Read(f.buf.bytes[f.end:])
		if f.end += got; got == 0 && err != nil {
			return err
		}
	}
	return nil
}

// awaitInput takes a buffer once there is something to put in it.
func (f *frameReader) awaitInput() error {
	if f.raw != nil {
		if err := f.raw.Read(f.onReadable); err != nil {
			return err
		}
		return f.readErr
	}
	n, err := f.conn.Read(f.peek[:])
	if n == 0 {
		return err
	}
	f.buf = getBuffer(readBufferBytes)
	f.end = copy(f.buf.bytes, f.peek[:n])
	return nil
}

func (f *frameReader) readDescriptor(fd uintptr) bool {
	buf := getBuffer(readBufferBytes)
	n, err := receive(fd, buf.bytes)
	if n > 0 {
		f.buf, f.end = buf, n
		return true
	}
	buf.release()
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return false
	case errors.Is(err, syscall.EINTR): // fill comes back
	case err != nil:
		f.readErr = os.NewSyscallError("read", err)
	default:
		f.readErr = io.EOF
	}
	return true
}

// readLarge reads the rest of a frame that began in the read buffer.
func (f *frameReader) readLarge(size int) ([]byte, error) {
	// Time in the queue counts as silence: a live client has spent it filling
	// the socket's buffer, so a queue of dead ones clears quickly.
	heard := time.Now()
	if err := f.budget.reserve(f.stopping, size); err != nil {
		return nil, err
	}
	f.large, f.largeSize = getBuffer(max(size, readBufferBytes)), size
	frame := f.large.bytes[:size:size]
	have := copy(frame, f.buf.bytes[f.start:f.end])
	f.start = f.end

	began := time.Now()
	for now := began; ; {
		if err := f.setDeadline(now.Add(progressInterval)); err != nil {
			return nil, err
		}
		n, err := io.ReadFull(f.conn, frame[have:])
		if err == nil {
			return frame, nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, err
		}
		if now = time.Now(); n > 0 {
			have, heard = have+n, now
		}
		slow := now.Sub(heard) > contendedSilence || now.Sub(began) > contendedTransfer
		if now.Sub(heard) > f.stall || slow && f.budget.contended() {
			return nil, fmt.Errorf("%w: %d of %d bytes arrived", errStalled, have, size)
		}
	}
}

// watch calls gone if the client hangs up, until it sends more or stop is
// called. No other method may be called before stop.
func (f *frameReader) watch(gone func()) (stop func()) {
	if f.buf != nil || f.setDeadline(time.Time{}) != nil {
		return func() {}
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		if f.awaitInput() != nil {
			gone()
		}
	})
	return func() {
		f.interrupt()
		watching.Wait()
	}
}

// extendDeadline leaves the client at least the idle time. It sets a little
// more, so that a busy connection seldom has to move its timer.
func (f *frameReader) extendDeadline() error {
	if !f.cutoff.IsZero() {
		return f.setDeadline(f.cutoff)
	}
	if time.Until(f.deadline) >= f.idle {
		return nil
	}
	return f.setDeadline(time.Now().Add(f.idle).Add(f.idle / 16))
}

func (f *frameReader) setDeadline(t time.Time) error {
	f.deadline = t
	if err := f.conn.SetReadDeadline(t); err != nil {
		return err
	}
	// Checked afterwards, in case this call has undone interrupt.
	return f.stopping.Err()
}

// interrupt fails the read in progress, and once stopping is done all later
// ones. Any goroutine may call it.
func (f *frameReader) interrupt() { _ = f.conn.SetReadDeadline(time.Unix(1, 0)) }
