package remote

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/record"
)

// Verify reads every byte of the object of s, and checks it against its own
// checksums and against s. It returns what is damaged, the ranges that the
// object records as lost included. An error means that the check could not be
// finished; it is ErrNotFound if the object is missing.
func Verify(ctx context.Context, c *Client, s Segment) ([]*DamageError, error) {
	v := verifier{source: bucketSource(ctx, c, s.Key), entry: s}
	v.checkDescription()
	if v.err != nil {
		return v.found, v.err
	}
	if t, err := v.table(s); v.note(err) {
		v.checkLog(t)
		v.checkSections(t)
	}
	return v.found, v.err
}

type verifier struct {
	source
	entry Segment
	found []*DamageError
	err   error
}

// note files err as damage or as the end of the check, and reports whether it
// is nil.
func (v *verifier) note(err error) bool {
	d, ok := errors.AsType[*DamageError](err)
	if !ok {
		v.err = errors.Join(v.err, err)
		return err == nil
	}
	for _, known := range v.found {
		if known.Position == d.Position && !known.Recorded && !d.Recorded {
			return false
		}
	}
	v.found = append(v.found, d)
	return false
}

func (v *verifier) checkDescription() {
	own, _, err := v.describe(v.entry.Size)
	if !v.note(err) {
		return
	}
	if own != v.entry {
		v.note(v.damage(v.entry.Size-footerBytes, Range{}, fmt.Errorf("it describes itself as %+v, the manifest as %+v", own, v.entry)))
	}
	if n, err := v.readAt(make([]byte, 2), v.entry.Size-1); v.note(err) && n > 1 {
		v.note(v.damage(v.entry.Size, Range{}, errors.New("bytes follow the footer")))
	}
}

func (v *verifier) checkLog(t *chunkTable) {
	var bytes, records int64
	before := len(v.found)
	v.scan(v.entry, t, func(b record.Batch, err error) bool {
		if v.note(err) {
			bytes, records = bytes+int64(len(b)), records+int64(b.Count())
		}
		return true
	})
	whole := v.err == nil && len(v.found)-before == len(t.damage)
	if whole && (bytes != v.entry.LogBytes || records != v.entry.Records) {
		v.note(v.damage(0, Range{}, fmt.Errorf("it holds %d records in %d bytes, not %d in %d",
			records, bytes, v.entry.Records, v.entry.LogBytes)))
	}
}

// checkSections checks that intact sections, of known kinds or not, fill all
// the room between and after the chunks.
func (v *verifier) checkSections(t *chunkTable) {
	pos := int64(0)
	for _, c := range t.chunks {
		v.checkGap(pos, c.Frame.At)
		pos = c.Frame.end()
	}
	v.checkGap(pos, v.entry.Size)
}

func (v *verifier) checkGap(pos, end int64) {
	for pos < end && v.err == nil {
		e, b := extent{At: pos}, make([]byte, sectionOverhead)
		err := v.fetch(b, pos, fetchAttempts, Range{}, func() (err error) {
			if e.Bytes, err = sectionBytes(b); err == nil && !e.within(end, maxSectionBytes) {
				err = errors.New("a section is longer than the room for it")
			}
			return err
		})
		if !v.note(err) {
			return
		}
		b = make([]byte, e.Bytes)
		if !v.note(v.fetch(b, pos, fetchAttempts, Range{}, func() error { return checkSection(b) })) {
			return
		}
		pos = e.end()
	}
}
