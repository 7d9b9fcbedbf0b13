package record

import (
	"bytes"
	"errors"
	"iter"
	"runtime"
	"testing"
)

// bulky returns a record of each size, no two alike.
func bulky(sizes ...int) []Record {
	records := sample(len(sizes))
	for i, size := range sizes {
		records[i].Value = bytes.Repeat([]byte{byte(i)}, size)
	}
	return records
}

// takeAllRoom stands for readers that have paused in large batches.
func takeAllRoom(t *testing.T) {
	if !largeRoom.TryAcquire(maxDecompressedBytes) {
		t.Fatal("a reader has not given back its room")
	}
	t.Cleanup(func() { largeRoom.Release(maxDecompressedBytes) })
}

func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestPausedReadersShareABoundAndHoldUpNobody(t *testing.T) {
	const readers, size = 8, 3 << 20
	records := bulky(size, size, size, size, size, size, size, size, size, size)
	b := build(t, Zstd, records)

	before := liveBytes()
	var nexts [readers]func() (Record, error, bool)
	for i := range nexts {
		next, stop := iter.Pull2(b.Records())
		defer stop()
		if _, err, _ := next(); err != nil {
			t.Fatal(err)
		}
		nexts[i] = next
	}
	if held, limit := liveBytes()-before, int64(maxDecompressedBytes+readers*maxPooledBytes); held > limit {
		t.Errorf("%d paused readers hold %d MiB, want at most %d", readers, held>>20, limit>>20)
	}
	if _, err := Admit(b, lenient); err != nil {
		t.Fatal(err)
	}
	// The last has no room, and takes over that of the first when it ends.
	for _, want := range records[1:] {
		if r, err, _ := nexts[readers-1](); err != nil || !bytes.Equal(r.Value, want.Value) {
			t.Fatalf("record %d differs, error %v", want.Offset, err)
		}
		for range 2 {
			if _, err, _ := nexts[0](); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestLargeBatchesReadAlikeWithoutRoom(t *testing.T) {
	records := bulky(1, maxPooledBytes+1, 0, maxPooledBytes/2, maxPooledBytes/2, 7)
	for range build(t, Zstd, records).Records() {
		break // This gives back the room too.
	}
	takeAllRoom(t)
	for _, codec := range allCodecs[1:] {
		wantRecords(t, build(t, codec, records), records)
	}
}

func TestDamageIsFoundWithoutRoom(t *testing.T) {
	takeAllRoom(t)
	plain := build(t, None, bulky(maxPooledBytes, maxPooledBytes))[HeaderSize:]
	for name, c := range map[string]struct {
		count, good int
		plain       []byte
	}{
		"a record too many": {1, 1, plain},
		"a record too few":  {3, 2, plain},
		"a cut record":      {2, 1, plain[:len(plain)-1]},
	} {
		got, err := readAll(withPayload(t, Snappy, c.count, must(coders[Snappy].encode(nil, c.plain))))
		if len(got) != c.good || !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: read %d records and error %v", name, len(got), err)
		}
	}
}
