package remote_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

func TestSegmentRoundTrip(t *testing.T) {
	b := newSegmentBed(t)
	cases := []struct {
		name    string
		options remote.WriterOptions
		batches []record.Batch
		shrinks bool
	}{
		{"text", remote.WriterOptions{KeyFilters: true}, b.text(record.None, 0, 300), true},
		{"text when behind", remote.WriterOptions{Raw: true}, b.text(record.None, 0, 150), false},
		{"compressed batches", remote.WriterOptions{}, b.text(record.Snappy, 0, 100), false},
		{"noise in several parts", remote.WriterOptions{}, b.plain(0, 60, 100_000), false},
		{"batches larger than a chunk", remote.WriterOptions{}, b.plain(0, 2, 3*oneMiB/2), false},
		{"one whole raw block", remote.WriterOptions{}, b.plain(0, 1, 128<<10+8), false},
		{"text and noise", remote.WriterOptions{}, append(b.text(record.None, 0, 200), b.plain(30_000, 15, 100_000)...), true},
		{"no batches", remote.WriterOptions{KeyFilters: true}, nil, false},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			b, want := newSegmentBed(t), logOf(c.batches)
			w := remote.NewSegmentWriter(t.Context(), b.client, "p/object", c.options)
			for _, batch := range c.batches {
				b.must(w.Add(batch))
			}
			s, err := w.Finish(remote.Trailer{End: 50_000})
			b.must(err)
			object := b.store.Bytes(s.Key)
			if s.Size != int64(len(object)) || s.LogBytes != int64(len(want)) || (s.Size < s.LogBytes) != c.shrinks {
				t.Errorf("%d bytes of log became an object of %d with the entry %+v", len(want), len(object), s)
			}
			if got, damage := b.drain(remote.Scan(t.Context(), b.client, s)); !bytes.Equal(got, want) || damage != nil {
				t.Errorf("a scan gives %d bytes of %d, and the damage %v", len(got), len(want), damage)
			}
			if damage, err := remote.Verify(t.Context(), b.client, s); damage != nil || err != nil {
				t.Errorf("Verify finds %v, %v", damage, err)
			}
			file, err := remote.OpenSegmentFile(s.Key, bytes.NewReader(object), s.Size)
			b.must(err)
			if got, damage := b.drain(file.Batches()); !bytes.Equal(got, want) || damage != nil || file.Segment != s {
				t.Errorf("as a file it gives %d bytes, the damage %v and the entry %+v", len(got), damage, file.Segment)
			}
			t.Run("stock zstd", func(t *testing.T) {
				if _, err := exec.LookPath("zstd"); err != nil && os.Getenv("ITEST_REQUIRE") != "1" {
					t.Skip("zstd is not on PATH")
				}
				zstd := exec.CommandContext(t.Context(), "zstd", "-d")
				zstd.Stdin = bytes.NewReader(object)
				if got, err := zstd.Output(); err != nil || !bytes.Equal(got, want) {
					t.Errorf("zstd -d gives %d bytes of %d, %v", len(got), len(want), err)
				}
			})
		})
	}
}

// putScarred writes a small object that has every kind of section, both kinds
// of chunk, a gap, and the offsets [15, 20) and [40, 42) recorded as damaged.
func (b *segmentBed) putScarred() (remote.Segment, []record.Batch) {
	batches := []record.Batch{
		b.batch(record.None, 12,
			record.Record{Timestamp: 70, Key: []byte("a"), Value: bytes.Repeat([]byte("ab"), 300)},
			record.Record{Timestamp: 90, Key: []byte("b")}),
		b.batch(record.Gzip, 20, record.Record{Timestamp: 95, Key: []byte("c"), Value: []byte("v")}),
	}
	batches[1].Place(20, 4)
	w := remote.NewSegmentWriter(b.Context(), b.client, "p/scarred", remote.WriterOptions{Base: 10, KeyFilters: true, IndexInterval: 1})
	b.must(w.Add(batches[0]))
	w.AddDamage(15, 20)
	b.must(w.Add(batches[1]))
	w.AddDamage(40, 42)
	s, err := w.Finish(remote.Trailer{End: 45, FirstAppend: 1000, LastAppend: 2000, Producers: []byte("producer state")})
	b.must(err)
	return s, batches
}

