package remote_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

func TestSegmentOffsetForTimeEqualsALinearScan(t *testing.T) {
	b, random := newSegmentBed(t), rand.New(rand.NewPCG(1, 2))
	var timestamps []int64
	var batches []record.Batch
	for i := range int64(100) {
		records := make([]record.Record, 5)
		for j := range records {
			records[j] = record.Record{Timestamp: 10*i + random.Int64N(400), Value: make([]byte, 8000)}
			timestamps = append(timestamps, records[j].Timestamp)
		}
		batches = append(batches, b.batch([]record.Codec{record.None, record.None, record.LZ4}[i%3], 5*i, records...))
	}
	s := b.put("p", remote.WriterOptions{}, batches)
	c := b.cache(8*oneMiB, 0)
	for range 300 {
		ts, from := random.Int64N(1500), random.Int64N(s.End+1)
		i := slices.IndexFunc(timestamps[from:], func(t int64) bool { return t >= ts })
		r, found, err := c.OffsetForTime(t.Context(), s, ts, from)
		if err != nil || found != (i >= 0) || found && (r.Offset != from+int64(i) || r.Timestamp != timestamps[r.Offset] || r.Epoch != 1) {
			t.Fatalf("time %d from offset %d gives %+v, %v, %v; want the record %d further on", ts, from, r, found, err, i)
		}
	}
}

func TestLookupsDoNotSkipDamage(t *testing.T) {
	b := newSegmentBed(t)
	s, _ := b.putScarred()
	c := b.cache(oneMiB, 0)
	_, _, err := c.OffsetForTime(t.Context(), s, 92, 0)
	b.wantDamage(err, s, 15, 20, true)
	if r, _, err := c.OffsetForTime(t.Context(), s, 92, 20); err != nil || r.Offset != 20 {
		t.Errorf("from beyond the damage the answer is %+v, %v", r, err)
	}
	want := []remote.Range{{Base: 15, End: 20}, {Base: 20, End: 21}, {Base: 40, End: 42}}
	if got, err := c.KeyRanges(t.Context(), s, []byte("c")); err != nil || !slices.Equal(got, want) {
		t.Errorf("the key may be in %v, %v; want %v", got, err, want)
	}
}

func TestKeyLookupCosts(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		var segments []remote.Segment
		for i := range int64(4) {
			segments = append(segments, b.put("p", remote.WriterOptions{KeyFilters: true}, b.text(record.None, 30_000*i, 300)))
		}
		// The filters take three times the memory that there is for data.
		c := b.cache(16*oneMiB, oneMiB)
		search := func(key []byte) (found int) {
			for _, s := range segments {
				ranges, err := c.KeyRanges(b.Context(), s, key)
				b.must(err)
				for _, r := range ranges {
					data, next := b.read(c, s, r.Base, oneMiB, nil)
					if next != r.End {
						b.Errorf("the range %v is not one chunk", r)
					}
					found += bytes.Count(data, key)
				}
			}
			letDownloadsEnd()
			return found
		}
		search([]byte("absent"))
		b.wantGets(2*len(segments), "a cold search")
		for i := range 100 {
			search(fmt.Append(nil, "absent", i))
		}
		b.wantGets(2*len(segments), "absent keys")
		for i, offset := range []int64{40_001, 55_555, 119_999} {
			if n := search(keyAt(offset)); n != 1 {
				b.Errorf("the key of offset %d is found %d times", offset, n)
			}
			b.wantGets(2*len(segments)+i+1, "a hit")
		}
	})
}

func TestWithoutFiltersAKeyMayBeAnywhere(t *testing.T) {
	b := newSegmentBed(t)
	s := b.put("p", remote.WriterOptions{}, b.plain(0, 4, oneMiB/2))
	want := []remote.Range{{Base: 0, End: 2}, {Base: 2, End: 4}}
	if got, err := b.cache(0, 0).KeyRanges(t.Context(), s, []byte("k")); err != nil || !slices.Equal(got, want) {
		t.Errorf("the key may be in %v, %v; want %v", got, err, want)
	}
}

func TestKeysBeyondOneFilterSet(t *testing.T) {
	const perBatch, keys = 10_000, 560_000
	b := newSegmentBed(t)
	var batches []record.Batch
	records := make([]record.Record, perBatch)
	for base := int64(0); base < keys; base += perBatch {
		for i := range records {
			records[i].Key = keyAt(base + int64(i))
		}
		batches = append(batches, b.batch(record.None, base, records...))
	}
	s := b.put("p", remote.WriterOptions{KeyFilters: true, Raw: true}, batches)
	c := b.cache(8*oneMiB, 0)
	for _, offset := range []int64{0, 1<<19 - 1, 1 << 19, keys - 1} {
		got, err := c.KeyRanges(t.Context(), s, keyAt(offset))
		if err != nil || len(got) != 1 || offset < got[0].Base || offset >= got[0].End {
			t.Errorf("the key of offset %d is in %v, %v", offset, got, err)
		}
	}
	b.wantGets(3, "the table and two filter sets")
	if damage, err := remote.Verify(t.Context(), b.client, s); damage != nil || err != nil || s.Tombstones != keys {
		t.Errorf("Verify finds %v, %v in %+v", damage, err, s)
	}
}

func TestCacheReadAt(t *testing.T) {
	b := newSegmentBed(t)
	object := logOf(b.plain(0, 5, oneMiB/2))
	b.store.Set("tail/1", object)
	c := b.cache(8*oneMiB, 0)
	for _, r := range [][2]int{{5, 100}, {oneMiB - 3, 2*oneMiB + 3}, {0, len(object)}} {
		got := make([]byte, r[1]-r[0])
		if err := c.ReadAt(t.Context(), "tail/1", got, int64(r[0])); err != nil || !bytes.Equal(got, object[r[0]:r[1]]) {
			t.Errorf("the bytes %v differ, %v", r, err)
		}
	}
	b.wantGets(3, "three pages")
	for _, pos := range []int{len(object) - 1, 9 * oneMiB} {
		if err := c.ReadAt(t.Context(), "tail/1", make([]byte, 2), int64(pos)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("reading past the end at %d gives %v", pos, err)
		}
	}
}
