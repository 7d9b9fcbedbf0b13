package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"reflect"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

var (
	allCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}
	lenient   = Rules{MaxBefore: -1, MaxAfter: -1}
)

// sample returns n records as they read back from a batch that Build made.
func sample(n int) []Record {
	records := make([]Record, n)
	for i := range records {
		records[i] = Record{
			Offset: int64(i), Epoch: -1, Timestamp: 1000 + int64(i),
			Key: fmt.Appendf(nil, "key-%d", i), Value: fmt.Appendf(nil, `{"n":%d,"text":"%080d"}`, i, i*i),
		}
	}
	return records
}

func build(t testing.TB, codec Codec, records []Record) Batch {
	t.Helper()
	b, err := Build(codec, records)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func readAll(b Batch) ([]Record, error) {
	var all []Record
	for r, err := range b.Records() {
		if err != nil {
			return all, err
		}
		r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
		for i := range r.Headers {
			r.Headers[i].Value = bytes.Clone(r.Headers[i].Value)
		}
		all = append(all, r)
	}
	return all, nil
}

func wantRecords(t rapid.TB, b Batch, want []Record) {
	t.Helper()
	if got, err := readAll(b); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("read %d records and error %v, want %d:\n%.500v\n%.500v", len(got), err, len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func drawRecords(t *rapid.T) []Record {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 200))
	records := make([]Record, rapid.IntRange(1, 80).Draw(t, "count"))
	for i := range records {
		r := Record{Offset: int64(i), Epoch: -1, Timestamp: rapid.Int64Min(-1).Draw(t, "time") / 2, Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			r.Headers = append(r.Headers, Header{string(field.Draw(t, "name")), field.Draw(t, "header")})
		}
		records[i] = r
	}
	return records
}

func TestBuiltBatchesAreAdmittedAndReadBack(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		records := drawRecords(rt)
		codec := rapid.SampledFrom(allCodecs).Draw(rt, "codec")
		b := build(t, codec, records)
		admitted, err := Admit(slices.Clone(b), lenient)
		if err != nil || !bytes.Equal(admitted, b) {
			rt.Fatalf("Admit refused or changed the batch: %v", err)
		}
		b.Place(500, 7)
		bound := HeaderSize
		for i := range records {
			records[i].Offset, records[i].Epoch = 500+int64(i), 7
			bound += MaxSize(records[i])
		}
		wantRecords(rt, b, records)
		if b.EndOffset() != 500+int64(len(records)) || b.Codec() != codec || codec == None && len(b) > bound {
			rt.Fatalf("end %d, codec %v, %d bytes with a bound of %d", b.EndOffset(), b.Codec(), len(b), bound)
		}
	})
}

