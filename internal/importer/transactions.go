package importer

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/record"
)

// The types of Kafka's control records that end a transaction.
const (
	abortMarker  = 0
	commitMarker = 1
)

// span is the batches of one transaction, which lie among others' in [base, end).
type span struct{ base, end, records, bytes int64 }

// transactions learns from a log's own markers which batches are not committed.
// Kafka removes a marker only after the records that it decides, so the indexes
// of aborted transactions are not needed.
type transactions struct {
	open map[int64]span
	// hidden has, for each producer, the offsets of its failed transactions in order.
	hidden map[int64][][2]int64
}

// see takes the log's next batch. For an abort marker it returns what is aborted.
func (t *transactions) see(b record.Batch) (aborted span, _ error) {
	if t.open == nil {
		t.open, t.hidden = map[int64]span{}, map[int64][][2]int64{}
	}
	producer := b.ProducerID()
	s, open := t.open[producer]
	if !b.Control() {
		if b.Transactional() {
			if !open {
				s.base = b.BaseOffset()
			}
			t.open[producer] = span{s.base, b.EndOffset(), s.records + int64(b.Count()), s.bytes + int64(len(b))}
		}
		return span{}, nil
	}
	for r, err := range withoutAttribute(b, controlBit).Records() {
		if err != nil {
			return span{}, err
		}
		if len(r.Key) < 4 {
			return span{}, fmt.Errorf("a control record has a key of %d bytes", len(r.Key))
		}
		switch marker := binary.BigEndian.Uint16(r.Key[2:]); {
		case marker == abortMarker && open:
			aborted, t.hidden[producer] = s, append(t.hidden[producer], [2]int64{s.base, s.end})
			delete(t.open, producer)
		case marker == commitMarker:
			delete(t.open, producer)
		}
	}
	return aborted, nil
}

// abandonOpen hides the transactions that the log ends in, and returns them.
func (t *transactions) abandonOpen() []span {
	for producer, s := range t.open {
		t.hidden[producer] = append(t.hidden[producer], [2]int64{s.base, s.end})
	}
	return slices.SortedFunc(maps.Values(t.open), func(a, b span) int { return cmp.Compare(a.base, b.base) })
}

func (t *transactions) hides(b record.Batch) bool {
	failed := t.hidden[b.ProducerID()]
	i := sort.Search(len(failed), func(i int) bool { return failed[i][1] > b.BaseOffset() })
	return b.Transactional() && i < len(failed) && failed[i][0] <= b.BaseOffset()
}

// Places in a batch's header, and bits in the low byte of its attributes.
const (
	lengthAt         = 8
	magicAt          = 16
	crcAt            = 17
	attributesAt     = 21
	baseTimestampAt  = 27
	countAt          = 57
	transactionalBit = 0x10
	controlBit       = 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sealed(b record.Batch) record.Batch {
	binary.BigEndian.PutUint32(b[crcAt:], crc32.Checksum(b[attributesAt:], castagnoli))
	return b
}

// withoutAttribute returns b if it lacks an attribute, and otherwise a copy that does.
func withoutAttribute(b record.Batch, bit byte) record.Batch {
	if b[attributesAt+1]&bit == 0 {
		return b
	}
	b = slices.Clone(b)
	b[attributesAt+1] &^= bit
	return sealed(b)
}

// padding returns a batch without records that takes up one offset, like those
// that compaction leaves. Consumers step over it.
func padding(offset int64) record.Batch {
	b := make(record.Batch, record.HeaderSize)
	b.Place(offset, -1)
	binary.BigEndian.PutUint32(b[lengthAt:], record.HeaderSize-lengthAt-4)
	b[magicAt] = 2
	for i := baseTimestampAt; i < countAt; i++ {
		b[i] = 0xff // no timestamps, and no producer
	}
	return sealed(b)
}
