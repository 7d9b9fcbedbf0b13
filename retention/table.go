package retention

import (
	"bytes"
	"encoding/binary"
	"iter"
)

const (
	// A row of a table is a header and then the key. The header has the ordinal
	// with the tombstone flag below it, the record's size and the key's length.
	rowRecordBytesAt = 8
	rowKeyBytesAt    = 12
	rowHeaderBytes   = 16
	// slotBytesPerKey is the most that slots take: just after growing, a quarter are used.
	slotBytesPerKey = 4 * 8
	minSlots        = 16
)

// keyTable maps keys to their newest occurrence. It is a hash table without
// pointers, so that its size is known and the collector need not look inside.
// It outgrows the processor's cache, so a lookup visits only two places: a slot
// and a row. It must be reset before use.
type keyTable struct {
	slots []slot // at most half are used
	rows  []byte
	keys  int
	// warmth keeps the compiler from dropping the loads of warm.
	warmth uint32
}

// slot leads to a row. The zero value is free.
type slot struct {
	hash uint32
	end  uint32 // of the row's header
}

func (t *keyTable) size() int64 { return int64(t.keys)*slotBytesPerKey + int64(len(t.rows)) }

func (t *keyTable) reset() {
	if t.slots == nil {
		t.slots = make([]slot, minSlots)
	}
	clear(t.slots)
	t.rows, t.keys = t.rows[:0], 0
}

// warm draws into the cache what put will need for these hashes. Here no load
// waits for that of another key, so their cache misses overlap.
func (t *keyTable) warm(hashes []uint32) {
	if t.keys == 0 {
		return
	}
	mask, last := uint32(len(t.slots)-1), uint32(len(t.rows)-1)
	keyBytes := uint32(len(t.rows)/t.keys - rowHeaderBytes) // on average
	var sum uint32
	for _, hash := range hashes {
		sum += t.slots[hash&mask].end
	}
	for _, hash := range hashes {
		if s := t.slots[t.probe(hash, hash)]; s.end != 0 {
			sum += uint32(t.rows[s.end-rowHeaderBytes] + t.rows[min(s.end+keyBytes-1, last)])
		}
	}
	t.warmth = sum
}

// probe returns the first slot from i on that is free or has this hash.
func (t *keyTable) probe(i, hash uint32) uint32 {
	mask := uint32(len(t.slots) - 1)
	for i &= mask; t.slots[i].hash != hash && t.slots[i].end != 0; {
		i = (i + 1) & mask
	}
	return i
}

// put keeps the newer of o and the key's occurrence so far, and returns both.
// For a new key it reports false instead. The hash only says where to look:
// equal keys have equal bytes.
func (t *keyTable) put(key []byte, hash uint32, o occurrence) (older, newer occurrence, known bool) {
	i := t.probe(hash, hash)
	for ; t.slots[i].end != 0; i = t.probe(i+1, hash) {
		r := tableRow(t.rows[t.slots[i].end-rowHeaderBytes:])
		if !bytes.Equal(r.key(), key) {
			continue
		}
		stored := r.occurrence()
		if stored.ordinal > o.ordinal {
			return o, stored, true
		}
		r.setOccurrence(o)
		return stored, o, true
	}
	at := len(t.rows)
	t.rows = append(append(t.rows, make([]byte, rowHeaderBytes)...), key...)
	binary.LittleEndian.PutUint32(t.rows[at+rowKeyBytesAt:], uint32(len(key)))
	tableRow(t.rows[at:]).setOccurrence(o)
	t.slots[i] = slot{hash, uint32(at + rowHeaderBytes)}
	if t.keys++; 2*t.keys > len(t.slots) {
		t.grow()
	}
	return occurrence{}, occurrence{}, false
}

func (t *keyTable) grow() {
	old := t.slots
	t.slots = make([]slot, 2*len(old))
	for _, s := range old {
		if s.end == 0 {
			continue
		}
		i := t.probe(s.hash, s.hash)
		for t.slots[i].end != 0 {
			i = t.probe(i+1, s.hash)
		}
		t.slots[i] = s
	}
}

// all yields each key and its newest occurrence, in the order of their arrival.
func (t *keyTable) all() iter.Seq2[[]byte, occurrence] {
	return func(yield func([]byte, occurrence) bool) {
		for r := tableRow(t.rows); len(r) > 0 && yield(r.key(), r.occurrence()); {
			r = r[rowHeaderBytes+len(r.key()):]
		}
	}
}

// tableRow is the bytes of a table from the start of a row on.
type tableRow []byte

func (r tableRow) key() []byte {
	return r[rowHeaderBytes:][:binary.LittleEndian.Uint32(r[rowKeyBytesAt:])]
}

func (r tableRow) occurrence() occurrence {
	word := binary.LittleEndian.Uint64(r)
	return occurrence{int64(word >> 1), binary.LittleEndian.Uint32(r[rowRecordBytesAt:]), word&1 != 0}
}

func (r tableRow) setOccurrence(o occurrence) {
	binary.LittleEndian.PutUint64(r, withFlag(uint64(o.ordinal), o.tombstone))
	binary.LittleEndian.PutUint32(r[rowRecordBytesAt:], o.bytes)
}
