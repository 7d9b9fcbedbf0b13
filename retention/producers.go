package retention

import (
	"encoding/binary"
	"errors"
)

// The layout of Kafka's producer snapshot, version 1.
const (
	snapshotVersion      = 1
	snapshotHeaderBytes  = 10 // version, CRC, count
	snapshotEntryBytes   = 46
	snapshotLastOffsetAt = 14 // after the producer's id, epoch and last sequence
)

// lastOffsets returns the offset of each producer's last record in a snapshot.
// The segment object's checksum has vouched for the bytes.
func lastOffsets(snapshot []byte) ([]int64, error) {
	if len(snapshot) == 0 {
		return nil, nil
	}
	size := len(snapshot) - snapshotHeaderBytes
	if size < 0 || size%snapshotEntryBytes != 0 || binary.BigEndian.Uint16(snapshot) != snapshotVersion {
		return nil, errors.New("the producer state is in an unknown format")
	}
	offsets := make([]int64, size/snapshotEntryBytes)
	for i := range offsets {
		offsets[i] = int64(binary.BigEndian.Uint64(snapshot[snapshotHeaderBytes+i*snapshotEntryBytes+snapshotLastOffsetAt:]))
	}
	return offsets, nil
}
