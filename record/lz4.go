package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/pierrec/lz4/v4"
)

// lz4Coder keeps to what Java's consumer reads: one frame of independent blocks.
type lz4Coder struct{}

type lz4Reader struct {
	*lz4.Reader
	source bytes.Reader
}

var (
	lz4Readers = sync.Pool{New: func() any { return &lz4Reader{Reader: lz4.NewReader(nil)} }}
	lz4Writers = sync.Pool{New: func() any {
		w := lz4.NewWriter(io.Discard)
		// Consumers allocate a block for each batch, and the batch has a CRC already.
		if err := w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)); err != nil {
			panic(err)
		}
		return w
	}}
)

func (lz4Coder) encode(dst, src []byte) ([]byte, error) {
	w := lz4Writers.Get().(*lz4.Writer)
	defer lz4Writers.Put(w)
	return writeThrough(w, dst, src)
}

func (lz4Coder) decode(dst, src []byte) ([]byte, error) {
	if err := checkLZ4Frame(src); err != nil {
		return nil, err
	}
	r := lz4Readers.Get().(*lz4Reader)
	defer lz4Readers.Put(r)
	r.source.Reset(src)
	defer r.source.Reset(nil)
	r.Reset(&r.source)
	return readInto(dst, r)
}

func (lz4Coder) measure(src []byte) (int64, error) {
	return countBytes(lz4.NewReader(bytes.NewReader(src)))
}

// checkLZ4Frame checks that src is exactly one frame of independent blocks.
func checkLZ4Frame(src []byte) error {
	const (
		frameMagic = 0x184D2204
		headerSize = 7

		hasContentChecksum = 0x04
		hasContentSize     = 0x08
		hasBlockChecksums  = 0x10
		independentBlocks  = 0x20

		storedBlock = 1 << 31
	)
	if len(src) < headerSize || binary.LittleEndian.Uint32(src) != frameMagic {
		return errors.New("not a frame")
	}
	flags := src[4]
	if flags&independentBlocks == 0 {
		return errors.New("linked blocks are not supported")
	}
	optional := func(flag byte, size int64) int64 {
		if flags&flag == 0 {
			return 0
		}
		return size
	}
	for pos := headerSize + optional(hasContentSize, 8); pos+4 <= int64(len(src)); {
		size := binary.LittleEndian.Uint32(src[pos:]) &^ storedBlock
		pos += 4
		if size == 0 {
			if pos+optional(hasContentChecksum, 4) != int64(len(src)) {
				return errors.New("not exactly one frame")
			}
			return nil
		}
		pos += int64(size) + optional(hasBlockChecksums, 4)
	}
	return io.ErrUnexpectedEOF
}
