package index

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/internal/vfs"
)

// stepEntries is how many entries gather in memory before a write is due.
const stepEntries = 128

// Extent describes the first entries of an index file.
type Extent struct {
	Entries int    `json:"entries"`
	CRC     uint32 `json:"crc"` // CRC-32C of those entries
}

func (e Extent) extend(entries []byte, width int) Extent {
	return Extent{e.Entries + len(entries)/width, crc32.Update(e.CRC, crc32.MakeTable(crc32.Castagnoli), entries)}
}

// table is an append-only file of fixed-width entries whose newest are still in memory.
type table struct {
	store  *Store
	name   string
	width  int
	handle *vfs.Handle
	slot   atomic.Pointer[mappingSlot]

	flushMu sync.Mutex // one flush at a time

	mu      sync.Mutex // never held across I/O
	written Extent
	pending []byte
	closed  bool
}

func (t *table) init(s *Store, name string, width int, written Extent) {
	t.store, t.name, t.width, t.written = s, name, width, written
	t.handle = s.Files.Handle(name)
}

// fit creates the file if it is missing, and drops what follows the written entries.
func (t *table) fit() error {
	t.flushMu.Lock()
	defer t.flushMu.Unlock()
	f, err := t.store.FS.Open(t.name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer f.Close()
	want := int64(t.written.Entries * t.width)
	size, err := f.Size()
	if err != nil || size <= want {
		return err
	}
	return f.Truncate(want)
}

// add reports whether a flush is due.
func (t *table) add(entry []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending = append(t.pending, entry...)
	return len(t.pending)%(stepEntries*t.width) == 0
}

func (t *table) extent() Extent {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written.extend(t.pending, t.width)
}

// flush writes the pending entries. After an error they stay in memory, where
// lookups still find them. With release it lets go of the emptied buffer.
func (t *table) flush(release bool) error {
	t.flushMu.Lock()
	defer t.flushMu.Unlock()
	t.mu.Lock()
	step := t.pending
	t.mu.Unlock()
	if len(step) > 0 {
		f, err := t.handle.Acquire()
		if err != nil {
			return err
		}
		_, err = f.WriteAt(step, int64(t.written.Entries*t.width))
		t.handle.Release()
		if err != nil {
			return err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.written = t.written.extend(step, t.width)
	t.pending = t.pending[:copy(t.pending, t.pending[len(step):])]
	if len(t.pending) == 0 && (release || cap(t.pending) > 2*stepEntries*t.width) {
		t.pending = nil
	}
	return nil
}

// search returns a copy of the last entry that count includes, if there is one.
// count says how many of some entries, from the first, are at or below what is
// sought. With recheck the whole file is checked again if it is needed.
func (t *table) search(recheck bool, count func(entries []byte) int) (entry [timeWidth]byte, ok bool, err error) {
	t.mu.Lock()
	n, want := count(t.pending), t.written
	if n > 0 {
		copy(entry[:t.width], t.pending[(n-1)*t.width:])
	}
	t.mu.Unlock()
	if n > 0 || want.Entries == 0 {
		return entry, n > 0, nil
	}
	s := t.store.Mappings.lock(t)
	defer s.mu.Unlock()
	t.mu.Lock()
	closed := t.closed
	t.mu.Unlock()
	if closed {
		s.vacate()
		return entry, false, fs.ErrClosed
	}
	if recheck {
		s.checked, s.layer = Extent{}, s.layer[:0]
	}
	if s.checked.Entries < want.Entries {
		if err := t.load(s, want); err != nil {
			s.vacate()
			return entry, false, err
		}
	}
	entries := s.mapping.Bytes()[:s.checked.Entries*t.width]
	if n = countLayered(s.layer, entries, t.width, count); n > 0 {
		copy(entry[:t.width], entries[(n-1)*t.width:])
	}
	return entry, n > 0, nil
}

// load maps the wanted entries into s, and checks those that s has not checked yet.
func (t *table) load(s *mappingSlot, want Extent) error {
	s.unmap()
	f, err := t.handle.Acquire()
	if err != nil {
		return err
	}
	defer t.handle.Release()
	size, err := f.Size()
	if err != nil {
		return err
	}
	need := want.Entries * t.width
	if size < int64(need) {
		return fmt.Errorf("%w: %s has %d bytes, not %d", errDamaged, t.name, size, need)
	}
	mapping, err := f.Map(need)
	if err != nil {
		return err
	}
	s.mapping = mapping
	if s.checked.extend(mapping.Bytes()[s.checked.Entries*t.width:need], t.width) != want {
		return fmt.Errorf("%w: %s fails its checksum", errDamaged, t.name)
	}
	s.checked, s.layer = want, growLayer(s.layer, mapping.Bytes()[:need], t.width)
	return nil
}

func (t *table) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	if s := t.slot.Load(); s != nil {
		s.mu.Lock()
		if s.owner == t {
			s.vacate()
		}
		s.mu.Unlock()
	}
	t.handle.Close()
}
