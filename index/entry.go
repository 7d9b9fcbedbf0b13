package index

import "encoding/binary"

// Entry widths in bytes.
const (
	offsetWidth = 8  // relative offset, position
	timeWidth   = 12 // timestamp, relative offset
)

// Location says that the batch at Position in a .log file has LastOffset as its last offset.
type Location struct{ LastOffset, Position int64 }

// Peak is the greatest timestamp up to some point in a segment, with the last
// offset of the first batch that has it.
type Peak struct {
	Timestamp int64 `json:"timestamp"`
	Offset    int64 `json:"offset"`
}

// appendEntry appends l as the offset index of the segment at base holds it.
func (l Location) appendEntry(dst []byte, base int64) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(l.LastOffset-base))
	return binary.BigEndian.AppendUint32(dst, uint32(l.Position))
}

// appendEntry appends p as the time index of the segment at base holds it.
func (p Peak) appendEntry(dst []byte, base int64) []byte {
	dst = binary.BigEndian.AppendUint64(dst, uint64(p.Timestamp))
	return binary.BigEndian.AppendUint32(dst, uint32(p.Offset-base))
}
