package engine

import "encoding/binary"

// murmur2 is the 32-bit MurmurHash2 with the seed that Kafka's Java client
// uses to choose a key's partition.
func murmur2(key []byte) uint32 {
	const seed, multiplier = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * multiplier
		h = h*multiplier ^ (k^k>>24)*multiplier
	}
	if len(key) > 0 {
		var rest [4]byte
		copy(rest[:], key)
		h = (h ^ binary.LittleEndian.Uint32(rest[:])) * multiplier
	}
	h = (h ^ h>>13) * multiplier
	return h ^ h>>15
}
