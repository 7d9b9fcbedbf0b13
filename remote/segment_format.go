package remote

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sort"

	"github.com/tierlog/tierlog/record"
)

// This file is the encoding of a segment object's sections, which
// docs/formats/segment-object.md describes. The structs with exported fields
// are stored as they are declared, little-endian.

const (
	sectionMagic    = 0x184D2A57 // one of zstd's sixteen skippable frames
	sectionVersion  = 1
	sectionHead     = 16 // magic, length, tag, version
	sectionOverhead = sectionHead + crc32.Size
	footerBytes     = sectionOverhead + 16

	// chunkBytes is the most log in a chunk, unless a single batch is larger.
	chunkBytes      = 1 << 20
	maxChunkBytes   = record.MaxBatchBytes
	maxSectionBytes = 64 << 20
)

// The tags of the sections.
const (
	tagKeys        = "KEYS"
	tagOffsetIndex = "OIDX"
	tagTimeIndex   = "TIDX"
	tagProducers   = "PROD"
	tagTable       = "CHNK"
	tagDescription = "DESC"
	tagFooter      = "FOOT"
)

var (
	segmentCRC = crc32.MakeTable(crc32.Castagnoli)

	errSectionVersion = errors.New("the object was written by a newer tierlog")
	errMalformed      = errors.New("malformed section")
)

// extent is a run of bytes in an object.
type extent struct{ At, Bytes int64 }

func (e extent) end() int64 { return e.At + e.Bytes }

// within reports whether e has at most maxBytes and lies below limit.
func (e extent) within(limit, maxBytes int64) bool {
	return e.At >= 0 && e.At <= limit && e.Bytes > 0 && e.Bytes <= min(maxBytes, limit-e.At)
}

func encodeSection(tag string, payload []byte) []byte {
	b := make([]byte, 0, sectionOverhead+len(payload))
	b = binary.LittleEndian.AppendUint32(b, sectionMagic)
	b = binary.LittleEndian.AppendUint32(b, uint32(sectionOverhead-8+len(payload)))
	b = append(b, tag...)
	b = binary.LittleEndian.AppendUint32(b, sectionVersion)
	b = append(b, payload...)
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, segmentCRC))
}

// sectionBytes returns the whole length of the section that b begins.
func sectionBytes(b []byte) (int64, error) {
	if len(b) < sectionOverhead || binary.LittleEndian.Uint32(b) != sectionMagic {
		return 0, errors.New("no section begins here")
	}
	return 8 + int64(binary.LittleEndian.Uint32(b[4:])), nil
}

// checkSection checks that b is exactly one intact section, of whatever kind.
func checkSection(b []byte) error {
	n, err := sectionBytes(b)
	if err != nil {
		return err
	}
	body := b[:len(b)-crc32.Size]
	if n != int64(len(b)) || crc32.Checksum(body, segmentCRC) != binary.LittleEndian.Uint32(b[len(body):]) {
		return errors.New("a section fails its checksum")
	}
	return nil
}

// decodeSection returns the payload of the section b, which must have this tag.
func decodeSection(tag string, b []byte) ([]byte, error) {
	if err := checkSection(b); err != nil {
		return nil, err
	}
	if got := string(b[8:12]); got != tag {
		return nil, fmt.Errorf("section %q is where %q belongs", got, tag)
	}
	if v := binary.LittleEndian.Uint32(b[12:]); v != sectionVersion {
		return nil, fmt.Errorf("%w: section %s has version %d", errSectionVersion, tag, v)
	}
	return b[sectionHead : len(b)-crc32.Size], nil
}

// chunk is an entry of the chunk table.
type chunk struct {
	Range        // from the first batch's base offset to the last one's end
	MaxTimestamp int64
	Frame        extent
	LogBytes     uint32
	CRC          uint32 // of the frame as stored
	Raw          bool
}

// chunkTable is all that a reader needs to find its way in an object.
type chunkTable struct {
	head    tableHead
	chunks  []chunk
	damage  []Range  // ascending, and outside every chunk
	filters []extent // the key sections
}

type tableHead struct {
	Range
	Filtered bool // every key of every chunk is in the filters
}

func (t *chunkTable) encode() []byte {
	b := appendFixed(nil, t.head)
	b = appendList(b, t.chunks)
	b = appendList(b, t.damage)
	return appendList(b, t.filters)
}

