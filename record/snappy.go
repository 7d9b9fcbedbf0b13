package record

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
)

// snappyCoder reads both one raw block, which most clients send, and the xerial
// framing of Java's. It writes the framing, which every client reads.
type snappyCoder struct{}

const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeaderSize = len(xerialMagic) + 8 // Two version numbers follow the magic.

	// maxSnappyRatio exposes a false size: three bytes yield at most 64.
	maxSnappyRatio = 22
)

func (snappyCoder) encode(dst, src []byte) ([]byte, error) { return xerial.Encode(dst, src), nil }

func (snappyCoder) decode(dst, src []byte) ([]byte, error) {
	err := eachSnappyBlock(src, func(block []byte, size int) error {
		if size > cap(dst)-len(dst) {
			return errNoRoom
		}
		start := len(dst)
		dst = dst[:start+size]
		// The lenient decoder also takes S2's extensions, which consumers cannot read.
		_, err := snappy.DecodeStrict(dst[start:], block)
		return err
	})
	return dst, err
}

func (snappyCoder) measure(src []byte) (int64, error) {
	var total int64
	err := eachSnappyBlock(src, func(block []byte, size int) error {
		total += int64(size)
		if size > maxSnappyRatio*len(block) {
			return snappy.ErrCorrupt
		}
		return nil
	})
	return total, err
}

// eachSnappyBlock visits the blocks of src with the sizes that they declare.
func eachSnappyBlock(src []byte, visit func(block []byte, size int) error) error {
	framed := len(src) >= xerialHeaderSize && bytes.HasPrefix(src, []byte(xerialMagic))
	if framed {
		src = src[xerialHeaderSize:]
	}
	for len(src) > 0 {
		length := len(src)
		if framed {
			if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
				return io.ErrUnexpectedEOF
			}
			length, src = int(binary.BigEndian.Uint32(src)), src[4:]
		}
		size, err := snappy.DecodedLen(src[:length])
		if err != nil {
			return err
		}
		if err := visit(src[:length], size); err != nil {
			return err
		}
		src = src[length:]
	}
	return nil
}
