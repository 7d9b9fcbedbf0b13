package hot

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/tierlog/tierlog/internal/vfs"
)

// This file is for tools that read a directory's files without opening the log.

// LogStart returns the log start in a directory's checkpoint. The error matches
// fs.ErrNotExist if there is none, and ErrUnreadable if both copies are damaged.
func LogStart(fsys vfs.FS, dir string) (int64, error) {
	c, _, err := readCheckpoint(fsys, dir)
	if err != nil {
		return 0, err
	}
	return c.LogStart, nil
}

// Sealed is the content of a checkpoint or a mark. If neither copy is sound it has only Damaged.
type Sealed struct {
	// Checkpoint is JSON.
	Checkpoint []byte
	Mark       *Mark
	// Damaged are the positions of the copies that fail their checksums.
	Damaged []int
}

// Mark says how far the last segment is synced.
type Mark struct{ End, Size, FirstAppend int64 }

// DecodeSealed reads a checkpoint or a mark. It fails only with ErrNewer.
func DecodeSealed(name string, data []byte) (s Sealed, _ error) {
	half := len(data) / 2
	for i, c := range [][]byte{data[:half], data[half:]} {
		if !intact(c) {
			s.Damaged = append(s.Damaged, i*half)
		}
	}
	payload, _, err := unseal(name, markMagic, data)
	if len(payload) == markSize {
		m := decodeMark(payload)
		s.Mark = &Mark{m.end, m.size, m.firstAppend}
	} else if errors.Is(err, ErrUnreadable) {
		s.Checkpoint, _, err = unseal(name, checkpointMagic, data)
	}
	if errors.Is(err, ErrNewer) {
		return Sealed{}, err
	}
	return s, nil
}

// SnapshotEntry is one batch of an idempotent producer.
type SnapshotEntry struct {
	Producer                  int64
	ProducerEpoch             int16
	LastSequence, OffsetDelta int32
	LastOffset, Timestamp     int64
}

// DecodeSnapshot returns the entries of a producer snapshot. Unless the error
// is ErrNewer, they come with it, for what they are worth.
func DecodeSnapshot(data []byte) (entries []SnapshotEntry, err error) {
	if err = checkSnapshot(data); errors.Is(err, ErrNewer) {
		return nil, err
	}
	be := binary.BigEndian
	for e := range slices.Chunk(data[min(snapshotHeadSize, len(data)):], snapshotEntrySize) {
		if len(e) == snapshotEntrySize {
			entries = append(entries, SnapshotEntry{
				Producer: int64(be.Uint64(e)), ProducerEpoch: int16(be.Uint16(e[8:])), LastSequence: int32(be.Uint32(e[10:])),
				LastOffset: int64(be.Uint64(e[14:])), OffsetDelta: int32(be.Uint32(e[22:])), Timestamp: int64(be.Uint64(e[26:])),
			})
		}
	}
	return entries, err
}
