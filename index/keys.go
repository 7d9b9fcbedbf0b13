package index

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/bits"
	"slices"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/cespare/xxhash/v2"
)

// A filter set holds Bloom filters of the keys in each chunk of a log. Keys are
// split into shards by hash and the filters are stored shard by shard, so a
// lookup reads one row of a few KiB however large the set is. The layout is in
// docs/formats/segment-object.md.
const (
	// One filter gives a false positive about twice in a million lookups.
	// That is needed because a search of 200 full segments asks 12,800.
	filterBitsPerKey = 28
	filterProbes     = 19

	maxSetKeys   = 1 << 19 // 4 MiB of hashes while building, under 2 MiB encoded
	keysPerShard = 1 << 11
	maxShardBits = 8
)

var (
	errFilterSet = errors.New("key filters are corrupt")
	filterCRC    = crc32.MakeTable(crc32.Castagnoli)
)

// KeyFilters builds filter sets. The zero value is empty and ready for use.
type KeyFilters struct {
	hashes []uint64
	runs   []keyRun
}

// keyRun says that the hashes before end, back to the previous run's end,
// belong to one chunk.
type keyRun struct{ chunk, end int }

// Add notes that a chunk holds key. Once it reports that the set is full the
// caller must Flush before adding more. A chunk may continue in the next set.
func (f *KeyFilters) Add(chunk int, key []byte) (full bool) {
	if len(f.runs) == 0 || f.runs[len(f.runs)-1].chunk != chunk {
		f.runs = append(f.runs, keyRun{chunk: chunk})
	}
	f.hashes = append(f.hashes, xxhash.Sum64(key))
	f.runs[len(f.runs)-1].end = len(f.hashes)
	return len(f.hashes) >= maxSetKeys
}

// Flush returns the encoded set, or nil if it has no keys, and empties f.
func (f *KeyFilters) Flush() []byte {
	if len(f.hashes) == 0 {
		return nil
	}
	// Sorting a chunk's hashes puts them in shard order too.
	pending := make([][]uint64, len(f.runs))
	start, distinct := 0, 0
	for i, run := range f.runs {
		slices.Sort(f.hashes[start:run.end])
		pending[i] = slices.Compact(f.hashes[start:run.end])
		start, distinct = run.end, distinct+len(pending[i])
	}
	shardBits := bits.Len(uint(distinct-1) / keysPerShard)
	shards := 1 << shardBits

	set := make([]byte, directoryBytes(shardBits), directoryBytes(shardBits)+4*distinct)
	set[0] = byte(shardBits)
	for shard := range shards {
		row := len(set)
		binary.LittleEndian.PutUint32(set[1+4*shard:], uint32(row))
		for i, hashes := range pending {
			n := 0
			for n < len(hashes) && shardOf(hashes[n], shardBits) == shard {
				n++
			}
			if n > 0 {
				set = appendFilter(set, f.runs[i].chunk, hashes[:n])
				pending[i] = hashes[n:]
			}
		}
		set = binary.LittleEndian.AppendUint32(set, rowChecksum(set[row:], shard, shardBits))
	}
	binary.LittleEndian.PutUint32(set[1+4*shards:], uint32(len(set)))
	f.hashes, f.runs = f.hashes[:0], f.runs[:0]
	return set
}

func appendFilter(row []byte, chunk int, hashes []uint64) []byte {
	// Small filters do worse than theory says, hence half a word to spare.
	words := make([]uint64, (len(hashes)*filterBitsPerKey+32)/64+1)
	filter := filterOver(words)
	var item [8]byte
	for _, hash := range hashes {
		binary.LittleEndian.PutUint64(item[:], hash)
		filter.Add(item[:])
	}
	row = binary.AppendUvarint(row, uint64(chunk))
	row = binary.AppendUvarint(row, uint64(len(words)))
	for _, word := range words {
		row = binary.LittleEndian.AppendUint64(row, word)
	}
	return row
}

// ChunksWithKey returns the chunks that may hold key according to a filter set
// of size bytes. It checks what it reads, so damage is an error and not a miss.
func ChunksWithKey(set io.ReaderAt, size int64, key []byte) ([]int, error) {
	hash := xxhash.Sum64(key)
	row, err := readRow(set, size, hash)
	if err != nil {
		return nil, err
	}
	probes := bloom.Locations(binary.LittleEndian.AppendUint64(nil, hash), filterProbes)
	var chunks []int
	var words []uint64
	for len(row) > 0 {
		chunk, a := binary.Uvarint(row)
		if a <= 0 || chunk >= 1<<31 {
			return nil, errFilterSet
		}
		count, b := binary.Uvarint(row[a:])
		if b <= 0 || count == 0 || count > uint64(len(row)-a-b)/8 {
			return nil, errFilterSet
		}
		row, words = row[a+b:], words[:0]
		for range count {
			row, words = row[8:], append(words, binary.LittleEndian.Uint64(row))
		}
		if filterOver(words).TestLocations(probes) {
			chunks = append(chunks, int(chunk))
		}
	}
	return chunks, nil
}

// readRow returns the verified filters of the shard that hash falls in.
func readRow(set io.ReaderAt, size int64, hash uint64) ([]byte, error) {
	if size < int64(directoryBytes(0)) {
		return nil, errFilterSet
	}
	directory := make([]byte, min(size, int64(directoryBytes(maxShardBits))))
	if n, err := set.ReadAt(directory, 0); n < len(directory) {
		return nil, err
	}
	shardBits := int(directory[0])
	if shardBits > maxShardBits || directoryBytes(shardBits) > len(directory) {
		return nil, errFilterSet
	}
	shard := shardOf(hash, shardBits)
	start := int64(binary.LittleEndian.Uint32(directory[1+4*shard:]))
	end := int64(binary.LittleEndian.Uint32(directory[5+4*shard:]))
	if end-start < crc32.Size || end > size {
		return nil, errFilterSet
	}
	row := make([]byte, end-start)
	if n, err := set.ReadAt(row, start); n < len(row) {
		return nil, err
	}
	row, sum := row[:len(row)-crc32.Size], row[len(row)-crc32.Size:]
	if rowChecksum(row, shard, shardBits) != binary.LittleEndian.Uint32(sum) {
		return nil, errFilterSet
	}
	return row, nil
}

// filterOver leaves the top bit unused. An odd length makes every bit of a
// probe count, without which small filters give far more false positives.
func filterOver(words []uint64) *bloom.BloomFilter {
	return bloom.FromWithM(words, uint(64*len(words)-1), filterProbes)
}

// rowChecksum is seeded with the row's place, so that it also exposes a bad
// directory that leads to another good row.
func rowChecksum(row []byte, shard, shardBits int) uint32 {
	return crc32.Update(uint32(1<<shardBits|shard), filterCRC, row)
}

func shardOf(hash uint64, shardBits int) int { return int(hash >> (64 - shardBits)) }

func directoryBytes(shardBits int) int { return 1 + 4*(1<<shardBits+1) }
