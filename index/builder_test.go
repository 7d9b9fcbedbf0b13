package index_test

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/record"
)

func TestBuilderWritesKafkaEntries(t *testing.T) {
	const base = 500
	pair := func(offset, timestamp int64) record.Batch {
		b, err := record.Build(record.None, []record.Record{{Timestamp: timestamp}, {Timestamp: timestamp}})
		if err != nil {
			t.Fatal(err)
		}
		b.Place(offset, 0)
		return b
	}
	size := int64(len(pair(0, 0)))
	builder := index.NewBuilder(base, size) // an entry for every second batch
	for i, timestamp := range []int64{10, 30, 20, 5, 30, 40} {
		builder.Add(pair(base+2*int64(i), timestamp))
	}
	// Kafka's 32-bit relative offsets cannot name these.
	builder.Add(pair(base+math.MaxInt32, 50))
	builder.Add(pair(base+math.MaxInt32+2, 60))
	offsets, times := builder.Finish()

	var got [][2]int64
	for e := range slices.Chunk(offsets, 8) {
		got = append(got, [2]int64{int64(binary.BigEndian.Uint32(e)), int64(binary.BigEndian.Uint32(e[4:]))})
	}
	if want := [][2]int64{{5, 2 * size}, {9, 4 * size}}; !slices.Equal(got, want) {
		t.Errorf("offset entries are %v, want %v", got, want)
	}
	got = nil
	for e := range slices.Chunk(times, 12) {
		got = append(got, [2]int64{int64(binary.BigEndian.Uint64(e)), int64(binary.BigEndian.Uint32(e[8:]))})
	}
	if want := [][2]int64{{30, 3}, {40, 11}}; !slices.Equal(got, want) {
		t.Errorf("time entries are %v, want %v", got, want)
	}
}

func TestBuilderOfNothing(t *testing.T) {
	if offsets, times := index.NewBuilder(7, 4096).Finish(); len(offsets)+len(times) != 0 {
		t.Errorf("an empty log has the indexes %x and %x", offsets, times)
	}
}
