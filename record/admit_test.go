package record

import (
	"errors"
	"math"
	"slices"
	"testing"
)

// withPayload returns a sealed batch that declares count records and holds payload.
func withPayload(t testing.TB, codec Codec, count int, payload []byte) Batch {
	b := append(build(t, None, sample(count))[:HeaderSize], payload...)
	b.setInt16(attributesAt, int16(codec))
	b.seal()
	return b
}

func TestAdmitRefuses(t *testing.T) {
	good := func() Batch { return build(t, None, sample(3)) }
	edited := func(edit func(Batch)) Batch {
		b := good()
		edit(b)
		b.seal()
		return b
	}
	flipped := good()
	flipped[len(flipped)-2]++
	// A record is its length, attributes, timestamp, offset, key, value and headers, in zigzag varints.
	raw := func(payload ...byte) Batch { return withPayload(t, None, 1, payload) }
	if _, err := Admit(raw(12, 0, 0, 0, 1, 1, 0), lenient); err != nil {
		t.Fatalf("the smallest record: %v", err)
	}

	for name, c := range map[string]struct {
		batch Batch
		want  error
	}{
		"nothing":               {nil, ErrCorrupt},
		"half a header":         {good()[:30], ErrCorrupt},
		"cut short":             {good()[:100], ErrCorrupt},
		"wrong CRC":             {flipped, ErrCorrupt},
		"future format":         {edited(func(b Batch) { b[magicAt] = 3 }), ErrCorrupt},
		"format 1":              {edited(func(b Batch) { b[magicAt] = 1 })[:40], ErrOldFormat},
		"two batches":           {slices.Concat(good(), good()), ErrInvalid},
		"unknown codec":         {edited(func(b Batch) { b.setInt16(attributesAt, 5) }), ErrCodec},
		"transactional":         {edited(func(b Batch) { b.setInt16(attributesAt, transactionalBit) }), ErrInvalid},
		"control":               {edited(func(b Batch) { b.setInt16(attributesAt, controlBit) }), ErrInvalid},
		"no records":            {edited(func(b Batch) { b.setInt32(countAt, 0); b.setInt32(lastOffsetDeltaAt, -1) }), ErrInvalid},
		"offsets beyond count":  {edited(func(b Batch) { b.setInt32(lastOffsetDeltaAt, 9) }), ErrInvalid},
		"count too high":        {edited(func(b Batch) { b.setInt32(countAt, math.MaxInt32); b.setInt32(lastOffsetDeltaAt, math.MaxInt32-1) }), ErrInvalid},
		"count too low":         {edited(func(b Batch) { b.setInt32(countAt, 2); b.setInt32(lastOffsetDeltaAt, 1) }), ErrInvalid},
		"producer, no sequence": {edited(func(b Batch) { b.setInt64(producerIDAt, 4) }), ErrInvalid},
		"null record":           {raw(1), ErrInvalid},
		"record past the end":   {raw(14, 0, 0, 0, 1, 1, 0), ErrInvalid},
		"padding in a record":   {raw(14, 0, 0, 0, 1, 1, 0, 0), ErrInvalid},
		"skipped offset":        {raw(12, 0, 0, 2, 1, 1, 0), ErrInvalid},
		"key of length -2":      {raw(12, 0, 0, 0, 3, 1, 0), ErrInvalid},
		"value past the record": {raw(12, 0, 0, 0, 1, 100, 0), ErrInvalid},
		"negative header count": {raw(12, 0, 0, 0, 1, 1, 1), ErrInvalid},
		"missing header":        {raw(12, 0, 0, 0, 1, 1, 2), ErrInvalid},
		"null header key":       {raw(16, 0, 0, 0, 1, 1, 2, 1, 1), ErrInvalid},
		"overlong varint":       {raw(22, 0, 0, 128, 128, 128, 128, 128, 0, 1, 1, 0), ErrInvalid},
	} {
		if _, err := Admit(c.batch, lenient); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestAdmitAppliesRules(t *testing.T) {
	size := len(build(t, None, sample(3)))
	for name, c := range map[string]struct {
		codec   Codec
		records []Record
		rules   Rules
		want    error
	}{
		"at the size limit":   {None, sample(3), Rules{MaxBytes: size, MaxAfter: -1}, nil},
		"over the size limit": {None, sample(3), Rules{MaxBytes: size - 1, MaxAfter: -1}, ErrTooLarge},
		"over it as stored":   {Zstd, sample(3), Rules{MaxBytes: size - 1, MaxAfter: -1, Recompress: true}, ErrTooLarge},
		"null key":            {LZ4, []Record{{Key: []byte("k")}, {}}, Rules{RequireKey: true}, ErrInvalid},
		"empty key":           {None, []Record{{Key: []byte{}}}, Rules{RequireKey: true}, nil},
		"times at the limits": {None, sample(3), Rules{Now: 1001, MaxBefore: 1, MaxAfter: 1}, nil},
		"too early":           {None, sample(3), Rules{Now: 1002, MaxBefore: 1, MaxAfter: 1}, ErrTimestamp},
		"too late":            {Gzip, sample(3), Rules{Now: 1000, MaxBefore: 1, MaxAfter: 1}, ErrTimestamp},
		"greatest limits":     {None, sample(3), Rules{Now: 5, MaxBefore: math.MaxInt64, MaxAfter: math.MaxInt64}, nil},
		"no timestamp":        {None, []Record{{Timestamp: -1}}, Rules{Now: 1000}, nil},
		"log-append time":     {None, sample(3), Rules{Now: 5, LogAppendTime: true}, nil},
	} {
		if _, err := Admit(build(t, c.codec, c.records), c.rules); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestAdmitLimitsHeaders(t *testing.T) {
	for headers, want := range map[int]error{MaxHeaders: nil, MaxHeaders + 1: ErrTooLarge} {
		b := build(t, Zstd, []Record{{}, {Headers: make([]Header, headers)}})
		if _, err := Admit(b, lenient); !errors.Is(err, want) {
			t.Errorf("%d headers in %d bytes: got %v, want %v", headers, len(b), err, want)
		}
	}
}

func TestAdmitSetsTimestamps(t *testing.T) {
	for _, codec := range allCodecs {
		records := sample(3)
		records[1].Timestamp = 5000
		b := build(t, codec, records)
		b.setInt64(maxTimestampAt, -1) // As sarama has sent it.
		b.setInt16(attributesAt, b.attributes()|logAppendTimeBit)
		b.seal()
		b, err := Admit(b, lenient)
		if err != nil || b.MaxTimestamp() != 5000 {
			t.Fatalf("%v: the greatest timestamp is not 5000, error %v", codec, err)
		}
		wantRecords(t, b, records)

		if b, err = Admit(b, Rules{LogAppendTime: true, Now: 42}); err != nil {
			t.Fatal(err)
		}
		for i := range records {
			records[i].Timestamp = 42
		}
		wantRecords(t, b, records)
	}
}

func TestAdmitRecompresses(t *testing.T) {
	for _, from := range allCodecs {
		for _, to := range allCodecs {
			b, err := Admit(build(t, from, sample(50)), Rules{Recompress: true, Codec: to, MaxAfter: -1})
			if err != nil || b.Codec() != to {
				t.Fatalf("%v to %v: error %v", from, to, err)
			}
			wantRecords(t, b, sample(50))
		}
	}
}

func TestAdmitDoesNotAllocate(t *testing.T) {
	records := sample(20)
	records[3].Headers = []Header{{"trace", []byte("id")}}
	b := build(t, None, records)
	allocations := testing.AllocsPerRun(20, func() {
		if _, err := Admit(b, lenient); err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// FuzzAdmit seals its input, or next to none would get past the CRC.
func FuzzAdmit(f *testing.F) {
	for _, codec := range allCodecs {
		f.Add([]byte(build(f, codec, append(sample(2), Record{Headers: []Header{{"h", nil}}}))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b := Batch(slices.Clone(data))
		if len(b) >= HeaderSize {
			b.Place(0, 0)
			b.seal()
		}
		records, readErr := readAll(b)
		admitted, err := Admit(b, lenient)
		if err != nil {
			return
		}
		if readErr != nil || len(records) != admitted.Count() {
			t.Fatalf("admitted %d records, of which %d read: %v", admitted.Count(), len(records), readErr)
		}
		odd, err := admitted.Filter(func(r Record) bool { return r.Offset%2 == 1 })
		if err != nil {
			t.Fatal(err)
		}
		if kept, err := readAll(odd); err != nil || len(kept) != len(records)/2 {
			t.Fatalf("kept %d of %d records: %v", len(kept), len(records), err)
		}
	})
}

func BenchmarkAdmit(b *testing.B) {
	records := sample(1000)
	for _, codec := range allCodecs {
		b.Run(codec.String(), func(b *testing.B) {
			batch := build(b, codec, records)
			b.SetBytes(int64(len(build(b, None, records))))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Admit(batch, lenient); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
