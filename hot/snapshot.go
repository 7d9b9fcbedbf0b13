package hot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"math/bits"
	"slices"

	"github.com/tierlog/tierlog/internal/vfs"
)

// The layout of Kafka's producer snapshot.
const (
	snapshotVersion   = 1
	snapshotCovered   = 6  // the CRC covers what follows the version and itself
	snapshotHeadSize  = 10 // version, CRC, number of entries
	snapshotEntrySize = 46
	// No checksum covers the version, so one above this, or one flipped bit away
	// from ours, is taken for damage.
	maxSnapshotVersion = 15
)

var errSnapshot = errors.New("damaged producer snapshot")

// encode drops expired producers and returns a snapshot of the rest, or nil if
// there are none. Kafka writes each producer's last batch. This writes all that
// are remembered, oldest first, so that every request in flight can be retried
// after a restart; Kafka's reader keeps the last.
func (ps producers) encode(now int64) []byte {
	maps.DeleteFunc(ps, func(_ int64, p *producer) bool { return p.expired(now) })
	if len(ps) == 0 {
		return nil
	}
	be := binary.BigEndian
	out := make([]byte, snapshotHeadSize, snapshotHeadSize+len(ps)*snapshotEntrySize)
	for _, id := range slices.Sorted(maps.Keys(ps)) {
		p := ps[id]
		for _, b := range p.batches[:p.count] {
			out = be.AppendUint64(out, uint64(id))
			out = be.AppendUint16(out, uint16(p.epoch))
			out = be.AppendUint32(out, uint32(b.lastSequence))
			out = be.AppendUint64(out, uint64(b.lastOffset))
			out = be.AppendUint32(out, uint32(b.delta))
			out = be.AppendUint64(out, uint64(p.seen))
			out = be.AppendUint32(out, ^uint32(0)) // no coordinator epoch
			out = be.AppendUint64(out, ^uint64(0)) // no open transaction
		}
	}
	be.PutUint16(out, snapshotVersion)
	be.PutUint32(out[snapshotCovered:], uint32((len(out)-snapshotHeadSize)/snapshotEntrySize))
	be.PutUint32(out[2:], crc32.Checksum(out[snapshotCovered:], castagnoli))
	return out
}

func checkSnapshot(data []byte) error {
	be := binary.BigEndian
	if len(data) < snapshotHeadSize || be.Uint32(data[2:]) != crc32.Checksum(data[snapshotCovered:], castagnoli) {
		return errSnapshot
	}
	switch version := be.Uint16(data); {
	case version > snapshotVersion && version <= maxSnapshotVersion && bits.OnesCount16(version^snapshotVersion) > 1:
		return newer("the producer snapshot", version, snapshotVersion)
	case version != snapshotVersion || int64(be.Uint32(data[snapshotCovered:]))*snapshotEntrySize != int64(len(data)-snapshotHeadSize):
		return errSnapshot
	}
	return nil
}

// decodeProducers reads a snapshot. No bytes mean no producers.
func decodeProducers(data []byte) (producers, error) {
	if len(data) == 0 {
		return nil, nil
	}
	entries, err := DecodeSnapshot(data)
	if err != nil {
		return nil, err
	}
	var ps producers
	for _, e := range entries {
		if e.LastOffset >= 0 { // Kafka also lists producers that have written no records
			ps.remember(e.Producer, e.ProducerEpoch, sentBatch{lastSequence: e.LastSequence, lastOffset: e.LastOffset, delta: e.OffsetDelta}, e.Timestamp)
		}
	}
	return ps, nil
}

func (s *segment) setSnapshot(data []byte) { s.snapshot, s.Snapshot = data, len(data) > 0 }

// saveSnapshot moves a segment's snapshot from memory to its file.
func (l *Log) saveSnapshot(s *segment, data []byte) error {
	if err := vfs.WriteFile(l.shared.FS, s.stem+snapshotSuffix, data); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.snapshot = nil
	return nil
}

// Producers returns the state of the idempotent producers at end, which must be
// the base of a segment, as a Kafka snapshot. It is nil if there are none.
func (l *Log) Producers(end int64) ([]byte, error) {
	list, err := l.listThrough(end)
	if err != nil {
		return nil, err
	}
	data, err := l.snapshotAt(list)
	return data, l.gone(list[len(list)-1], err)
}

// snapshotAt returns the producers at the base of the last of list. A snapshot
// that is damaged or missing is made again from the segments before it.
func (l *Log) snapshotAt(list []*segment) ([]byte, error) {
	s := list[len(list)-1]
	l.mu.Lock()
	data, expected := s.snapshot, s.Snapshot
	l.mu.Unlock()
	if data != nil || !expected {
		return data, nil
	}
	name := s.stem + snapshotSuffix
	data, err := vfs.ReadFile(l.shared.FS, name)
	if err == nil {
		err = checkSnapshot(data)
	}
	if errors.Is(err, ErrNewer) {
		return nil, fmt.Errorf("%s: %w, or remove the file if no later release has used this directory", name, err)
	}
	if !errors.Is(err, errSnapshot) && !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if len(list) == 1 {
		if l.list()[0].base > s.base {
			return nil, ErrEvicted
		}
		l.warn("producers that last wrote before the local segments are forgotten", fmt.Errorf("%s: %w", name, err))
		return nil, nil
	}
	l.warn("rebuilding a producer snapshot", fmt.Errorf("%s: %w", name, err))
	ps, err := l.producersAt(list[:len(list)-1])
	if err != nil {
		return nil, err
	}
	before := l.view(list[len(list)-2])
	for b, err := range before.batches(before.whole()) {
		if err == nil {
			ps.add(b, before.LastAppend)
		} else if asDamage(err) == nil {
			return nil, err
		}
	}
	data = ps.encode(before.LastAppend)
	l.mu.Lock()
	defer l.mu.Unlock()
	s.snapshot, l.stale = data, true
	return data, nil
}

func (l *Log) producersAt(list []*segment) (producers, error) {
	data, err := l.snapshotAt(list)
	if err != nil {
		return nil, err
	}
	return decodeProducers(data)
}
