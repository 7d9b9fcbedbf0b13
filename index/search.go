package index

import (
	"encoding/binary"
	"sort"
)

// fanOut is how many entries of a file each entry of its layer stands for.
const fanOut = 64

// growLayer extends a layer: a dense copy of every fanOut-th entry. A search
// that starts there touches one small block of the file, not a page at each step.
func growLayer(layer, entries []byte, width int) []byte {
	for pos := len(layer) * fanOut; pos < len(entries); pos += fanOut * width {
		layer = append(layer, entries[pos:pos+width]...)
	}
	return layer
}

// countLayered returns count(entries), by way of their layer.
func countLayered(layer, entries []byte, width int, count func([]byte) int) int {
	blocks := count(layer)
	if blocks == 0 {
		return 0
	}
	first := (blocks - 1) * fanOut
	return first + count(entries[first*width:min(len(entries), (first+fanOut)*width)])
}

// countAtOrBelow counts the offset entries that exceed neither bound.
func countAtOrBelow(entries []byte, relative, position int64) int {
	lo, hi := 0, len(entries)/offsetWidth
	for lo < hi {
		mid := int(uint(lo+hi) >> 1)
		entry := binary.BigEndian.Uint64(entries[mid*offsetWidth:])
		if int64(entry>>32) <= relative && int64(uint32(entry)) <= position {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return lo
}

// countOlder counts the time entries below timestamp.
func countOlder(entries []byte, timestamp int64) int {
	return sort.Search(len(entries)/timeWidth, func(i int) bool {
		return int64(binary.BigEndian.Uint64(entries[i*timeWidth:])) >= timestamp
	})
}
