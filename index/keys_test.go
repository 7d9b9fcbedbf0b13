package index_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/index"
)

func chunkKey(chunk, i int) []byte { return fmt.Appendf(nil, "user-%d-%d", chunk, i) }

func filterSet(chunks, keysEach int) []byte {
	var f index.KeyFilters
	for chunk := range chunks {
		for i := range keysEach {
			f.Add(chunk, chunkKey(chunk, i))
		}
	}
	return f.Flush()
}

func chunksWith(set, key []byte) ([]int, error) {
	return index.ChunksWithKey(bytes.NewReader(set), int64(len(set)), key)
}

// A search of 200 segments of 64 chunks may waste 0.1 reads on average.
func TestKeyFiltersFindEveryKeyAndLittleElse(t *testing.T) {
	const chunks, segments, lookups = 64, 200, 40_000
	for _, keysEach := range []int{1, 2, 3, 5, 1000, 8000} {
		t.Run(fmt.Sprint(keysEach, " keys a chunk"), func(t *testing.T) {
			set := filterSet(chunks, keysEach)
			for chunk := range chunks {
				for i := 0; i < keysEach; i += 1 + keysEach/50 {
					if got, err := chunksWith(set, chunkKey(chunk, i)); err != nil || !slices.Contains(got, chunk) {
						t.Fatalf("key %d of chunk %d is in %v, %v", i, chunk, got, err)
					}
				}
			}
			wasted := 0
			for i := range lookups {
				got, err := chunksWith(set, chunkKey(-1, i))
				if err != nil {
					t.Fatal(err)
				}
				wasted += len(got)
			}
			perSearch := float64(wasted) * segments / lookups
			t.Logf("%.3f wasted reads a search, %.1f bytes a key", perSearch, float64(len(set))/float64(chunks*keysEach))
			if perSearch > 0.1 {
				t.Error("too many false positives")
			}
		})
	}
}

func TestKeyFiltersFillUpAndStartAfresh(t *testing.T) {
	var f index.KeyFilters
	for n := 0; !f.Add(3, []byte("same")); n++ {
		if n > 1<<20 {
			t.Fatal("the set is never full")
		}
	}
	if set := f.Flush(); len(set) > 64 {
		t.Errorf("one distinct key takes %d bytes", len(set))
	}
	if set := f.Flush(); set != nil {
		t.Errorf("an empty set is %x", set)
	}
	f.Add(3, []byte{})
	set := f.Flush()
	if got, err := chunksWith(set, []byte{}); err != nil || !slices.Equal(got, []int{3}) {
		t.Errorf("the empty key is in %v, %v", got, err)
	}
	if got, err := chunksWith(set, []byte("same")); err != nil || len(got) > 0 {
		t.Errorf("a key of the set before is in %v, %v", got, err)
	}
}

func TestDamagedKeyFiltersNeverHideAKey(t *testing.T) {
	set, key := filterSet(4, 1100), chunkKey(2, 7)
	noticed := 0
	for i := range set {
		set[i] ^= 1
		if got, err := chunksWith(set, key); err != nil {
			noticed++
		} else if !slices.Contains(got, 2) {
			t.Fatalf("a flip in byte %d hides the key", i)
		}
		set[i] ^= 1
	}
	if noticed == 0 || noticed > len(set)/2 {
		t.Errorf("%d of %d flips were noticed, but a lookup reads one row of four", noticed, len(set))
	}
}

func FuzzChunksWithKey(f *testing.F) {
	f.Add(filterSet(3, 5), chunkKey(1, 1))
	f.Fuzz(func(t *testing.T, set, key []byte) {
		chunks, _ := chunksWith(set, key)
		if len(chunks) > len(set)/8 || slices.ContainsFunc(chunks, func(c int) bool { return c < 0 }) {
			t.Fatalf("%d bytes name the chunks %v", len(set), chunks)
		}
	})
}
