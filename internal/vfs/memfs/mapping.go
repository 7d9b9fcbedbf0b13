package memfs

import (
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/vfs"
)

// maxMappedBytes bounds the size of a file while it is mapped.
const maxMappedBytes = 256 << 20

// region is address space outside the Go heap that holds a mapped file. So the
// file grows without moving, and may be written beside a reader of the mapping,
// as a kernel does it, without alarming the race detector.
type region struct {
	memory   []byte
	mappings int
}

type mapping struct {
	disk   *disk
	node   *node
	region *region // Nil once unmapped.
	bytes  []byte
}

func (d *disk) mapFile(n *node, size int) (vfs.Mapping, error) {
	if size <= 0 || max(size, len(n.data)) > maxMappedBytes {
		return nil, syscall.EINVAL
	}
	if n.region == nil {
		memory, err := unix.Mmap(-1, 0, maxMappedBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_NORESERVE)
		if err != nil {
			return nil, err
		}
		n.region, n.data = &region{memory: memory}, memory[:copy(memory, n.data)]
		d.mapped[n] = true
	}
	n.region.mappings++
	return &mapping{disk: d, node: n, region: n.region, bytes: n.region.memory[:size:size]}, nil
}

// detach moves a file back to the heap, out of the reach of its mappings.
func (d *disk) detach(n *node) {
	n.region, n.data = nil, slices.Clone(n.data)
	delete(d.mapped, n)
}

func (m *mapping) Bytes() []byte { return m.bytes }

// Unmap works for a killed process too, whose memory is still to be returned.
func (m *mapping) Unmap() error {
	m.disk.mu.Lock()
	defer m.disk.mu.Unlock()
	r := m.region
	if r == nil {
		return syscall.EINVAL
	}
	m.region = nil
	if r.mappings--; r.mappings > 0 {
		return nil
	}
	if m.node.region == r {
		m.disk.detach(m.node)
	}
	return unix.Munmap(r.memory)
}