func TestSegmentDescribesItself(t *testing.T) {
	b := newSegmentBed(t)
	s, batches := b.putScarred()
	want := remote.Segment{
		Key: "p/scarred", Base: 10, End: 45, LogBytes: int64(len(logOf(batches))), Records: 3, Tombstones: 1,
		MaxTimestamp: 95, FirstAppend: 1000, LastAppend: 2000, Damaged: true,
		Size: s.Size, TableAt: s.TableAt, TableBytes: s.TableBytes, ProducerBytes: s.ProducerBytes,
	}
	got, epochs, err := remote.Describe(t.Context(), b.client, remote.Object{Key: s.Key, Size: s.Size})
	if err != nil || got != want || s != want {
		t.Errorf("written as %+v, described as %+v, %v; want %+v", s, got, err, want)
	}
	if want := (record.Epochs{{Epoch: 1, Offset: 12}, {Epoch: 4, Offset: 20}}); !slices.Equal(epochs, want) {
		t.Errorf("the epochs are %v, want %v", epochs, want)
	}
	if state, err := remote.Producers(t.Context(), b.client, s); err != nil || string(state) != "producer state" {
		t.Errorf("the producer state is %q, %v", state, err)
	}
	log, damage := b.drain(remote.Scan(t.Context(), b.client, s))
	if !bytes.Equal(log, logOf(batches)) || len(damage) != 2 {
		t.Fatalf("a scan gives %d bytes and the damage %v", len(log), damage)
	}
	b.wantDamage(damage[0], s, 15, 20, true)
	b.wantDamage(damage[1], s, 40, 42, true)

	entry, err := json.Marshal(s)
	b.must(err)
	stored := remote.Segment{Key: s.Key}
	if b.must(json.Unmarshal(entry, &stored)); stored != s {
		t.Errorf("JSON turns %+v into %+v", s, stored)
	}
}

func TestSegmentKeepsTheEpochsItIsGiven(t *testing.T) {
	b, want := newSegmentBed(t), record.Epochs{{Epoch: 2, Offset: 0}, {Epoch: 3, Offset: 7}}
	s, err := remote.NewSegmentWriter(t.Context(), b.client, "p/empty", remote.WriterOptions{Base: 5}).Finish(remote.Trailer{End: 9, Epochs: want})
	b.must(err)
	if state, err := remote.Producers(t.Context(), b.client, s); state != nil || err != nil || b.gets() != 0 {
		t.Errorf("no producer state reads as %q, %v, in %d GETs", state, err, b.gets())
	}
	if _, got, err := remote.Describe(t.Context(), b.client, remote.Object{Key: s.Key, Size: s.Size}); err != nil || !slices.Equal(got, want) {
		t.Errorf("the epochs are %v, %v", got, err)
	}
}

func TestSegmentWriterStoresNothingAfterAFailure(t *testing.T) {
	b := newSegmentBed(t)
	batches := b.plain(10, 7, oneMiB)
	for name, spoil := range map[string]func(*remote.SegmentWriter){
		"a repeated batch":   func(w *remote.SegmentWriter) { _ = w.Add(batches[6]) },
		"overlapping damage": func(w *remote.SegmentWriter) { w.AddDamage(16, 18) },
		"too low an end":     func(w *remote.SegmentWriter) { w.AddDamage(17, 101) },
		"an abort":           (*remote.SegmentWriter).Abort,
	} {
		w := remote.NewSegmentWriter(t.Context(), b.client, "p/object", remote.WriterOptions{Base: 10})
		for _, batch := range batches {
			b.must(w.Add(batch))
		}
		spoil(w)
		if _, err := w.Finish(remote.Trailer{End: 100}); err == nil || len(b.store.Keys())+b.store.Uploads() > 0 {
			t.Errorf("after %s: %v, the keys %v and %d uploads", name, err, b.store.Keys(), b.store.Uploads())
		}
	}
}

func TestEveryFlippedByteOfASegmentIsNoticed(t *testing.T) {
	b := newSegmentBed(t)
	s, batches := b.putScarred()
	for pos := range s.Size {
		b.flip(s.Key, pos)
		found, err := remote.Verify(t.Context(), b.client, s)
		found = slices.DeleteFunc(found, func(d *remote.DamageError) bool { return d.Recorded })
		if err != nil || len(found) != 1 || found[0].Position > pos {
			t.Fatalf("byte %d: Verify finds %v, %v", pos, found, err)
		}

		// Readers get each batch intact, or an error that covers it.
		log, damage := b.drain(remote.Scan(t.Context(), b.client, s))
		c := b.cache(oneMiB, 0)
		var want []byte
		for _, batch := range batches {
			offset := batch.BaseOffset()
			data, _, err := readCopy(t.Context(), c, s, offset, oneMiB, nil)
			if i := slices.IndexFunc(damage, func(d *remote.DamageError) bool { return d.Base <= offset && offset < d.End }); i >= 0 {
				b.wantDamage(err, s, damage[i].Base, damage[i].End, false)
				continue
			}
			ranges, keyErr := c.KeyRanges(t.Context(), s, map[int64][]byte{12: []byte("a"), 20: []byte("c")}[offset])
			if !bytes.Equal(data, batch) || !slices.Contains(ranges, remote.Range{Base: offset, End: batch.EndOffset()}) {
				t.Fatalf("byte %d: offset %d reads as %x, %v, and its key is in %v, %v", pos, offset, data, err, ranges, keyErr)
			}
			want = append(want, batch...)
		}
		if !bytes.Equal(log, want) {
			t.Fatalf("byte %d: a scan gives %x, want %x", pos, log, want)
		}
		b.must(c.Close())
		b.flip(s.Key, pos)
	}
}

