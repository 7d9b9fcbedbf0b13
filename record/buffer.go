package record

import (
	"math/bits"
	"sync"
)

// Pooled buffers come in the powers of two between these sizes, in bytes.
const (
	minPooledBytes = 16 << 10
	maxPooledBytes = minPooledBytes << (len(pools) - 1)
)

var pools [9]sync.Pool // Of *[]byte.

// largeTurn is held while a brief user has a buffer too large for the pools, so
// that the memory for those does not grow with the number of producers.
var largeTurn sync.Mutex

// buffer is scratch memory, or a view of the caller's. Its data is invalid after release.
type buffer struct {
	data    []byte
	pooled  *[]byte
	hasTurn bool
}

func poolFor(size int) int { return bits.Len(uint(max(size, 1)-1) / minPooledBytes) }

// newBuffer returns an empty buffer with room for size bytes.
func newBuffer(size int) buffer {
	if size > maxPooledBytes {
		return buffer{data: make([]byte, 0, size)}
	}
	class := poolFor(size)
	pooled, ok := pools[class].Get().(*[]byte)
	if !ok {
		pooled = new(make([]byte, 0, minPooledBytes<<class))
	}
	return buffer{data: *pooled, pooled: pooled}
}

func (b buffer) release() {
	if b.pooled != nil {
		pools[poolFor(cap(*b.pooled))].Put(b.pooled)
	}
	if b.hasTurn {
		largeTurn.Unlock()
	}
}
