package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// maxDecompressedBytes bounds the records of a compressed batch. A batch that
// holds more is refused with [ErrTooLarge] before that much is allocated.
const maxDecompressedBytes = 64 << 20

// Codec is a way to compress the records of a batch.
type Codec uint8

// The codecs, numbered as in a batch's attributes.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String returns Kafka's name for the codec.
func (c Codec) String() string {
	if c > Zstd {
		return fmt.Sprintf("codec %d", uint8(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

// A coder implements a codec.
type coder interface {
	// encode compresses src into the empty dst, which it may outgrow.
	encode(dst, src []byte) ([]byte, error)
	// decode decompresses src into the empty dst, or fails with errNoRoom.
	decode(dst, src []byte) ([]byte, error)
	// measure returns the decompressed size without holding the output. It may
	// stop counting above maxDecompressedBytes.
	measure(src []byte) (int64, error)
}

var (
	coders = [...]coder{Gzip: gzipCoder{}, Snappy: snappyCoder{}, LZ4: lz4Coder{}, Zstd: zstdCoder{}}

	errNoRoom   = errors.New("more data than expected")
	errTooLarge = fmt.Errorf("%w: compressed records may hold at most %d MiB", ErrTooLarge, maxDecompressedBytes>>20)
)

func compress(codec Codec, src []byte) (buffer, error) {
	switch {
	case codec == None:
		return buffer{data: src}, nil
	case codec > Zstd:
		return buffer{}, fmt.Errorf("%w: %d", ErrCodec, codec)
	case len(src) > maxDecompressedBytes:
		return buffer{}, errTooLarge
	}
	buf := newBuffer(len(src))
	var err error
	if buf.data, err = coders[codec].encode(buf.data, src); err != nil {
		buf.release()
		return buffer{}, fmt.Errorf("compress with %s: %w", codec, err)
	}
	return buf, nil
}

// decompressBriefly returns the records that src holds, to a caller that waits
// for nothing before it releases the buffer. Such callers take turns at large batches.
func decompressBriefly(codec Codec, src []byte) (buffer, error) {
	buf, err := decompressSmall(codec, src)
	if !errors.Is(err, errNoRoom) {
		return buf, err
	}
	largeTurn.Lock()
	if buf, err = decompressLarge(codec, src); err != nil {
		largeTurn.Unlock()
		return buffer{}, err
	}
	buf.hasTurn = true
	return buf, nil
}

// decompressSmall tries ever larger pooled buffers, since most producers do not
// declare the size. It fails with errNoRoom if the largest is too small.
func decompressSmall(codec Codec, src []byte) (buffer, error) {
	const likelyRatio, growth = 8, 4
	switch {
	case codec == None:
		return buffer{data: src}, nil
	case codec > Zstd:
		return buffer{}, fmt.Errorf("%w: %d", ErrCodec, codec)
	}
	for size := len(src) * likelyRatio; ; size *= growth {
		buf := newBuffer(min(size, maxPooledBytes))
		size = cap(buf.data)
		var err error
		if buf.data, err = coders[codec].decode(buf.data, src); err == nil {
			return buf, nil
		}
		buf.release()
		if !errors.Is(err, errNoRoom) {
			return buffer{}, undecodable(codec, err)
		}
		if size == maxPooledBytes {
			return buffer{}, errNoRoom
		}
	}
}

// decompressLarge counts the output before it allocates room for it.
func decompressLarge(codec Codec, src []byte) (buffer, error) {
	size, err := coders[codec].measure(src)
	if size > maxDecompressedBytes {
		return buffer{}, errTooLarge
	}
	if err != nil {
		return buffer{}, undecodable(codec, err)
	}
	data, err := coders[codec].decode(make([]byte, 0, size), src)
	if err != nil {
		return buffer{}, undecodable(codec, err)
	}
	return buffer{data: data}, nil
}

func undecodable(codec Codec, cause error) error {
	return fmt.Errorf("%w: its %s data is malformed: %w", ErrInvalid, codec, cause)
}

// readInto reads all of r into the capacity of dst.
func readInto(dst []byte, r io.Reader) ([]byte, error) {
	for {
		room := dst[len(dst):cap(dst)]
		full := len(room) == 0
		if full {
			room = make([]byte, 1) // Only another read shows whether r has ended.
		}
		n, err := r.Read(room)
		if full && n > 0 {
			return nil, errNoRoom
		}
		dst = dst[:len(dst)+n]
		if errors.Is(err, io.EOF) {
			return dst, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// countBytes implements measure for a decompressing reader.
func countBytes(r io.Reader) (int64, error) {
	return io.Copy(io.Discard, io.LimitReader(r, maxDecompressedBytes+1))
}

// compressor is a reusable compressing writer.
type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// writeThrough implements encode for a compressor.
func writeThrough(w compressor, dst, src []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	w.Reset(out)
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	dst, *out = out.Bytes(), bytes.Buffer{} // An idle compressor must not keep the output alive.
	return dst, err
}