func TestVerifyComparesTheObjectWithItsEntry(t *testing.T) {
	b := newSegmentBed(t)
	s := b.put("p", remote.WriterOptions{}, b.text(record.None, 0, 3))
	object := b.store.Bytes(s.Key)
	other := s
	other.LastAppend++
	badCRC := b.text(record.None, 0, 3)
	badCRC[1][200]++
	withBadCRC := b.put("q", remote.WriterOptions{}, badCRC)
	for name, c := range map[string]struct {
		entry  remote.Segment
		object []byte
	}{
		"another entry":  {other, object},
		"a cut object":   {s, object[:len(object)/2]},
		"trailing bytes": {s, append(slices.Clone(object), 0)},
		"a bad batch":    {withBadCRC, b.store.Bytes(withBadCRC.Key)},
	} {
		b.store.Set(c.entry.Key, c.object)
		if found, err := remote.Verify(t.Context(), b.client, c.entry); len(found) == 0 || err != nil {
			t.Errorf("with %s Verify finds %v, %v", name, found, err)
		}
	}
	b.store.Remove(s.Key)
	if found, err := remote.Verify(t.Context(), b.client, s); found != nil || !errors.Is(err, remote.ErrNotFound) {
		t.Errorf("without the object Verify finds %v, %v", found, err)
	}
}

// resealSection updates the checksum of the section that b is.
func resealSection(b []byte) []byte {
	body := b[:len(b)-4]
	return binary.LittleEndian.AppendUint32(body, crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
}

func TestSegmentsFromANewerWriter(t *testing.T) {
	b := newSegmentBed(t)
	batches := b.text(record.None, 0, 3)
	s := b.put("p", remote.WriterOptions{}, batches)

	const footerBytes = 36
	unknown := resealSection([]byte("\x57\x2a\x4d\x18\x0f\x00\x00\x00TXNS\x09\x00\x00\x00abc...."))
	object := slices.Insert(b.store.Bytes(s.Key), int(s.Size-footerBytes), unknown...)
	b.store.Set(s.Key, object)
	s, _, err := remote.Describe(t.Context(), b.client, remote.Object{Key: s.Key, Size: int64(len(object))})
	b.must(err)
	found, err := remote.Verify(t.Context(), b.client, s)
	if log, _ := b.drain(remote.Scan(t.Context(), b.client, s)); !bytes.Equal(log, logOf(batches)) || found != nil || err != nil {
		t.Errorf("with an unknown section a scan gives %d bytes, and Verify finds %v, %v", len(log), found, err)
	}

	table := object[s.TableAt:][:s.TableBytes]
	table[12]++
	resealSection(table)
	b.store.Set(s.Key, object)
	_, _, err = b.cache(0, 0).Read(t.Context(), s, 0, 1, nil)
	if _, damage := errors.AsType[*remote.DamageError](err); err == nil || damage || !strings.Contains(err.Error(), "newer") {
		t.Errorf("an unknown version of the chunk table gives %v", err)
	}
}

func TestBadBytesAreFetchedOnceMore(t *testing.T) {
	readers := map[string]func(*segmentBed, remote.Segment) error{
		"the cache": func(b *segmentBed, s remote.Segment) error {
			_, _, err := readCopy(b.Context(), b.cache(4*oneMiB, 0), s, 1, oneMiB, nil)
			return err
		},
		"a scan": func(b *segmentBed, s remote.Segment) error {
			log, damage := b.drain(remote.Scan(b.Context(), b.client, s))
			if want := s.LogBytes / 3 * int64(3-len(damage)); int64(len(log)) != want {
				b.Errorf("the scan gives %d bytes, want %d", len(log), want)
			}
			if damage != nil {
				return damage[0]
			}
			return nil
		},
	}
	for name, read := range readers {
		t.Run(name, func(t *testing.T) {
			b := newSegmentBed(t)
			s := b.put("p", remote.WriterOptions{}, b.plain(0, 3, oneMiB))
			b.flip(s.Key, 3*oneMiB/2)
			b.wantDamage(read(b, s), s, 1, 2, false)
			b.wantGets(3, "the table, and the bad chunk twice")

			b.hookGets(func(membucket.Request) membucket.Fault {
				if b.gets() == 6 {
					b.flip(s.Key, 3*oneMiB/2)
				}
				return membucket.Fault{}
			})
			b.must(read(b, s))
			b.wantGets(6, "a chunk that is bad only once")
		})
	}
}

func BenchmarkSegmentWriter(bench *testing.B) {
	b := newSegmentBed(bench)
	for _, c := range []struct {
		name    string
		options remote.WriterOptions
		batches []record.Batch
	}{
		{"noise", remote.WriterOptions{}, b.plain(0, 256, 16<<10)},
		{"noise, raw", remote.WriterOptions{Raw: true}, b.plain(0, 256, 16<<10)},
		{"text", remote.WriterOptions{}, b.text(record.None, 0, 500)},
		{"text with key filters", remote.WriterOptions{KeyFilters: true}, b.text(record.None, 0, 500)},
	} {
		bench.Run(c.name, func(bench *testing.B) {
			for b := newSegmentBed(bench); bench.Loop(); {
				bench.SetBytes(b.put("p", c.options, c.batches).LogBytes)
			}
		})
	}
}
