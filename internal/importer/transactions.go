package importer

import (
	"cmp"
	"encoding/binary"
	"fmt"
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
