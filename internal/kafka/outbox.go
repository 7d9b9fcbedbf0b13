package kafka

import (
	"encoding/binary"
	"sync"

	"github.com/tierlog/tierlog/internal/vfs"
)

// maxPooledOutboxBytes is the largest outbox kept for reuse. Any connection
// may get it, and hold it for as long as its client does not read.
const maxPooledOutboxBytes = 2 * flushBytes

var outboxes = sync.Pool{New: func() any { return new(outbox) }}

// outbox holds consecutive responses of one connection until they are sent.
type outbox struct {
	encoder
	frameAt int          // where the response being written begins
	acks    []pendingAck // in order of position
	splices []splice     // in order of position, all in the last response

	borrowed *buffer // if set, buf began in it
	own      []byte  // what buf was before
}

// splice is a file range to be sent before the byte at a position of the buffer.
type splice struct {
	at   int
	span vfs.Span
}

// expect prepares an empty outbox for a response of about size bytes.
func (o *outbox) expect(size int) {
	if size >= readBufferBytes {
		o.borrowed, o.own = getBuffer(size), o.buf
		o.buf = o.borrowed.bytes[:0]
	}
}

// beginFrame starts a frame, which endFrame completes.
func (o *outbox) beginFrame() {
	o.frameAt = len(o.buf)
	o.int32(0)
}

// beginResponse starts a frame with the header that answers h.
func (o *outbox) beginResponse(h header) {
	o.beginFrame()
	o.flexible = h.flexible
	o.int32(h.correlationID)
	// A client reads ApiVersions before it knows which headers we speak.
	if h.key != apiVersionsKey {
		o.noTags()
	}
}

func (o *outbox) endFrame() {
	size := len(o.buf) - o.frameAt - sizeBytes
	for _, s := range o.splices {
		size += s.span.Len()
	}
	binary.BigEndian.PutUint32(o.buf[o.frameAt:], uint32(size))
}

// dropFrame takes back the frame that was begun last.
func (o *outbox) dropFrame() { o.buf = o.buf[:o.frameAt] }

func (o *outbox) release() {
	for _, s := range o.splices {
		s.span.Release()
	}
	if o.borrowed != nil {
		o.borrowed.release()
		o.buf, o.borrowed, o.own = o.own, nil, nil
	}
	if cap(o.buf) > maxPooledOutboxBytes {
		return
	}
	clear(o.acks)
	clear(o.splices)
	o.buf, o.acks, o.splices = o.buf[:0], o.acks[:0], o.splices[:0]
	outboxes.Put(o)
}
