package hot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// formatVersion is the version of the checkpoint and the mark.
const formatVersion = 1

const (
	magicSize    = 4
	envelopeHead = magicSize + 2
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errUnreadable = errors.New("fails its checksum")
)

// seal returns the contents of one of our own files, reusing buf: two copies of
// magic, version, payload and CRC, so that damage to one costs nothing.
func seal(buf []byte, magic string, payload []byte) []byte {
	buf = append(buf[:0], magic...)
	buf = binary.BigEndian.AppendUint16(buf, formatVersion)
	buf = append(buf, payload...)
	buf = binary.BigEndian.AppendUint32(buf, crc32.Checksum(buf, castagnoli))
	return append(buf, buf...)
}

// unseal returns the payload of the first sound copy, and whether it was the first copy.
func unseal(name, magic string, data []byte) (payload []byte, first bool, err error) {
	half := len(data) / 2
	for i, c := range [][]byte{data[:half], data[half:]} {
		n := len(c) - crc32.Size
		if n < envelopeHead || string(c[:magicSize]) != magic || crc32.Checksum(c[:n], castagnoli) != binary.BigEndian.Uint32(c[n:]) {
			continue
		}
		if v := binary.BigEndian.Uint16(c[magicSize:]); v != formatVersion {
			return nil, false, fmt.Errorf("%w: %s has format version %d and this tierlog reads version %d; upgrade tierlog", ErrFormat, name, v, formatVersion)
		}
		return c[envelopeHead:n], i == 0, nil
	}
	return nil, false, fmt.Errorf("%s %w", name, errUnreadable)
}
