package hot

import (
	"errors"
	"io/fs"
	"math"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

// view is a segment as it was at one moment.
type view struct {
	segment *segment
	summary
	index       *index.Files
	damage      []DamageError
	unchecked   bool
	inspections int
	epochs      record.Epochs
}

func (l *Log) view(s *segment) view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return view{
		segment: s, summary: s.summary, index: s.index, damage: s.damage, unchecked: s.unchecked,
		inspections: s.inspections, epochs: l.epochs,
	}
}

func (v *view) whole() region {
	return region{from: border{offset: v.segment.base}, to: border{offset: v.End, pos: v.Size}}
}

// Read returns whole batches of one segment, from the first that ends above
// offset: none that begins at or above limit, and at most maxBytes but at least
// one. next is the offset to read next. The span is empty if there is no such
// batch, and otherwise must be released. The error is ErrEvicted below the first
// segment, and a *DamageError for a range that is known to be damaged.
func (l *Log) Read(offset, limit int64, maxBytes int) (span vfs.Span, next int64, err error) {
	for {
		s, r, err := l.locate(offset, limit, int64(maxBytes))
		if err == nil && r.from.pos < r.to.pos {
			span, err = s.file.Span(r.from.pos, int(r.to.pos-r.from.pos))
		}
		if err == nil {
			return span, r.to.offset, nil
		}
		if !l.dropped(s, err) {
			return vfs.Span{}, offset, l.gone(s, err)
		}
	}
}

// dropped reports whether err came from s leaving the list, so that another try will do better.
func (l *Log) dropped(s *segment, err error) bool {
	if s == nil || !errors.Is(err, fs.ErrClosed) && !errors.Is(err, fs.ErrNotExist) && asDamage(err) == nil {
		return false
	}
	list := l.list()
	i := holding(list, s.base)
	return i < 0 || list[i] != s
}

// gone puts the errors of a closed segment in the log's terms.
func (l *Log) gone(s *segment, err error) error {
	switch {
	case l.dropped(s, err):
		return ErrEvicted
	case errors.Is(err, fs.ErrClosed) && errors.Is(l.writable(), ErrClosed):
		return ErrClosed
	}
	return err
}

// locate finds the batches that Read returns. If there are none, the region is
// empty and ends at the offset to go on from.
func (l *Log) locate(offset, limit, maxBytes int64) (*segment, region, error) {
	for {
		l.mu.Lock()
		list, end := l.list(), l.end.Load()
		i := holding(list, offset)
		var r region
		var recent bool
		if i == len(list)-1 && offset < limit {
			r, recent = l.recent.find(list[i].base, offset, limit, maxBytes)
		}
		l.mu.Unlock()
		switch {
		case i < 0:
			return nil, region{}, ErrEvicted
		case recent:
			return list[i], r, nil
		case offset >= min(limit, end):
			return nil, region{to: border{offset: offset}}, nil
		}
		r, err := l.search(list[i], offset, limit, maxBytes)
		if err != nil || r.from.pos < r.to.pos {
			return list[i], r, err
		}
		offset = min(r.to.offset, limit)
	}
}

// search is locate within one segment, through its index.
func (l *Log) search(s *segment, offset, limit, maxBytes int64) (r region, err error) {
	err = l.withIndex(s, func(v view) error {
		sound, err := v.soundRegion(offset)
		if err == nil {
			r, err = v.search(sound, offset, limit, maxBytes)
		}
		return err
	})
	return r, err
}

// soundRegion returns the stretch around offset that has no known damage.
func (v *view) soundRegion(offset int64) (region, error) {
	r := v.whole()
	for i := range v.damage {
		switch d := &v.damage[i]; {
		case d.End <= offset:
			r.from = border{offset: d.End, pos: d.resume}
		case d.Base <= offset:
			return region{}, new(*d)
		default:
			r.to = border{offset: d.Base, pos: d.Position}
			return r, nil
		}
	}
	return r, nil
}

func (v *view) search(r region, offset, limit, maxBytes int64) (region, error) {
	f, err := v.segment.file.Acquire()
	if err != nil {
		return region{}, err
	}
	defer v.segment.file.Release()
	buf := probeBuffers.Get().(*[probeBytes]byte)
	defer probeBuffers.Put(buf)
	sc := v.scanner(f, r.to, buf[:])

	from, err := v.skip(&sc, r.from, offset, math.MaxInt64)
	if err != nil {
		return region{}, err
	}
	var to border
	for {
		if from.pos == r.to.pos {
			return region{r.to, r.to}, nil
		}
		h, err := v.header(&sc, from)
		if err != nil {
			return region{}, err
		}
		if to = after(from, h); to.offset > offset {
			from.offset = h.BaseOffset()
			break
		}
		from = to
	}
	if from.offset >= limit {
		return region{from, from}, nil
	}
	if r.to.pos-from.pos <= maxBytes && r.to.offset <= limit {
		return region{from, r.to}, nil
	}
	maxPos := from.pos + min(maxBytes, maxSegmentBytes)
	if to, err = v.skip(&sc, to, limit-1, maxPos); err != nil {
		return region{}, err
	}
	for to.pos < min(r.to.pos, maxPos) && to.offset < limit {
		h, err := v.header(&sc, to)
		if err != nil {
			return region{}, err
		}
		if h.BaseOffset() >= limit || after(to, h).pos > maxPos {
			break
		}
		to = after(to, h)
	}
	return region{from, to}, nil
}

// skip moves forward from a border to the start of the last indexed batch that
// ends at or before offset and begins at or before pos.
func (v *view) skip(sc *scanner, from border, offset, pos int64) (border, error) {
	at, ok, err := v.index.Floor(offset, min(pos, sc.to.pos-1))
	if err != nil {
		return border{}, &suspectError{err}
	}
	if !ok || at.Position <= from.pos {
		return from, nil
	}
	h, err := sc.header(border{offset: from.offset, pos: at.Position}, true)
	if err != nil {
		return border{}, err
	}
	if h == nil || h.EndOffset()-1 != at.LastOffset {
		return border{}, v.suspect(sc, border{offset: from.offset, pos: at.Position})
	}
	return border{offset: h.BaseOffset(), pos: at.Position}, nil
}

// header returns the header that must be at a border.
func (v *view) header(sc *scanner, at border) (record.Batch, error) {
	h, err := sc.header(at, false)
	if h == nil && err == nil {
		err = v.suspect(sc, at)
	}
	return h, err
}

func (v *view) suspect(sc *scanner, at border) error {
	return &suspectError{&DamageError{File: v.segment.stem + logSuffix, Position: at.pos, Base: at.offset, End: sc.to.offset}}
}

// BytesFrom estimates how many bytes lie at and above offset, without I/O. It is exact near the end.
func (l *Log) BytesFrom(offset int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := l.list()
	if r, ok := l.recent.find(l.active().base, offset, math.MaxInt64, math.MaxInt64); ok {
		return r.to.pos - r.from.pos
	}
	var n int64
	for _, s := range list[max(0, holding(list, offset)):] {
		switch {
		case offset <= s.base:
			n += s.Size
		case offset < s.End:
			n += int64(math.Ceil(float64(s.Size) * float64(s.End-offset) / float64(s.End-s.base)))
		}
	}
	return n
}
