package hot

import "github.com/tierlog/tierlog/internal/vfs"

// A busy segment's blocks are allocated ahead of its writes, which then skip the
// file system's accounting for each page and run about half as fast again. The
// step is an eighth of the segment, so a quiet one wastes next to nothing.
const (
	minReserveBytes = 512 << 10
	maxReserveBytes = 16 << 20
)

// reserve allocates ahead of a write that will end at end. The caller holds writeMu.
func (l *Log) reserve(s *segment, f vfs.File, end, segmentBytes int64) {
	step := min(end/8, maxReserveBytes, segmentBytes-end)
	if end <= s.reserved || step < minReserveBytes {
		return
	}
	f.Reserve(s.Size, end+step-s.Size)
	l.mu.Lock()
	s.reserved = end + step
	l.mu.Unlock()
}

// unreserve gives back the blocks past a segment's end. The caller holds writeMu.
func (l *Log) unreserve(s *segment) {
	if s.reserved <= s.Size {
		return
	}
	if f, err := s.file.Acquire(); err == nil {
		_ = f.Truncate(s.Size) // if it fails, the blocks go with the segment
		s.file.Release()
	}
	l.mu.Lock()
	s.reserved = 0
	l.charge(s)
	l.mu.Unlock()
}
