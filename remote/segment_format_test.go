package remote

import (
	"bytes"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/record"
)

// assembleObject wraps a frame and two payloads in good checksums, so that the
// fuzzer reaches what lies behind them.
func assembleObject(frame, table, description []byte) []byte {
	object := append(slices.Clone(frame), encodeSection(tagTable, table)...)
	at := extent{int64(len(object)), int64(sectionOverhead + len(description))}
	object = append(object, encodeSection(tagDescription, description)...)
	return append(object, encodeSection(tagFooter, appendFixed(nil, at))...)
}

func FuzzSegmentSections(f *testing.F) {
	batch, err := record.Build(record.None, []record.Record{{Value: []byte("v")}})
	if err != nil {
		f.Fatal(err)
	}
	var frame []byte
	for head, block := range rawFrame(batch) {
		frame = slices.Concat(frame, head, block)
	}
	size := int64(len(frame))
	table := (&chunkTable{
		head:   tableHead{Range: Range{0, 9}},
		chunks: []chunk{{Range: Range{0, 1}, Frame: extent{0, size}, LogBytes: uint32(len(batch)), CRC: crc32.Checksum(frame, segmentCRC), Raw: true}},
		damage: []Range{{3, 5}},
	}).encode()
	s := Segment{End: 9, TableAt: size, TableBytes: int64(sectionOverhead + len(table))}
	description := encodeDescription(s, record.Epochs{{Epoch: 1}})
	f.Add(frame, table, description)
	f.Add(assembleObject(frame, table, description), []byte{}, []byte{})

	f.Fuzz(func(t *testing.T, frame, table, description []byte) {
		if got, err := decodeTable(table, int64(len(frame))); err == nil {
			if again, err := decodeTable(got.encode(), int64(len(frame))); err != nil || !reflect.DeepEqual(got, again) {
				t.Fatalf("the table %+v comes back as %+v, %v", got, again, err)
			}
		}
		for _, object := range [][]byte{frame, assembleObject(frame, table, description)} {
			file, err := OpenSegmentFile("fuzz", bytes.NewReader(object), int64(len(object)))
			if err != nil {
				continue
			}
			offset := file.Segment.Base
			for b, err := range file.Batches() {
				if err != nil {
					continue
				}
				if b.Verify() != nil || b.BaseOffset() < offset || b.EndOffset() > file.Segment.End {
					t.Fatalf("the batch %x is yielded at offset %d of %+v", b, offset, file.Segment)
				}
				offset = b.EndOffset()
			}
		}
	})
}
