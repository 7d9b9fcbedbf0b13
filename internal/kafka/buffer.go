package kafka

import (
	"math/bits"
	"sync"
)

// bufferStepBits gives each doubling of size 2^bufferStepBits classes, so a
// buffer is at most a quarter larger than what was asked for.
const bufferStepBits = 2

var bufferPools [32 << bufferStepBits]sync.Pool

// buffer is pooled memory of unspecified content.
type buffer struct {
	bytes []byte
	class int
}

// getBuffer returns a buffer of at least size bytes, for sizes from
// readBufferBytes to the greatest frame.
func getBuffer(size int) *buffer {
	shift := bits.Len(uint(size-1)) - 1 - bufferStepBits
	steps := (size-1)>>shift + 1
	class := shift<<bufferStepBits + steps
	if b, ok := bufferPools[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{bytes: make([]byte, steps<<shift), class: class}
}

func (b *buffer) release() { bufferPools[b.class].Put(b) }
