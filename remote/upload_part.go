package remote

import (
	"errors"
	"hash/crc32"
	"io"
	"sort"
	"sync"
)

// uploadBlockBytes divides minPartBytes. Parts are built from blocks so that a
// small object takes little memory and a large one is never moved to grow.
const uploadBlockBytes = 256 << 10

type uploadBlock [uploadBlockBytes]byte

var uploadBlocks = sync.Pool{New: func() any { return new(uploadBlock) }}

var errSourceChanged = errors.New("the file has changed since it was verified")

// origin is a place from which bytes can be read again. The zero origin is none.
type origin struct {
	file io.ReaderAt
	pos  int64
}

func (o origin) plus(n int) origin { return origin{o.file, o.pos + int64(n)} }

// piece is a run of a part's bytes, no larger than a block.
type piece struct {
	at, size int // within the part
	data     []byte

	// If data is nil:
	origin origin
	crc    uint32
}

// uploadPart is one request's worth of an upload. It copies the bytes that have
// no origin, and reads the others again when they are sent.
type uploadPart struct {
	pieces  []piece
	size    int
	copied  int // how much of size is in memory
	receipt string

	blocks []*uploadBlock
	free   []byte // the unused end of the block being filled
	window []byte // a block through which origins are read
	loaded *piece // what the window holds
}

// needsBlock reports whether addBlock must come before add.
func (p *uploadPart) needsBlock(from origin) bool {
	if from.file != nil {
		return p.window == nil
	}
	return len(p.free) == 0
}

func (p *uploadPart) addBlock(from origin) {
	block := uploadBlocks.Get().(*uploadBlock)
	p.blocks = append(p.blocks, block)
	if from.file != nil {
		p.window = block[:]
	} else {
		p.free = block[:]
	}
}

// add appends as much of data as fits a block, and returns how much that is.
func (p *uploadPart) add(data []byte, from origin) int {
	next := piece{at: p.size, origin: from}
	if from.file != nil {
		next.size = min(len(data), len(p.window))
		next.crc = crc32.Checksum(data[:next.size], segmentCRC)
	} else {
		next.size = copy(p.free, data)
		next.data, p.free = p.free[:next.size], p.free[next.size:]
		p.copied += next.size
	}
	p.pieces = append(p.pieces, next)
	p.size += next.size
	return next.size
}

func (p *uploadPart) body() *io.SectionReader { return io.NewSectionReader(p, 0, int64(p.size)) }

// ReadAt relies on the section from body to keep reads within the part, and on
// lentBody to make them one at a time.
func (p *uploadPart) ReadAt(dst []byte, pos int64) (n int, err error) {
	i := sort.Search(len(p.pieces), func(i int) bool { return p.pieces[i].at > int(pos) }) - 1
	for ; n < len(dst); i++ {
		data, err := p.load(&p.pieces[i])
		if err != nil {
			return n, err
		}
		n += copy(dst[n:], data[int(pos)+n-p.pieces[i].at:])
	}
	return n, nil
}

// load returns the bytes that a piece had when it was added, or an error. The
// origin is about to be deleted, so nothing else may stand in for them.
func (p *uploadPart) load(c *piece) ([]byte, error) {
	if c.data != nil {
		return c.data, nil
	}
	data := p.window[:c.size]
	if p.loaded != c {
		p.loaded = nil
		if n, err := c.origin.file.ReadAt(data, c.origin.pos); n < len(data) {
			return nil, err
		}
		if crc32.Checksum(data, segmentCRC) != c.crc {
			return nil, errSourceChanged
		}
		p.loaded = c
	}
	return data, nil
}

// release gives up all but the receipt, and returns the number of blocks freed.
func (p *uploadPart) release() int {
	blocks := p.blocks
	for _, block := range blocks {
		uploadBlocks.Put(block)
	}
	*p = uploadPart{receipt: p.receipt}
	return len(blocks)
}