func TestLayoutAgreesWithFranzGo(t *testing.T) {
	r := kmsg.Record{TimestampDelta64: 5, Key: []byte("k"), Headers: []kmsg.Header{{Key: "h", Value: []byte("v")}}}
	r.Length = int32(len(r.AppendTo(nil)) - 1)
	theirs := kmsg.RecordBatch{
		FirstOffset: 40, PartitionLeaderEpoch: 3, Magic: 2, LastOffsetDelta: 2, FirstTimestamp: 100, MaxTimestamp: 105,
		ProducerID: 9, ProducerEpoch: 8, FirstSequence: 7, NumRecords: 1, Records: r.AppendTo(nil),
	}
	theirs.Length = int32(len(theirs.AppendTo(nil)) - 12)
	theirs.CRC = int32(crc32.Checksum(theirs.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
	b := Batch(theirs.AppendTo(nil))

	wantRecords(t, b, []Record{{Offset: 40, Epoch: 3, Timestamp: 105, Key: []byte("k"), Headers: []Header{{"h", []byte("v")}}}})
	got := fmt.Sprint(b.EndOffset(), b.MaxTimestamp(), b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
	if got != "43 105 9 8 7" {
		t.Errorf("header fields are %s", got)
	}
}

func TestEveryFlippedBitUnderTheCRCIsFound(t *testing.T) {
	b := build(t, None, sample(2))
	for pos := lengthAt; pos < len(b); pos++ {
		if pos >= leaderEpochAt && pos < magicAt {
			continue
		}
		for bit := range 8 {
			b[pos] ^= 1 << bit
			if got, err := readAll(b); !errors.Is(err, ErrCorrupt) || got != nil {
				t.Fatalf("bit %d of byte %d: %d records, error %v", bit, pos, len(got), err)
			}
			b[pos] ^= 1 << bit
		}
	}
}

func TestFilterKeepsOffsetsAndProducer(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		want := drawRecords(rt)
		b := build(t, rapid.SampledFrom(allCodecs).Draw(rt, "codec"), want)
		b.setInt64(producerIDAt, 77)
		b.seal()
		for range 2 {
			dropped := rapid.Uint8().Draw(rt, "dropped")
			drop := func(r Record) bool { return dropped>>(r.Offset%3)&1 != 0 }
			filtered, err := b.Filter(func(r Record) bool { return !drop(r) })
			if err != nil {
				rt.Fatal(err)
			}
			want = append([]Record(nil), slices.DeleteFunc(want, drop)...)
			wantRecords(rt, filtered, want)
			if filtered.EndOffset() != b.EndOffset() || filtered.ProducerID() != 77 {
				rt.Fatalf("end %d, producer %d", filtered.EndOffset(), filtered.ProducerID())
			}
			if same := &filtered[0] == &b[0]; same != (len(want) == b.Count()) {
				rt.Fatalf("kept %d of %d; same memory: %v", len(want), b.Count(), same)
			}
			greatest := int64(-1)
			for _, r := range want {
				greatest = max(greatest, r.Timestamp)
			}
			if len(want) > 0 && (filtered.Codec() != b.Codec() || filtered.MaxTimestamp() != greatest) {
				rt.Fatalf("codec %v, greatest timestamp %d", filtered.Codec(), filtered.MaxTimestamp())
			}
			b = filtered
		}
	})
}

func TestControlBatchesYieldNothingAndSurviveFilter(t *testing.T) {
	b := build(t, None, sample(1))
	b.setInt16(attributesAt, controlBit|transactionalBit)
	b.seal()
	wantRecords(t, b, nil)
	if kept, err := b.Filter(func(Record) bool { return false }); err != nil || !bytes.Equal(kept, b) {
		t.Errorf("Filter changed the batch, error %v", err)
	}
}

// splitBothWays returns how many bytes of whole batches start data, and what
// follows them. Batches and Scanner must agree on that.
func splitBothWays(t *testing.T, data []byte) (int, error) {
	t.Helper()
	scanner := NewScanner(iotest.HalfReader(bytes.NewReader(data)))
	good, end := 0, io.EOF
	for b, err := range Batches(data) {
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			end = err
			break
		}
		if scanned, err := scanner.Next(); err != nil || !bytes.Equal(scanned, b) {
			t.Fatalf("at byte %d the scanner differs, error %v", good, err)
		}
		good += len(b)
	}
	for range 2 {
		if _, err := scanner.Next(); err == nil || err.Error() != end.Error() {
			t.Fatalf("the scanner ended with %v, want %v", err, end)
		}
	}
	return good, end
}

func TestSplitting(t *testing.T) {
	var log []byte
	for _, n := range []int{1, 3000, 2, 400, 400, 1} {
		log = append(log, build(t, None, sample(n))...)
	}
	if good, err := splitBothWays(t, log); good != len(log) || !errors.Is(err, io.EOF) {
		t.Errorf("clean log: %d of %d bytes, then %v", good, len(log), err)
	}
	last := build(t, None, sample(1))
	for _, n := range []int{1, HeaderSize - 1, HeaderSize, len(last) - 1} {
		good, err := splitBothWays(t, slices.Concat(log, last[:n]))
		if good != len(log) || !errors.Is(err, ErrCorrupt) || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("cut after %d bytes: %d of %d bytes, then %v", n, good, len(log), err)
		}
	}
	if good, err := splitBothWays(t, slices.Concat(log, make([]byte, 100))); good != len(log) || !errors.Is(err, ErrCorrupt) || errors.Is(err, ErrOldFormat) {
		t.Errorf("zeros: %d of %d bytes, then %v", good, len(log), err)
	}
}

func TestScannerDoesNotTrustADeclaredLength(t *testing.T) {
	b := build(t, None, sample(1))
	binary.BigEndian.PutUint32(b[lengthAt:], 100<<20)
	var err error
	spent := allocated(func() { _, err = NewScanner(bytes.NewReader(b)).Next() })
	if !errors.Is(err, ErrCorrupt) || spent > 1<<20 {
		t.Errorf("error %v after allocating %d bytes", err, spent)
	}
}

func TestScannerTellsReadErrorsFromCorruption(t *testing.T) {
	broken := errors.New("disk failed")
	r := io.MultiReader(bytes.NewReader(build(t, None, sample(1))[:70]), iotest.ErrReader(broken))
	if _, err := NewScanner(r).Next(); !errors.Is(err, broken) || errors.Is(err, ErrCorrupt) {
		t.Errorf("got %v", err)
	}
}

func FuzzSplit(f *testing.F) {
	f.Add([]byte(slices.Concat(build(f, None, sample(2)), build(f, Zstd, sample(3)))))
	f.Fuzz(func(t *testing.T, data []byte) {
		if good, err := splitBothWays(t, data); (good == len(data)) != errors.Is(err, io.EOF) {
			t.Fatalf("%d of %d bytes, then %v", good, len(data), err)
		}
	})
}
