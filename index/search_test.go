package index

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
)

// BenchmarkSearch holds the layered search against two others, on indexes of
// 64 MiB and 1 GiB segments. Sixty-four of each take turns, as partitions do.
func BenchmarkSearch(b *testing.B) {
	const (
		indexes     = 64
		warmEntries = 1024 // the last 8 KiB
	)
	for _, n := range []int{16 << 10, 256 << 10} {
		var entries, layers [indexes][]byte
		for k := range entries {
			for i := range n {
				entries[k] = binary.BigEndian.AppendUint64(entries[k], uint64(i)<<32|uint64(i*4096))
			}
			layers[k] = growLayer(nil, entries[k], offsetWidth)
		}
		within := func(k, lo, hi int, target int64) int {
			return lo + countAtOrBelow(entries[k][lo*offsetWidth:hi*offsetWidth], target, math.MaxInt64)
		}
		for _, search := range []struct {
			name string
			find func(k int, target int64) int
		}{
			{"binary", func(k int, target int64) int { return within(k, 0, n, target) }},
			{"warm end", func(k int, target int64) int {
				warm := n - warmEntries
				if int64(binary.BigEndian.Uint32(entries[k][warm*offsetWidth:])) <= target {
					return within(k, warm, n, target)
				}
				return within(k, 0, warm, target)
			}},
			{"layered", func(k int, target int64) int {
				return countLayered(layers[k], entries[k], offsetWidth, func(e []byte) int { return countAtOrBelow(e, target, math.MaxInt64) })
			}},
		} {
			for _, last := range []int{warmEntries, n} {
				b.Run(fmt.Sprintf("%d entries/among the last %d/%s", n, last, search.name), func(b *testing.B) {
					for b.Loop() {
						target := n - 1 - rand.IntN(last)
						if got := search.find(rand.IntN(indexes), int64(target)); got != target+1 {
							b.Fatalf("%d entries are at or below %d", got, target)
						}
					}
				})
			}
		}
	}
}
