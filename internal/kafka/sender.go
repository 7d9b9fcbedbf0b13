package kafka

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// flushBytes of responses are sent even though more requests are at hand.
	flushBytes = 64 << 10
	// A connection is not read while maxQueuedOutboxes, or maxQueuedBytes of
	// responses, wait behind an acknowledgement.
	maxQueuedOutboxes = 128
	maxQueuedBytes    = 256 << 10
	// minSendRate, in bytes a second, extends the deadline of a large write.
	minSendRate = 256 << 10
)

// sender writes a connection's responses in order. Its methods belong to the
// connection's goroutine, which does the writing itself unless a response has
// to wait.
type sender struct {
	conn  net.Conn
	raw   syscall.RawConn // nil under TLS
	ctx   context.Context // ends the waits
	stall time.Duration   // the longest that a small write may take

	current *outbox // nil if there is nothing to send

	queue       chan *outbox // nil until a response first has to wait
	queuedBytes atomic.Int64
	queued      sync.WaitGroup // counts outboxes
	background  sync.WaitGroup

	// These belong to the background goroutine while queuedBytes > 0.
	deadline   time.Time
	onWritable func(fd uintptr) bool // writeDescriptor, bound once
	unsent     []byte                // its argument and result
}

func newSender(ctx context.Context, conn net.Conn, stall time.Duration) *sender {
	s := &sender{conn: conn, raw: descriptorOf(conn), ctx: ctx, stall: stall}
	s.onWritable = s.writeDescriptor
	return s
}

// outbox returns the place to write the next response.
func (s *sender) outbox() *outbox {
	if s.current == nil {
		s.current = outboxes.Get().(*outbox)
	}
	return s.current
}

// full reports whether the responses so far should be sent before any other is added.
func (s *sender) full() bool {
	return s.current != nil && (len(s.current.buf) >= flushBytes || len(s.current.splices) > 0)
}

// flush sends the responses so far, or queues them if they cannot go yet.
func (s *sender) flush() error {
	o := s.current
	if o == nil {
		return nil
	}
	s.current = nil
	if len(o.buf) == 0 || len(o.acks) == 0 && s.queuedBytes.Load() == 0 {
		return s.send(o)
	}
	if s.queue == nil {
		s.queue = make(chan *outbox, maxQueuedOutboxes)
		s.background.Go(s.sendQueued)
	}
	s.queued.Add(1)
	total := s.queuedBytes.Add(int64(len(o.buf)))
	s.queue <- o
	if total > maxQueuedBytes {
		s.queued.Wait()
	}
	return nil
}

// drain returns once every response so far has been sent, or cannot be.
func (s *sender) drain() error {
	err := s.flush()
	s.queued.Wait()
	return err
}

// close sends what is left, as far as the client still listens.
func (s *sender) close() {
	_ = s.flush()
	if s.queue != nil {
		close(s.queue)
		s.background.Wait()
	}
}

func (s *sender) sendQueued() {
	failed := false
	for o := range s.queue {
		size := len(o.buf)
		if failed {
			o.release()
		} else if failed = s.send(o) != nil; failed {
			_ = s.conn.Close() // ends the reading goroutine too
		}
		s.queuedBytes.Add(-int64(size))
		s.queued.Done()
	}
}

// send settles, writes and releases o.
func (s *sender) send(o *outbox) error {
	defer o.release()
	sent := 0
	for i := range o.acks {
		ack := &o.acks[i]
		if ack.settled() {
			continue
		}
		// The responses before this one need not wait with it.
		if err := s.write(o.buf[sent:ack.frameAt]); err != nil {
			return err
		}
		sent = ack.frameAt
		ack.settle(s.ctx, o.buf)
	}
	for _, splice := range o.splices {
		if err := s.write(o.buf[sent:splice.at]); err != nil {
			return err
		}
		sent = splice.at
		if err := s.allowTime(splice.span.Len()); err != nil {
			return err
		}
		if _, err := splice.span.WriteTo(s.conn); err != nil {
			return err
		}
	}
	return s.write(o.buf[sent:])
}

func (s *sender) write(b []byte) error {
	if len(b) == 0 {
		return nil
	}
	if err := s.allowTime(len(b)); err != nil {
		return err
	}
	if s.raw != nil && len(b) <= flushBytes {
		s.unsent = b
		err := s.raw.Write(s.onWritable)
		if b, s.unsent = s.unsent, nil; err != nil || len(b) == 0 {
			return err
		}
	}
	_, err := s.conn.Write(b)
	return err
}

// writeDescriptor sends what the socket takes at once. Waiting for room, and
// reporting a failure, are left to the ordinary write that follows.
func (s *sender) writeDescriptor(fd uintptr) bool {
	if n, err := transmit(fd, s.unsent); err == nil {
		s.unsent = s.unsent[n:]
	}
	return true
}

// allowTime sets a deadline for writing n bytes, with some slack so that a
// busy connection seldom has to move its timer.
func (s *sender) allowTime(n int) error {
	need := s.stall + time.Duration(n/minSendRate)*time.Second
	if time.Until(s.deadline) >= need {
		return nil
	}
	s.deadline = time.Now().Add(need + s.stall/8)
	return s.conn.SetWriteDeadline(s.deadline)
}
