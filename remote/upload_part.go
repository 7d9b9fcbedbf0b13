package remote

import (
	"io"
	"sync"
)

// uploadBlockBytes divides uploadPartBytes. Parts are built from blocks so that
// a small object takes little memory and a large one is never moved to grow.
const uploadBlockBytes = 256 << 10

type uploadBlock [uploadBlockBytes]byte

var uploadBlocks = sync.Pool{New: func() any { return new(uploadBlock) }}

// uploadPart holds up to uploadPartBytes of an upload.
type uploadPart struct {
	blocks  []*uploadBlock
	size    int
	receipt string
}

// fill appends as much of data as fits the last block, or a new one.
func (p *uploadPart) fill(data []byte) int {
	used := p.size % uploadBlockBytes
	if used == 0 {
		p.blocks = append(p.blocks, uploadBlocks.Get().(*uploadBlock))
	}
	n := copy(p.blocks[len(p.blocks)-1][used:], data)
	p.size += n
	return n
}

func (p *uploadPart) body() *io.SectionReader { return io.NewSectionReader(p, 0, int64(p.size)) }

// ReadAt relies on the section from body to keep reads within the part.
func (p *uploadPart) ReadAt(dst []byte, pos int64) (int, error) {
	for n := 0; n < len(dst); {
		at := int(pos) + n
		n += copy(dst[n:], p.blocks[at/uploadBlockBytes][at%uploadBlockBytes:])
	}
	return len(dst), nil
}

func (p *uploadPart) release() {
	for _, block := range p.blocks {
		uploadBlocks.Put(block)
	}
	p.blocks = nil
}
