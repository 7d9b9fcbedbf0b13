package tiering

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// The layout is described in docs/formats/tail.md.
const (
	tailMagic      = "TLTL"
	tailVersion    = 1
	tailPrefixSize = 16
	tailEntrySize  = 64
	// maxTailEntries bounds the table of one object.
	maxTailEntries = 1 << 19
	// maxRunBytes bounds a run, which is read into memory whole. A run of one
	// batch may be as large as any batch.
	maxRunBytes = 1 << 30
	// tailHeadBytes is read at first, in the hope that it holds the whole table.
	tailHeadBytes = 8 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrTailDamaged marks a tail object that is missing or fails its checksum.
var ErrTailDamaged = errors.New("damaged tail object; run tierlog verify --repair")

// Partition identifies a log in the bucket.
type Partition struct {
	Topic  manifest.TopicID
	Number int32
}

// tailID is a tail object's place: the writer's node and epoch, and a sequence number.
type tailID struct {
	node            int32
	epoch, sequence int64
}

const tailKeyFormat = "tail/%d-%d/%020d"

// tailKeysOf returns what the keys of a node's tail objects begin with.
func tailKeysOf(node int32) string { return fmt.Sprintf("tail/%d-", node) }

func (id tailID) key() string { return fmt.Sprintf(tailKeyFormat, id.node, id.epoch, id.sequence) }

// after returns the place that is n further on.
func (id tailID) after(n int64) tailID { return tailID{id.node, id.epoch, id.sequence + n} }

func parseTailKey(key string) (id tailID, ok bool) {
	_, err := fmt.Sscanf(key, tailKeyFormat, &id.node, &id.epoch, &id.sequence)
	return id, err == nil && id.key() == key
}

// tailEntry is a row of a tail object's table: a partition's log start and a
// run of its batches, all of one leader epoch. The run may be empty.
type tailEntry struct {
	Partition
	LogStart  int64
	Base, End int64
	// Began is when the first batch of the run's segment was appended.
	Began int64
	Epoch int32
	Size  uint32
	CRC   uint32
}

type tailPrefix struct {
	Magic   [4]byte
	Version uint32
	Entries uint32
	CRC     uint32
}

// encodeTailTable returns the bytes that precede the runs. With no entries they
// are a whole object: a seal.
func encodeTailTable(entries []tailEntry) []byte {
	prefix := tailPrefix{Magic: [4]byte([]byte(tailMagic)), Version: tailVersion, Entries: uint32(len(entries))}
	// Append fails only on types without a fixed size.
	table, _ := binary.Append(make([]byte, 0, tailTableSize(len(entries))), binary.BigEndian, prefix)
	table, _ = binary.Append(table, binary.BigEndian, entries)
	binary.BigEndian.PutUint32(table[tailPrefixSize-4:], tailTableCRC(table))
	return table
}

func tailTableSize(entries int) int { return tailPrefixSize + entries*tailEntrySize }

func tailTableCRC(table []byte) uint32 {
	return crc32.Update(crc32.Checksum(table[:tailPrefixSize-4], castagnoli), castagnoli, table[tailPrefixSize:])
}

// decodeTailPrefix returns the size of the table that head begins.
func decodeTailPrefix(head []byte) (int, error) {
	var prefix tailPrefix
	if _, err := binary.Decode(head, binary.BigEndian, &prefix); err != nil || !bytes.HasPrefix(head, []byte(tailMagic)) {
		return 0, fmt.Errorf("byte 0: no tail header: %w", ErrTailDamaged)
	}
	if prefix.Entries > maxTailEntries {
		return 0, fmt.Errorf("byte 8: %d entries: %w", prefix.Entries, ErrTailDamaged)
	}
	return tailTableSize(int(prefix.Entries)), nil
}

func decodeTailTable(head []byte) ([]tailEntry, error) {
	size, err := decodeTailPrefix(head)
	if err != nil {
		return nil, err
	}
	if len(head) < size || tailTableCRC(head[:size]) != binary.BigEndian.Uint32(head[tailPrefixSize-4:]) {
		return nil, fmt.Errorf("bytes 0 to %d: the table fails its checksum: %w", size, ErrTailDamaged)
	}
	if version := binary.BigEndian.Uint32(head[4:]); version != tailVersion {
		return nil, fmt.Errorf("tail format version %d: %w", version, manifest.ErrFormat)
	}
	entries := make([]tailEntry, (size-tailPrefixSize)/tailEntrySize)
	if _, err := binary.Decode(head[tailPrefixSize:size], binary.BigEndian, entries); err != nil {
		return nil, err
	}
	for i, e := range entries {
		if e.Base < 0 || e.End < e.Base || e.Size > maxRunBytes {
			return nil, fmt.Errorf("byte %d: impossible entry: %w", tailTableSize(i), ErrTailDamaged)
		}
	}
	return entries, nil
}

// readTailTable returns an object's entries; a seal has none.
func readTailTable(ctx context.Context, c *remote.Client, id tailID) ([]tailEntry, error) {
	head := make([]byte, tailHeadBytes)
	n, err := c.ReadAt(ctx, id.key(), head, 0)
	if err != nil {
		return nil, err
	}
	if size, _ := decodeTailPrefix(head[:n]); size > n && n == len(head) {
		head = append(head, make([]byte, size-n)...)
		more, err := c.ReadAt(ctx, id.key(), head[n:], int64(n))
		if err != nil {
			return nil, err
		}
		n += more
	}
	entries, err := decodeTailTable(head[:n])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", id.key(), err)
	}
	return entries, nil
}
