package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// allocated returns how many bytes run allocates.
func allocated(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func lz4Frame(t *testing.T, data []byte, options ...lz4.Option) []byte {
	w := lz4.NewWriter(nil)
	if err := w.Apply(options...); err != nil {
		t.Fatal(err)
	}
	return must(writeThrough(w, nil, data))
}

func TestReadsWhatOtherClientsWrite(t *testing.T) {
	records := sample(2000)
	plain := build(t, None, records)[HeaderSize:]
	wideWindow := must(zstd.NewWriter(nil, zstd.WithWindowSize(8<<20), zstd.WithEncoderConcurrency(1)))
	for name, b := range map[string]Batch{
		"raw snappy":          withPayload(t, Snappy, 2000, snappy.Encode(nil, plain)),
		"lz4, 4 MiB blocks":   withPayload(t, LZ4, 2000, lz4Frame(t, plain)),
		"lz4, every option":   withPayload(t, LZ4, 2000, lz4Frame(t, plain, lz4.BlockSizeOption(lz4.Block64Kb), lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(plain))))),
		"zstd with a size":    withPayload(t, Zstd, 2000, wideWindow.EncodeAll(plain, nil)),
		"zstd without a size": withPayload(t, Zstd, 2000, must(writeThrough(wideWindow, nil, plain))),
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := Admit(b, lenient); err != nil {
				t.Fatal(err)
			}
			wantRecords(t, b, records)
		})
	}
}

func TestWritesWhatJavaReads(t *testing.T) {
	for codec, want := range map[Codec]string{
		Snappy: "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01",
		LZ4:    "\x04\x22\x4d\x18\x60\x40\x82", // Independent blocks of 64 KiB, and the header's checksum.
	} {
		for range 2 { // The second time with a pooled coder.
			if got := build(t, codec, sample(5))[HeaderSize:][:len(want)]; string(got) != want {
				t.Errorf("%v starts with %x, want %x", codec, got, want)
			}
		}
	}
}

func TestRefusesWhatConsumersCannotRead(t *testing.T) {
	plain := build(t, None, sample(500))[HeaderSize:]
	linked := lz4Frame(t, plain)
	linked[4] &^= 0x20
	bad := map[string]Batch{
		"S2 for snappy":     withPayload(t, Snappy, 500, s2.EncodeBest(nil, plain)), //nolint:staticcheck // Deprecated, but producers have it.
		"linked lz4 blocks": withPayload(t, LZ4, 500, linked),
		"two lz4 frames":    withPayload(t, LZ4, 500, slices.Concat(lz4Frame(t, plain[:99]), lz4Frame(t, plain[99:]))),
		"legacy lz4":        withPayload(t, LZ4, 500, lz4Frame(t, plain, lz4.LegacyOption(true))),
	}
	for _, codec := range allCodecs[1:] {
		packed := build(t, codec, sample(500))[HeaderSize:]
		bad["empty "+codec.String()] = withPayload(t, codec, 500, nil)
		bad["cut "+codec.String()] = withPayload(t, codec, 500, packed[:len(packed)-1])
		bad["padded "+codec.String()] = withPayload(t, codec, 500, append(packed, 1))
		bad["mislabelled "+codec.String()] = withPayload(t, codec, 500, plain)
	}
	for name, b := range bad {
		if _, err := Admit(b, lenient); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestBatchesAroundEveryBufferSize(t *testing.T) {
	for _, codec := range allCodecs[1:] {
		for _, size := range []int{minPooledBytes, minPooledBytes + 1, maxPooledBytes, maxPooledBytes + 1} {
			plain := bytes.Repeat([]byte("tier"), size)[:size]
			packed := must(compress(codec, plain))
			got, err := decompressBriefly(codec, packed.data)
			if err != nil || !bytes.Equal(got.data, plain) {
				t.Errorf("%v: got %d of %d bytes, error %v", codec, len(got.data), size, err)
			}
			got.release()
		}
	}
}

func TestDecompressedSizeIsLimitedBeforeMemoryIsSpent(t *testing.T) {
	zeros := make([]byte, maxDecompressedBytes+1)
	bombs := []Batch{withPayload(t, Snappy, 1, binary.AppendUvarint(nil, 1<<30))}
	for _, codec := range allCodecs[1:] {
		bombs = append(bombs, withPayload(t, codec, 1, must(coders[codec].encode(nil, zeros))))
	}
	for _, b := range bombs {
		var err error
		spent := allocated(func() { _, err = Admit(b, lenient) })
		if !errors.Is(err, ErrTooLarge) || spent > maxDecompressedBytes/4 {
			t.Errorf("%v: error %v after allocating %d bytes", b.Codec(), err, spent)
		}
	}
	liar := withPayload(t, Snappy, 1, binary.AppendUvarint(nil, maxDecompressedBytes))
	var err error
	if spent := allocated(func() { _, err = Admit(liar, lenient) }); !errors.Is(err, ErrInvalid) || spent > maxDecompressedBytes/4 {
		t.Errorf("a false size: error %v after allocating %d bytes", err, spent)
	}
	if _, err := compress(Zstd, zeros); !errors.Is(err, ErrTooLarge) {
		t.Errorf("compressing what could not be read back: %v", err)
	}
}

func TestCodersMoveBetweenSynctestBubbles(t *testing.T) {
	roundTrip := func(t *testing.T) {
		for _, codec := range allCodecs {
			for _, n := range []int{1, 3000} {
				wantRecords(t, build(t, codec, sample(n)), sample(n))
			}
		}
	}
	synctest.Test(t, roundTrip)
	synctest.Test(t, roundTrip)
	roundTrip(t)
}
