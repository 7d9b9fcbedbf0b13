package hot

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// formatVersion is the version of the checkpoint and the mark.
const formatVersion = 1

const (
	magicSize    = 4
	envelopeHead = magicSize + 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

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
		if !intact(c) || string(c[:magicSize]) != magic {
			continue
		}
		if v := binary.BigEndian.Uint16(c[magicSize:]); v != formatVersion {
			return nil, false, newer(name, v, formatVersion)
		}
		return c[envelopeHead : len(c)-crc32.Size], i == 0, nil
	}
	return nil, false, fmt.Errorf("%s %w", name, ErrUnreadable)
}

// intact reports whether one copy passes its checksum.
func intact(c []byte) bool {
	n := len(c) - crc32.Size
	return n >= envelopeHead && crc32.Checksum(c[:n], castagnoli) == binary.BigEndian.Uint32(c[n:])
}

func newer(name string, version, known uint16) error {
	return fmt.Errorf("%w: %s has format version %d and this tierlog reads version %d; upgrade tierlog", ErrNewer, name, version, known)
}
