package retention

import (
	"errors"
	"math"
	"sort"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// recordOverheadBytes is about what a record takes besides its key, value and headers.
const recordOverheadBytes = 8

// object is a segment object and what a survey found out about it.
type object struct {
	remote.Segment
	// first is the ordinal of its first record. The others follow without gaps.
	first int64
	// marks has a bit for each record, set if it is superseded. It is nil
	// while none is, and again once all are.
	marks []uint64
	// dead counts the superseded records. The sizes are before compression.
	dead, deadBytes, bytes int64
	// deleted says that it holds a record whose key ends in a tombstone.
	deleted bool
	// expired says that it holds a tombstone below the round's horizon.
	expired bool
	// unsound says that some of it could not be read, so that its records
	// cannot be counted reliably.
	unsound bool
}

// isDead reports whether the object's n-th record is superseded.
func (o *object) isDead(n int64) bool {
	return o.dead == o.Records || o.marks != nil && o.marks[n/64]&(1<<(n%64)) != 0
}

func (o *object) supersede(old, by occurrence) {
	o.deleted = o.deleted || by.tombstone
	n := old.ordinal - o.first
	if o.isDead(n) {
		return
	}
	if o.marks == nil {
		o.marks = make([]uint64, (o.Records+63)/64)
	}
	o.marks[n/64] |= 1 << (n % 64)
	o.deadBytes += int64(old.bytes)
	if o.dead++; o.dead == o.Records {
		o.marks = nil
	}
}

// survey finds what is superseded in a window of segments, by records of the
// window or of the round's later segments.
//
// Objects are read newest first. So by the time a record is found superseded by
// one in another object, that is the last of its key, and every object that
// holds a value of a deleted key is known as such.
func (r *round) survey(window []remote.Segment) ([]object, error) {
	objects := make([]object, len(window))
	var records int64
	for i, s := range window {
		objects[i] = object{Segment: s, first: records}
		records += s.Records
	}
	// A spill keeps the order of reading, so one object gets many marks in a row.
	o := &objects[0]
	f := r.newFinder(func(old, by occurrence) {
		if old.ordinal >= records {
			return
		}
		if old.ordinal < o.first || old.ordinal >= o.first+o.Records {
			o = &objects[sort.Search(len(objects), func(i int) bool { return objects[i].first > old.ordinal })-1]
		}
		o.supersede(old, by)
	})
	return objects, f.find(func() error {
		first := int64(math.MaxInt64)
		for end := r.end; end > window[len(window)-1].End; {
			// A fresh view each time: a survey can outlast the pages of an old one.
			s, err := r.partition.View().Find(r.ctx, end-1)
			if err != nil {
				return err
			}
			first, end = first-s.Records, s.Base
			if err := r.feed(f, &object{Segment: s, first: first}); err != nil {
				return err
			}
		}
		for i := len(objects) - 1; i >= 0; i-- {
			if err := r.feed(f, &objects[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

// feed adds an object's keys to the finder. It goes on past damage.
func (r *round) feed(f *finder, o *object) error {
	var n int64
	o.bytes = 0
	for b, err := range r.scan(o.Segment) {
		if err != nil {
			if !r.goAround(o.Base, o.End, err) {
				return err
			}
			o.unsound = true
			continue
		}
		r.lastOffset = max(r.lastOffset, b.EndOffset()-1)
		for rec, err := range b.Records() {
			if err == nil && n == o.Records {
				err = errors.New("the object has more records than the manifest says")
			}
			if err != nil {
				r.goAround(o.Base, o.End, batchDamage(o.Segment, b, err))
				o.unsound = true
				break
			}
			at := occurrence{o.first + n, recordBytes(rec), rec.Value == nil}
			n, o.bytes = n+1, o.bytes+int64(at.bytes)
			if rec.Key == nil {
				continue
			}
			if at.tombstone {
				o.expired = o.expired || rec.Offset < r.expireBelow
				if rec.Offset >= r.watched {
					r.unwatched = min(r.unwatched, rec.Offset)
				}
			}
			if err := f.add(rec.Key, at); err != nil {
				return err
			}
		}
	}
	return nil
}

func recordBytes(r record.Record) uint32 {
	n := recordOverheadBytes + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return uint32(n)
}

// batchDamage locates a batch that has the right checksum but cannot be decoded.
func batchDamage(s remote.Segment, b record.Batch, cause error) error {
	return &remote.DamageError{Key: s.Key, Base: b.BaseOffset(), End: b.EndOffset(), Reason: cause.Error()}
}
