package hot

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"sync"

	"github.com/tierlog/tierlog/record"
)

const (
	// scanBytes and probeBytes are the sizes of reads when whole batches, or only their headers, are wanted.
	scanBytes  = 256 << 10
	probeBytes = 8 << 10
	// maxUncheckedBytes is the largest batch that gets memory before its CRC is known to be right.
	maxUncheckedBytes = 2 << 20
	// resumeBytes is how far headers must follow each other before a scan resumes at the first.
	resumeBytes = 4 << 20

	magicAt, crcAt, crcFrom = 16, 17, 21 // positions in a batch
)

var (
	scanBuffers  = sync.Pool{New: func() any { return new([scanBytes]byte) }}
	probeBuffers = sync.Pool{New: func() any { return new([probeBytes]byte) }}
)

// border is a place between two batches: those before pos end at or below
// offset, and those from pos on begin at or above it.
type border struct{ offset, pos int64 }

// region is the part of a .log file between two borders.
type region struct{ from, to border }

// scanner reads batches and headers from a region of a .log file.
type scanner struct {
	file   io.ReaderAt
	to     border
	gaps   bool          // whether offsets may skip
	epochs record.Epochs // the leader epochs of the batches before position sure; later ones only have to rise
	sure   int64
	epoch  int32 // of the last good batch

	buf    []byte
	window []byte // the file's bytes from start on
	start  int64
}

// read returns the n bytes at pos, valid until the next read, or nil if the region or the file ends before them.
func (sc *scanner) read(pos int64, n int) ([]byte, error) {
	if pos+int64(n) > sc.to.pos {
		return nil, nil
	}
	if pos < sc.start || pos+int64(n) > sc.start+int64(len(sc.window)) {
		if n > len(sc.buf) {
			sc.buf = make([]byte, n+n/8)
		}
		got, err := sc.file.ReadAt(sc.buf[:min(int64(len(sc.buf)), sc.to.pos-pos)], pos)
		sc.window, sc.start = sc.buf[:got], pos
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if got < n {
			return nil, nil
		}
	}
	return sc.window[pos-sc.start:][:n:n], nil
}

// header returns the header at a border, or nil if no batch of the region can
// have it. With loose it may begin above the border even where there are no gaps.
func (sc *scanner) header(at border, loose bool) (record.Batch, error) {
	data, err := sc.read(at.pos, record.HeaderSize)
	if data == nil {
		return nil, err
	}
	h := record.Batch(data)
	if h[magicAt] != 2 || h.CheckHeader() != nil {
		return nil, nil
	}
	base, end := h.BaseOffset(), h.EndOffset()
	if base < at.offset || base > at.offset && !sc.gaps && !loose ||
		end <= base || end > sc.to.offset || at.pos+int64(h.Size()) > sc.to.pos {
		return nil, nil
	}
	if epoch := h.LeaderEpoch(); at.pos >= sc.sure {
		if epoch < sc.epoch {
			return nil, nil
		}
	} else if want := sc.epochs.At(base); want >= 0 && epoch != want {
		return nil, nil
	}
	return h, nil
}

func after(at border, h record.Batch) border {
	return border{offset: h.EndOffset(), pos: at.pos + int64(h.Size())}
}

// batch returns the verified batch at a border, or nil.
func (sc *scanner) batch(at border, loose bool) (record.Batch, error) {
	h, err := sc.header(at, loose)
	if h == nil {
		return nil, err
	}
	size := h.Size()
	if size > max(maxUncheckedBytes, len(sc.buf)) {
		want, sum := binary.BigEndian.Uint32(h[crcAt:]), crc32.New(castagnoli)
		sc.window = nil
		_, err := io.CopyBuffer(sum, io.NewSectionReader(sc.file, at.pos+crcFrom, int64(size-crcFrom)), sc.buf)
		if err != nil || sum.Sum32() != want {
			return nil, err
		}
	}
	data, err := sc.read(at.pos, size)
	if data == nil || record.Batch(data).Verify() != nil {
		return nil, err
	}
	return data, nil
}

// next returns the batch at a border. If there is damage instead, it returns
// nil and the position from which to look for the next good batch.
func (sc *scanner) next(at border) (b record.Batch, search int64, err error) {
	h, err := sc.header(at, false)
	if h == nil {
		return nil, at.pos + 1, err
	}
	// No CRC covers a base offset. A gap that ends in an overlap means that one
	// of the two batches has moved, and nothing says which.
	if h.BaseOffset() > at.offset {
		end := after(at, h)
		data, err := sc.read(end.pos, record.HeaderSize)
		if err != nil {
			return nil, 0, err
		}
		if following := record.Batch(data); data != nil && following.CheckHeader() == nil && following.BaseOffset() < end.offset {
			return nil, end.pos + 1, nil
		}
	}
	b, err = sc.batch(at, false)
	return b, at.pos + 1, err
}

// resume finds the first good batch at or after a position, or else the region's
// end. A record's value can look like a batch, so a candidate counts only if
// headers follow each other from it to the region's end, or for resumeBytes.
func (sc *scanner) resume(at border) (border, error) {
	for {
		if data, err := sc.read(at.pos, record.HeaderSize); data == nil {
			return sc.to, err
		}
		b, err := sc.batch(at, true)
		if err != nil {
			return border{}, err
		}
		if b == nil {
			at.pos++
			continue
		}
		found := border{offset: b.BaseOffset(), pos: at.pos}
		for next := after(at, b); ; next = after(next, b) {
			if next.pos == sc.to.pos || next.pos-found.pos >= resumeBytes {
				return found, nil
			}
			if b, err = sc.header(next, false); err != nil {
				return border{}, err
			} else if b == nil {
				at.pos = next.pos
				break
			}
		}
	}
}

// batches yields the verified batches of r, each valid until the next. For a
// bad stretch it yields a *DamageError and goes on; any other error is the last.
func (v *view) batches(r region) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		// During a cut, the name of the new, empty segment is missing or is still
		// another's. A descriptor opened now would be kept, and written through later.
		if r.from.pos >= r.to.pos {
			return
		}
		f, err := v.segment.file.Acquire()
		if err != nil {
			yield(nil, err)
			return
		}
		defer v.segment.file.Release()
		buf := scanBuffers.Get().(*[scanBytes]byte)
		defer scanBuffers.Put(buf)
		sc := v.scanner(f, r.to, buf[:])
		for at := r.from; at.pos < r.to.pos; {
			b, search, err := sc.next(at)
			var resume border
			if b == nil && err == nil {
				resume, err = sc.resume(border{offset: at.offset, pos: search})
			}
			switch {
			case err != nil:
				yield(nil, err)
				return
			case b != nil:
				at, sc.epoch = after(at, b), b.LeaderEpoch()
			default:
				err = &DamageError{File: v.segment.stem + logSuffix, Position: at.pos, Base: at.offset, End: resume.offset, resume: resume.pos}
				at = resume
			}
			if !yield(b, err) {
				return
			}
		}
	}
}

func (v *view) scanner(f io.ReaderAt, to border, buf []byte) scanner {
	return scanner{file: f, to: to, gaps: v.Gaps, epochs: v.epochs, sure: v.Size, epoch: lastEpoch(v.epochs), buf: buf}
}

func asDamage(err error) *DamageError {
	d, _ := errors.AsType[*DamageError](err)
	return d
}
