package record

import (
	"bytes"
	"errors"
	"sync"

	"github.com/klauspost/compress/zstd"
)

type zstdCoder struct{}

// zstdWindowBytes is how far back the encoder looks. It sets an encoder's footprint.
const zstdWindowBytes = 256 << 10

var (
	// zstdDecoder serves a caller per processor and needs no window of its own.
	// It holds a channel, so it is not made lazily: that might happen inside a
	// testing/synctest bubble and tie it to that bubble.
	zstdDecoder = must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true)))

	zstdWriters = sync.Pool{New: func() any {
		return must(zstd.NewWriter(nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(zstdWindowBytes),
			zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderCRC(false)))
	}}
)

// must is for constructors that fail only on wrong options.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (zstdCoder) encode(dst, src []byte) ([]byte, error) {
	w := zstdWriters.Get().(*zstd.Encoder)
	defer zstdWriters.Put(w)
	return writeThrough(w, dst, src)
}

func (zstdCoder) decode(dst, src []byte) ([]byte, error) {
	dst, err := zstdDecoder.DecodeAll(src, dst)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errNoRoom
	}
	return dst, err
}

func (zstdCoder) measure(src []byte) (int64, error) {
	r, err := zstd.NewReader(bytes.NewReader(src),
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxDecompressedBytes))
	if err != nil {
		return 0, err
	}
	defer r.Close()
	size, err := countBytes(r)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return maxDecompressedBytes + 1, nil // The window alone would take more than the limit.
	}
	return size, err
}
