package retention

import "bytes"

// tableEntryBytes is what a key takes in a table besides its own bytes.
const tableEntryBytes = 48

// keyTable maps keys to their newest occurrence. It is a hash table without
// pointers, so that its size is known and the collector need not look inside.
type keyTable struct {
	slots   []uint32 // an index into entries, plus one; at most half are used
	entries []tableEntry
	keys    []byte
}

type tableEntry struct {
	newest          occurrence
	hash, at, bytes uint32
}

func (t *keyTable) size() int64 { return int64(len(t.entries))*tableEntryBytes + int64(len(t.keys)) }

func (t *keyTable) key(e *tableEntry) []byte { return t.keys[e.at:][:e.bytes] }

func (t *keyTable) reset() {
	clear(t.slots)
	t.entries, t.keys = t.entries[:0], t.keys[:0]
}

// entry returns the occurrence stored for key. If there is none it stores o and
// returns nil. The hash only says where to look: equal keys have equal bytes.
func (t *keyTable) entry(key []byte, hash uint32, o occurrence) *occurrence {
	if 2*len(t.entries) >= len(t.slots) {
		t.grow()
	}
	mask := uint32(len(t.slots) - 1)
	i := hash & mask
	for ; t.slots[i] != 0; i = (i + 1) & mask {
		if e := &t.entries[t.slots[i]-1]; e.hash == hash && bytes.Equal(t.key(e), key) {
			return &e.newest
		}
	}
	t.entries = append(t.entries, tableEntry{o, hash, uint32(len(t.keys)), uint32(len(key))})
	t.keys = append(t.keys, key...)
	t.slots[i] = uint32(len(t.entries))
	return nil
}

func (t *keyTable) grow() {
	t.slots = make([]uint32, max(2*len(t.slots), 16))
	mask := uint32(len(t.slots) - 1)
	for n, e := range t.entries {
		i := e.hash & mask
		for t.slots[i] != 0 {
			i = (i + 1) & mask
		}
		t.slots[i] = uint32(n + 1)
	}
}
