package hot

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
)

const (
	testDir  = "/data/orders-0"
	asideDir = "/data/aside"
	noLimit  = math.MaxInt64
)

var testTopic = [16]byte{0xfb, 0xff, 3: 1, 15: 9}

// fixture is a log on a disk that can crash.
type fixture struct {
	*Log
	t        testing.TB
	disk     *memfs.FS
	settings settings.Topic
}

// testSettings has segments of about ten batches, and no flush timer.
func testSettings() settings.Topic {
	s := settings.Defaults()
	s.SegmentBytes, s.IndexIntervalBytes, s.FlushInterval = 1000, 150, -1
	return s
}

func newShared(fsys vfs.FS, descriptors int) *Shared {
	return &Shared{FS: fsys, Files: vfs.NewPool(fsys, descriptors), Logger: slog.New(slog.DiscardHandler), Used: new(atomic.Int64)}
}

func newFixture(t testing.TB, s settings.Topic) *fixture { return openFixture(t, memfs.New(0), s) }

func openFixture(t testing.TB, disk *memfs.FS, s settings.Topic) *fixture {
	t.Helper()
	f := &fixture{t: t, disk: disk, settings: s}
	check(t, f.open())
	t.Cleanup(func() { f.Close() })
	return f
}

func (f *fixture) open() error {
	l, err := Open(testDir, Options{Shared: newShared(f.disk, 3), TopicID: testTopic, Settings: f.settings, AsideDir: asideDir})
	if err == nil {
		f.Log = l
	}
	return err
}

// restart opens the log on the disk that a crash left.
func (f *fixture) restart(disk *memfs.FS) {
	f.t.Helper()
	f.Close()
	f.disk = disk
	check(f.t, f.open())
}

func (f *fixture) reopen() {
	f.t.Helper()
	check(f.t, f.Close())
	check(f.t, f.open())
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	if got != want {
		t.Helper()
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// batchOf builds a batch with one record for each timestamp.
func batchOf(value string, timestamps ...int64) record.Batch {
	records := make([]record.Record, len(timestamps))
	for i, ts := range timestamps {
		records[i] = record.Record{Timestamp: ts, Value: []byte(value)}
	}
	b, err := record.Build(record.None, records)
	if err != nil {
		panic(err)
	}
	return b
}

func placed(b record.Batch, base int64, epoch int32) record.Batch {
	b.Place(base, epoch)
	return b
}

// sentBy makes b the batch of an idempotent producer.
func sentBy(b record.Batch, id int64, epoch int16, sequence int32) record.Batch {
	binary.BigEndian.PutUint64(b[43:], uint64(id))
	binary.BigEndian.PutUint16(b[51:], uint16(epoch))
	binary.BigEndian.PutUint32(b[53:], uint32(sequence))
	binary.BigEndian.PutUint32(b[crcAt:], crc32.Checksum(b[crcFrom:], castagnoli))
	return b
}

func (f *fixture) put(batches ...record.Batch) Appended {
	f.t.Helper()
	a, err := f.Append(1, batches...)
	check(f.t, err)
	return a
}

// fill appends n batches of one record and 100 bytes each.
func (f *fixture) fill(n int) []record.Batch {
	f.t.Helper()
	batches := make([]record.Batch, n)
	for i := range batches {
		offset := f.Bounds().End
		batches[i] = batchOf(fmt.Sprintf("%032d", offset), 1000+offset)
		f.put(batches[i])
	}
	return batches
}

func (f *fixture) read(offset, limit int64, maxBytes int) ([]byte, int64, error) {
	span, next, err := f.Read(offset, limit, maxBytes)
	if err != nil {
		return nil, next, err
	}
	defer span.Release()
	data, err := span.AppendTo(nil)
	return data, next, err
}

// contents reads the whole log, and lists the damaged ranges that it had to pass.
func (f *fixture) contents() (data []byte, damage []DamageError) {
	f.t.Helper()
	for offset, end := f.Bounds().Start, f.Bounds().End; offset < end; {
		part, next, err := f.read(offset, end, 350)
		if d := asDamage(err); d != nil {
			damage, next = append(damage, *d), d.End
		} else {
			check(f.t, err)
		}
		if next <= offset {
			f.t.Fatalf("a read at %d goes on at %d", offset, next)
		}
		data, offset = append(data, part...), next
	}
	return data, damage
}

func (f *fixture) expect(batches []record.Batch) {
	f.t.Helper()
	data, damage := f.contents()
	if want := join(batches); len(damage) > 0 || !bytes.Equal(data, want) {
		f.t.Fatalf("the log's %d bytes are not the %d expected; damage: %v", len(data), len(want), damage)
	}
}

func join(batches []record.Batch) []byte {
	var data []byte
	for _, b := range batches {
		data = append(data, b...)
	}
	return data
}

func fileOf(base int64, suffix string) string {
	return fmt.Sprintf("%s/%020d%s", testDir, base, suffix)
}

func (f *fixture) file(name string) []byte {
	f.t.Helper()
	data, err := vfs.ReadFile(f.disk, name)
	check(f.t, err)
	return data
}

// overwrite changes a file in place, under whoever has it open.
func (f *fixture) overwrite(name string, data []byte) {
	f.t.Helper()
	file, err := f.disk.Open(name, os.O_RDWR|os.O_CREATE)
	check(f.t, err)
	defer file.Close()
	_, err = file.WriteAt(data, 0)
	check(f.t, err)
	check(f.t, file.Truncate(int64(len(data))))
}

// leaveFree fills the disk up to its last n bytes.
func (f *fixture) leaveFree(n int64) {
	f.t.Helper()
	const ballast = "/data/ballast"
	check(f.t, f.disk.RemoveAll(ballast))
	space, err := f.disk.Space(testDir)
	check(f.t, err)
	f.overwrite(ballast, make([]byte, space.Free-n))
}

func (f *fixture) flip(name string, pos int, mask byte) {
	f.t.Helper()
	data := f.file(name)
	data[pos] ^= mask
	f.overwrite(name, data)
}

// files returns the contents of a directory's files, by path.
func (f *fixture) files(dir string) map[string][]byte {
	files := map[string][]byte{}
	entries, _ := f.disk.List(dir) // the aside directory need not exist
	for _, e := range entries {
		name := filepath.Join(dir, e.Name)
		files[name] = f.file(name)
	}
	return files
}

// diskWith returns a new disk that holds the given files.
func diskWith(t testing.TB, files map[string][]byte) *fixture {
	f := &fixture{t: t, disk: memfs.New(0), settings: testSettings()}
	f.settings.IndexIntervalBytes = 0
	check(t, f.disk.MkdirAll(testDir))
	for name, data := range files {
		f.overwrite(name, data)
	}
	return f
}

// count counts, from now on, one kind of operation on the files whose names end in suffix.
func (f *fixture) count(op memfs.Op, suffix string) *atomic.Int64 {
	n := new(atomic.Int64)
	f.disk.FailWith(func(o memfs.Op, name string) error {
		if o == op && strings.HasSuffix(name, suffix) {
			n.Add(1)
		}
		return nil
	})
	return n
}

// failing makes one kind of operation fail on the files whose names end in suffix.
func (f *fixture) failing(op memfs.Op, suffix string, err error) {
	f.disk.FailWith(func(o memfs.Op, name string) error {
		if o == op && strings.HasSuffix(name, suffix) {
			return err
		}
		return nil
	})
}
