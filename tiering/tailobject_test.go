package tiering

import (
	"bytes"
	"errors"
	"slices"
	"testing"
)

var sampleEntries = []tailEntry{
	{Partition: Partition{Topic: [16]byte{1}, Number: 2}, LogStart: 3, Base: 4, End: 5, Epoch: 6, Size: 7, CRC: 8},
	{Partition: Partition{Topic: [16]byte{9}}, LogStart: 10},
}

func TestTailTableDetectsEveryFlippedBit(t *testing.T) {
	table := encodeTailTable(sampleEntries)
	if got, err := decodeTailTable(table); !slices.Equal(got, sampleEntries) || len(table) != tailTableSize(2) {
		t.Fatalf("%d bytes decode to %v: %v", len(table), got, err)
	}
	for bit := range 8 * len(table) {
		damaged := bytes.Clone(table)
		damaged[bit/8] ^= 1 << (bit % 8)
		if _, err := decodeTailTable(damaged); !errors.Is(err, ErrTailDamaged) {
			t.Errorf("flipping bit %d gives %v", bit, err)
		}
	}
}

func FuzzTailTable(f *testing.F) {
	f.Add(encodeTailTable(nil))
	f.Add(encodeTailTable(sampleEntries))
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := decodeTailTable(data); err == nil && !bytes.HasPrefix(data, encodeTailTable(entries)) {
			t.Errorf("%x decodes to %v", data, entries)
		}
	})
}

func TestChainLeavesNoHoleAndNoOlderEpoch(t *testing.T) {
	runs := []run{
		{base: 0, end: 10, epoch: 1},
		{base: 5, end: 20, epoch: 1}, // a carried copy
		{base: 20, end: 30, epoch: 2},
		{base: 20, end: 25, epoch: 1},
		{base: 30, end: 40, epoch: 1},
		{base: 50, end: 60, epoch: 2},
	}
	if got := chain(runs, 3, false); !slices.Equal(got, runs[:3]) {
		t.Errorf("the chain is %v", got)
	}
}
