package remote

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"

	"github.com/klauspost/compress/zstd"
)

const (
	// rawFrameStart is zstd's magic number, a descriptor that announces a
	// four-byte content size, and a window of one block.
	rawFrameStart = "\x28\xb5\x2f\xfd\x80\x38"
	rawFrameHead  = len(rawFrameStart) + 4
	rawBlockHead  = 3
	rawBlockBytes = 128 << 10

	// A chunk is compressed only if a trial on a few samples of it pays.
	sampleCount = 3
	sampleBytes = 8 << 10
)

// pays reports whether shrinking from before to after bytes is worth the CPU
// time of the writer and of every reader.
func pays(before, after int) bool { return after <= before-before/10 }

func rawFrameBytes(logBytes int64) int64 {
	blocks := (logBytes + rawBlockBytes - 1) / rawBlockBytes
	return int64(rawFrameHead) + blocks*rawBlockHead + logBytes
}

// rawFrame yields a zstd frame that holds log uncompressed, as each block of the
// log and the header that goes before it.
func rawFrame(log []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(head, block []byte) bool) {
		head := binary.LittleEndian.AppendUint32([]byte(rawFrameStart), uint32(len(log)))
		for rest := log; len(rest) > 0; head = head[:0] {
			n := min(len(rest), rawBlockBytes)
			size := uint32(n) << 3
			if n == len(rest) {
				size |= 1 // the last block
			}
			head = binary.LittleEndian.AppendUint32(head, size)[:len(head)+rawBlockHead]
			if !yield(head, rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// frameEncoder compresses chunks. Its zero value costs nothing until used.
type frameEncoder struct {
	zstd  *zstd.Encoder
	frame []byte
}

// compress returns log as a zstd frame that is valid until the next call, or
// nil if compression does not pay.
func (e *frameEncoder) compress(log []byte) ([]byte, error) {
	if e.zstd == nil {
		var err error
		e.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(chunkBytes), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false),
			zstd.WithAllLitEntropyCompression(true)) // hex and base64 have no matches, yet shrink
		if err != nil {
			return nil, err
		}
	}
	if len(log) > 2*sampleCount*sampleBytes {
		shrunk := 0
		for i := range sampleCount {
			at := (2*i + 1) * len(log) / (2 * sampleCount)
			e.frame = e.zstd.EncodeAll(log[at:at+sampleBytes], e.frame[:0])
			shrunk += len(e.frame)
		}
		if !pays(sampleCount*sampleBytes, shrunk) {
			return nil, nil
		}
	}
	e.frame = e.zstd.EncodeAll(log, e.frame[:0])
	if !pays(len(log), len(e.frame)) {
		return nil, nil
	}
	return e.frame, nil
}

// newFrameDecoder returns a decoder for that many chunks at a time. It starts
// no goroutines, and never writes more than its destination can hold.
func newFrameDecoder(concurrency int) (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(concurrency), zstd.WithDecodeAllCapLimit(true))
}

// scratchBytes is the size of the buffer that decode needs beside the frame.
// The slack lets zstd copy in whole words.
func (c chunk) scratchBytes() int64 {
	if c.Raw {
		return 0
	}
	return int64(c.LogBytes) + 64
}

// decode verifies the chunk's frame and returns the log in it, which lies in
// scratch or has overwritten frame.
func (c chunk) decode(d *zstd.Decoder, frame, scratch []byte) ([]byte, error) {
	if crc32.Checksum(frame, segmentCRC) != c.CRC {
		return nil, errors.New("a chunk fails its checksum")
	}
	size := int(c.LogBytes)
	if c.Raw {
		if int64(len(frame)) != rawFrameBytes(int64(size)) {
			return nil, errors.New("a raw chunk has the wrong length")
		}
		for to, from := 0, rawFrameHead+rawBlockHead; to < size; from += rawBlockHead + rawBlockBytes {
			to += copy(frame[to:min(to+rawBlockBytes, size)], frame[from:])
		}
		return frame[:size], nil
	}
	log, err := d.DecodeAll(frame, scratch[:0])
	if err != nil {
		return nil, fmt.Errorf("a chunk does not decompress: %w", err)
	}
	if len(log) != size {
		return nil, errors.New("a chunk decompresses to the wrong length")
	}
	return log, nil
}
