package importer

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/tierlog/tierlog/record"
)

// Places in a batch's header, and bits in the low byte of its attributes.
const (
	lengthAt         = 8
	magicAt          = 16
	crcAt            = 17
	attributesAt     = 21
	baseTimestampAt  = 27
	countAt          = 57
	transactionalBit = 0x10
	controlBit       = 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sealed(b record.Batch) record.Batch {
	binary.BigEndian.PutUint32(b[crcAt:], crc32.Checksum(b[attributesAt:], castagnoli))
	return b
}

// withoutAttribute returns b if it lacks an attribute, and otherwise a copy that does.
func withoutAttribute(b record.Batch, bit byte) record.Batch {
	if b[attributesAt+1]&bit == 0 {
		return b
	}
	b = slices.Clone(b)
	b[attributesAt+1] &^= bit
	return sealed(b)
}

// padding returns a batch without records that takes up one offset, like those
// that compaction leaves. Consumers step over it.
func padding(offset int64) record.Batch {
	b := make(record.Batch, record.HeaderSize)
	b.Place(offset, -1)
	binary.BigEndian.PutUint32(b[lengthAt:], record.HeaderSize-lengthAt-4)
	b[magicAt] = 2
	for i := baseTimestampAt; i < countAt; i++ {
		b[i] = 0xff // no timestamps, and no producer
	}
	return sealed(b)
}
