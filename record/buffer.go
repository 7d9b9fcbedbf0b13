package record

import (
	"math/bits"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Pooled buffers come in the powers of two between these sizes, in bytes.
const (
	minPooledBytes = 16 << 10
	maxPooledBytes = minPooledBytes << (len(pools) - 1)
)

var pools [9]sync.Pool // Of *[]byte.

// These two keep the memory for batches that are too large for the pools from
// growing with the number of producers and readers.
var (
	// largeTurn is held to decompress such a batch, and never while a caller's code runs.
	largeTurn sync.Mutex
	// largeRoom counts the bytes that readers keep past their turn. Nobody waits
	// for it, because a reader may pause for as long as it likes.
	largeRoom = semaphore.NewWeighted(maxDecompressedBytes)
)

// buffer is scratch memory, or a view of the caller's. Its data is invalid after release.
type buffer struct {
	data    []byte
	pooled  *[]byte
	hasTurn bool
	room    int64 // Its share of largeRoom.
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
	if b.room > 0 {
		largeRoom.Release(b.room)
	}
}
