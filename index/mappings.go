package index

import (
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/internal/vfs"
)

// maxMappings bounds the index files that are mapped at one time.
const maxMappings = 256

// Mappings is a fixed set of memory mappings that index files take in turn.
// The zero value is ready to use.
type Mappings struct {
	turn  atomic.Uint32
	slots [maxMappings]mappingSlot
}

type mappingSlot struct {
	mu      sync.Mutex
	owner   *table
	mapping vfs.Mapping
	checked Extent // the prefix of the mapping that has matched its checksum
	layer   []byte // of the checked entries
}

// lock returns t's slot, locked. If t has none it takes the next one from its owner.
func (m *Mappings) lock(t *table) *mappingSlot {
	for {
		held := t.slot.Load()
		if held != nil {
			held.mu.Lock()
			if held.owner == t {
				return held
			}
			held.mu.Unlock()
		}
		s := &m.slots[m.turn.Add(1)%maxMappings]
		s.mu.Lock()
		if t.slot.CompareAndSwap(held, s) {
			s.vacate()
			s.owner = t
			return s
		}
		s.mu.Unlock()
	}
}

func (s *mappingSlot) vacate() {
	s.unmap()
	s.owner, s.checked, s.layer = nil, Extent{}, nil
}

func (s *mappingSlot) unmap() {
	if s.mapping != nil {
		_ = s.mapping.Unmap() // read-only, so nothing can be lost
		s.mapping = nil
	}
}