// decodeTable decodes the table that lies at position at in its object.
func decodeTable(b []byte, at int64) (*chunkTable, error) {
	t := new(chunkTable)
	ok := takeFixed(&b, &t.head) && takeList(&b, &t.chunks) && takeList(&b, &t.damage) && takeList(&b, &t.filters)
	if !ok || !t.consistent(at) {
		return nil, errMalformed
	}
	return t, nil
}

func (t *chunkTable) consistent(at int64) bool {
	follows := func(r Range, offset int64) bool { return offset <= r.Base && r.Base < r.End && r.End <= t.head.End }
	offset, position := t.head.Base, int64(0)
	for _, c := range t.chunks {
		if !follows(c.Range, offset) || c.Frame.At < position || !c.Frame.within(at, rawFrameBytes(maxChunkBytes)) ||
			c.LogBytes < record.HeaderSize || c.LogBytes > maxChunkBytes {
			return false
		}
		offset, position = c.End, c.Frame.end()
	}
	offset = t.head.Base
	for _, d := range t.damage {
		if i := t.find(d.Base); !follows(d, offset) || i < len(t.chunks) && t.chunks[i].Base < d.End {
			return false
		}
		offset = d.End
	}
	for _, f := range t.filters {
		if !f.within(at, maxSectionBytes) {
			return false
		}
	}
	return true
}

// find returns the index of the first chunk that ends above offset, or the
// number of chunks.
func (t *chunkTable) find(offset int64) int {
	return sort.Search(len(t.chunks), func(i int) bool { return t.chunks[i].End > offset })
}

// damageBefore returns the damaged ranges that a reader at offset meets before
// chunk i, or before the end if i is the number of chunks.
func (t *chunkTable) damageBefore(i int, offset int64) []Range {
	limit := t.head.End
	if i < len(t.chunks) {
		limit = t.chunks[i].Base
	}
	rest := t.damage[sort.Search(len(t.damage), func(j int) bool { return t.damage[j].End > offset }):]
	return rest[:sort.Search(len(rest), func(j int) bool { return rest[j].Base >= limit })]
}

// border returns the offset at which a sequential reader asks for chunk i.
func (t *chunkTable) border(i int) int64 {
	switch i {
	case len(t.chunks):
		return t.head.End
	case 0:
		return t.head.Base
	}
	return t.chunks[i-1].End
}

// storedFields lists the numbers of a description in their stored order.
func (s *Segment) storedFields() []*int64 {
	return []*int64{
		&s.Base, &s.End, &s.LogBytes, &s.Records, &s.Tombstones, &s.MaxTimestamp,
		&s.FirstAppend, &s.LastAppend, &s.TableAt, &s.TableBytes, &s.ProducerBytes,
	}
}

func encodeDescription(s Segment, epochs record.Epochs) []byte {
	var b []byte
	for _, field := range s.storedFields() {
		b = appendFixed(b, *field)
	}
	return appendList(appendFixed(b, s.Damaged), epochs)
}

// decodeDescription returns an entry that lacks only its Key and Size.
func decodeDescription(b []byte) (s Segment, _ record.Epochs, _ error) {
	ok := true
	for _, field := range s.storedFields() {
		ok = ok && takeFixed(&b, field)
	}
	var epochs []record.EpochStart
	if !ok || !takeFixed(&b, &s.Damaged) || !takeList(&b, &epochs) || s.Base < 0 || s.End < s.Base {
		return Segment{}, nil, errMalformed
	}
	return s, epochs, nil
}

func appendFixed[T any](b []byte, v T) []byte {
	b, err := binary.Append(b, binary.LittleEndian, v)
	if err != nil {
		panic(err) // T has no fixed size
	}
	return b
}

func appendList[T any](b []byte, list []T) []byte {
	return appendFixed(appendFixed(b, uint32(len(list))), list)
}

func takeFixed[T any](b *[]byte, v *T) bool {
	n, err := binary.Decode(*b, binary.LittleEndian, v)
	*b = (*b)[n:]
	return err == nil
}

func takeList[T any](b *[]byte, list *[]T) bool {
	var count uint32
	if !takeFixed(b, &count) || int64(count)*int64(binary.Size(new(T))) > int64(len(*b)) {
		return false
	}
	if count == 0 {
		return true
	}
	*list = make([]T, count)
	n, err := binary.Decode(*b, binary.LittleEndian, *list)
	*b = (*b)[n:]
	return err == nil
}
