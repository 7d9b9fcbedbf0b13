package hot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
)

func (f *fixture) expectAside(want ...[]byte) {
	f.t.Helper()
	got := slices.SortedFunc(maps.Values(f.files(asideDir)), bytes.Compare)
	if slices.SortFunc(want, bytes.Compare); !slices.EqualFunc(got, want, bytes.Equal) {
		f.t.Fatalf("the %d files set aside are not the %d expected", len(got), len(want))
	}
}

// expectDamage checks that the log holds batches, one offset each, but for one damaged range.
func (f *fixture) expectDamage(batches []record.Batch, base, end int64) {
	f.t.Helper()
	data, damage := f.contents()
	if len(damage) != 1 || damage[0].Base != base || damage[0].End != end || !bytes.Equal(data, join(slices.Concat(batches[:base], batches[end:]))) {
		f.t.Fatalf("read %d bytes and %v, want damage in [%d, %d) only", len(data), damage, base, end)
	}
}

// kill ends the process and leaves the log to be opened again.
func (f *fixture) kill() {
	f.disk = f.disk.Kill()
	f.Close()
}

func TestRecoveryReadsOnlyWhatFollowsTheCheckpoint(t *testing.T) {
	f := newFixture(t, testSettings())
	f.fill(25)
	check(t, f.Close())
	f.disk.FailWith(func(op memfs.Op, name string) error {
		if op == memfs.OpWrite || op == memfs.OpSync || op == memfs.OpSyncDir || strings.HasSuffix(name, logSuffix) {
			t.Errorf("opening and closing a clean log does %s on %s", op, name)
		}
		return nil
	})
	check(t, f.open())
	f.reopen()
	f.disk.FailWith(nil)
	f.fill(2)
	f.kill()
	reads := f.count(memfs.OpRead, logSuffix)
	check(t, f.open())
	equal(t, "reads of segments", reads.Load(), 1)
	equal(t, "the end", f.Bounds().End, 27)
}

func TestTheMarkTellsTornWritesFromCorruption(t *testing.T) {
	f := newFixture(t, testSettings())
	var batches []record.Batch
	for _, n := range []int{1, 4} { // the first sync saves a checkpoint, the second only the mark
		batches = append(batches, f.fill(n)...)
		check(t, f.Sync(noLimit))
	}
	f.fill(3)
	f.kill()
	name := fileOf(0, logSuffix)
	f.flip(name, 490, 1)
	f.flip(name, 690, 1)
	tail := f.file(name)[500:]
	check(t, f.open())

	batches = append(batches, tail[:100])
	f.expectDamage(batches, 4, 5)
	f.expectAside(tail[100:])
	equal(t, "Damaged", f.Damaged(), false)
	batches = append(batches, f.fill(1)...)
	f.reopen()
	f.expectDamage(batches, 4, 5)
	if _, _, err := f.OffsetForTime(1004, 0, noLimit); asDamage(err) == nil {
		t.Errorf("a lookup of a damaged record's time gave %v", err)
	}
}

func TestSyncedRecordsMissingAtTheEnd(t *testing.T) {
	for _, size := range []int{-1, 0, 200, 250} {
		f := newFixture(t, testSettings())
		batches := f.fill(15)
		check(t, f.Close())
		if name := fileOf(10, logSuffix); size < 0 {
			check(t, f.disk.Remove(name))
		} else {
			f.overwrite(name, f.file(name)[:size])
		}
		check(t, f.open())
		f.reopen()
		kept := 10 + size/100
		f.expect(batches[:kept])
		equal(t, "Damaged", f.Damaged(), true)
		check(t, f.Replicate(join(batches[kept:14])))
		equal(t, "Damaged, short of the former end", f.Damaged(), true)
		check(t, f.Replicate(batches[14]))
		equal(t, "Damaged, at the former end", f.Damaged(), false)
	}
}

func TestPowerLossDuringAnEvictionKeepsTheProducers(t *testing.T) {
	for seed := range uint64(40) {
		f := newFixture(t, testSettings())
		for i := range int32(2) {
			_, err := f.send(7, 0, 2*i)
			check(t, errors.Join(err, f.Roll()))
		}
		check(t, f.Evict(2))
		var left *memfs.FS
		f.disk.FailWith(func(op memfs.Op, _ string) error {
			if op == memfs.OpSyncDir && left == nil {
				left = f.disk.PowerLoss(rand.New(rand.NewPCG(seed, 0)))
			}
			return nil
		})
		refused(t, f.Evict(4), memfs.ErrKilled)
		f.restart(left)
		snapshot, err := f.Producers(f.Bounds().Start)
		check(t, err)
		equal(t, "whether the first segment has its snapshot", snapshot != nil, true)
	}
}

func TestMissingSegmentIsDamage(t *testing.T) {
	f := newFixture(t, testSettings())
	batches := f.fill(25)
	check(t, f.Close())
	check(t, f.disk.Remove(fileOf(10, logSuffix)))
	check(t, f.open())
	f.expectDamage(batches, 10, 20)
}

func TestDamageWhileRunning(t *testing.T) {
	f := newFixture(t, testSettings())
	batches := f.fill(25)
	check(t, f.Sync(25))
	f.flip(fileOf(0, index.OffsetSuffix), 7, 0x10)
	f.flip(fileOf(0, index.TimeSuffix), 7, 0x08)
	f.expect(batches)

	f.flip(fileOf(10, logSuffix), 390, 1)
	var scanned []record.Batch
	for b, err := range f.Scan(0, 25) {
		if d := asDamage(err); d != nil {
			equal(t, "the damage", *d, DamageError{File: fileOf(10, logSuffix), Position: 300, Base: 13, End: 14, resume: 400})
			b = batches[13]
		}
		scanned = append(scanned, slices.Clone(b))
	}
	equal(t, "whether Scan went on", bytes.Equal(join(scanned), join(batches)), true)
	f.expectDamage(batches, 13, 14)

	f.flip(fileOf(20, logSuffix), 90, 1)
	damage, err := f.Verify()
	check(t, err)
	equal(t, "the ranges that Verify finds", len(damage), 2)
	if _, _, err := f.Read(20, noLimit, 100); asDamage(err) == nil {
		t.Errorf("a read of known damage near the end gave %v", err)
	}
	check(t, f.Truncate(15))
	f.expectDamage(batches[:15], 13, 14)
}

func TestABatchInsideAValueIsNotTakenForARecord(t *testing.T) {
	f := newFixture(t, testSettings())
	inner := join([]record.Batch{placed(batchOf("inner", 1), 1, 1), placed(batchOf("inner", 1), 2, 1)})
	batches := []record.Batch{batchOf(string(inner), 1)}
	f.put(batches[0])
	batches = append(batches, f.fill(3)...)
	f.reopen()
	f.flip(fileOf(0, logSuffix), 11, 0x40)
	f.expectDamage(batches, 0, 1)
}

func TestBatchesLargerThanTheScanBuffer(t *testing.T) {
	f := newFixture(t, settings.Defaults())
	value := string(make([]byte, maxUncheckedBytes))
	batches := []record.Batch{batchOf(value, 1), batchOf(value+value, 2), batchOf("a", 3)}
	f.put(batches...)
	f.restart(f.disk.Kill())
	f.expect(batches)
	f.reopen()
	f.flip(fileOf(0, logSuffix), 1000, 1)
	f.expectDamage(batches, 0, 1)
}

func TestAMovedBatchInASegmentWithGaps(t *testing.T) {
	for _, pos := range []int{107, 207} { // the second batch moves up, or the third down
		f := newFixture(t, testSettings())
		var batches []record.Batch
		for _, base := range []int64{0, 4, 10, 40} {
			batches = append(batches, placed(batchOf(string(make([]byte, 32)), 1), base, 1))
		}
		check(t, f.Replicate(join(batches)))
		f.reopen()
		f.flip(fileOf(0, logSuffix), pos, 8)
		data, damage := f.contents()
		if len(damage) != 1 || !bytes.Equal(data, slices.Concat(batches[0], batches[3])) {
			t.Errorf("read %d bytes and %v", len(data), damage)
		}
	}
}

// sample returns the files of a killed log with producers, two epochs, rolled segments and a mark in use.
func sample(t testing.TB) (map[string][]byte, []record.Batch) {
	s := testSettings()
	s.SegmentBytes, s.IndexIntervalBytes = 300, 0
	f := newFixture(t, s)
	check(t, errors.Join(f.SetLogStart(1), f.SetTenure(4)))
	batches := make([]record.Batch, 12)
	for i := range batches {
		batches[i] = sentBy(batchOf("value", int64(100+i*7%12)), 7, 0, int32(i))
		_, err := f.Append(int32(1+i/6), batches[i])
		check(t, errors.Join(err, f.Sync(noLimit)))
	}
	f.kill()
	return f.files(testDir), batches
}

func TestEveryFlippedByte(t *testing.T) {
	files, batches := sample(t)
	for _, suffix := range []string{logSuffix, index.OffsetSuffix, index.TimeSuffix, snapshotSuffix} {
		equal(t, "whether the sample has a "+suffix, len(files[fileOf(4, suffix)]) > 0, true)
	}
	clean := diskWith(t, files)
	check(t, clean.open())
	snapshot, err := clean.Producers(8)
	check(t, errors.Join(err, clean.Close()))

	for name, data := range files {
		for pos := 0; pos < len(data); pos += 1 + len(data)/400 {
			f := diskWith(labelled{t, name, pos}, files)
			f.flip(name, pos, 1<<(pos%8))
			id, err := TopicID(f.disk, testDir)
			check(f.t, errors.Join(err, f.open()))
			equal(f.t, "the topic id", id, testTopic)
			equal(f.t, "the bounds", f.Bounds(), clean.Bounds())
			equal(f.t, "the tenure", f.Tenure(), 4)
			equal(f.t, "whether the epochs are right", slices.Equal(f.Epochs(), clean.Epochs()), true)
			if base, suffix, _ := parseName(strings.TrimPrefix(name, testDir+"/")); suffix == logSuffix {
				lost := base + int64(pos/len(batches[0]))
				f.expectDamage(batches, lost, lost+1)
			} else {
				f.expectIntact(batches, snapshot)
			}
			check(f.t, f.Close())
			f.expectAside()
			for _, rebuilt := range []string{testDir + "/" + metadataName, fileOf(4, index.OffsetSuffix), fileOf(4, index.TimeSuffix)} {
				equal(f.t, "whether "+rebuilt+" is as it was", bytes.Equal(f.file(rebuilt), files[rebuilt]), true)
			}
		}
	}
}

func (f *fixture) expectIntact(batches []record.Batch, snapshot []byte) {
	f.expect(batches)
	for ts := int64(100); ts < 112; ts++ {
		r, _, err := f.OffsetForTime(ts, 4, noLimit)
		check(f.t, err)
		want := 4 + slices.IndexFunc(batches[4:], func(b record.Batch) bool { return b.MaxTimestamp() >= ts })
		equal(f.t, "the offset for a time", r.Offset, int64(want))
	}
	data, err := f.Producers(8)
	check(f.t, err)
	got, err := decodeProducers(data)
	check(f.t, err)
	want, err := decodeProducers(snapshot)
	check(f.t, err)
	equal(f.t, "the producer's batches", got[7].batches, want[7].batches)
}

// labelled says which byte was flipped when a test fails.
type labelled struct {
	testing.TB
	name string
	pos  int
}

func (l labelled) Fatal(args ...any) { l.Helper(); l.Fatalf("%v", args) }

func (l labelled) Fatalf(format string, args ...any) {
	l.Helper()
	l.TB.Fatalf("byte %d of %s: "+format, append([]any{l.pos, l.name}, args...)...)
}

func TestLostCheckpointIsRebuilt(t *testing.T) {
	files, batches := sample(t)
	f := diskWith(t, files)
	f.overwrite(testDir+"/"+checkpointName, []byte("gone"))
	check(t, f.open())
	defer f.Close()
	f.expect(batches)
	f.expectAside([]byte("gone"))
	equal(t, "the tenure", f.Tenure(), 0)
	a, err := f.Append(2, batches[9])
	check(t, err)
	equal(t, "a retry's receipt", a, Appended{Base: 9, End: 10, Epoch: 2, Duplicate: true})
}

func TestNewerFormatIsRefused(t *testing.T) {
	files, _ := sample(t)
	for _, name := range []string{checkpointName, markName} {
		f := diskWith(t, files)
		data := f.file(testDir + "/" + name)
		data = data[:len(data)/2-crc32.Size]
		binary.BigEndian.PutUint16(data[magicSize:], formatVersion+1)
		data = binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
		f.overwrite(testDir+"/"+name, slices.Concat(data, data))
		err := f.open()
		refused(t, err, ErrFormat)
		if !strings.Contains(err.Error(), name+" has format version 2") {
			t.Errorf("the error is %q", err)
		}
	}
}

func TestDirectoryWithoutACheckpoint(t *testing.T) {
	batches := []record.Batch{placed(batchOf("a", 1, 2), 3, 0), placed(batchOf("b", 3), 9, 4), placed(batchOf("c", 4), 1<<32, 4)}
	files := map[string][]byte{
		testDir + "/" + metadataName:    []byte("\ufeffversion: 0\r\ntopic_id: -_8AAQAAAAAAAAAAAAAACQ\r\n"),
		fileOf(0, logSuffix):            join(batches[:2]),
		fileOf(0, index.OffsetSuffix):   make([]byte, 800),
		fileOf(1<<32, logSuffix):        slices.Concat(batches[2], make([]byte, 99)),
		fileOf(1<<32+1, snapshotSuffix): []byte("stray"),
		fileOf(0, logSuffix+".deleted"): []byte("not ours"),
	}
	f := diskWith(t, files)
	id, err := TopicID(f.disk, testDir)
	check(t, errors.Join(err, f.open()))
	equal(t, "the topic id", id, testTopic)
	f.reopen()
	f.expect(batches)
	f.expectAside(make([]byte, 99))
	equal(t, "the second epoch", f.Epochs()[1], record.EpochStart{Epoch: 4, Offset: 9})
	check(t, f.Close())

	_, err = Open(testDir, Options{Shared: newShared(f.disk, 3), TopicID: [16]byte{1}})
	refused(t, err, errOtherTopic)
	_, err = TopicID(f.disk, "/data/absent-0")
	refused(t, err, fs.ErrNotExist)

	f = diskWith(t, files)
	f.flip(fileOf(0, logSuffix), magicAt, 3)
	refused(t, f.open(), record.ErrOldFormat)
	f = diskWith(t, files)
	f.overwrite(fileOf(0, ".log.swap"), nil)
	refused(t, f.open(), ErrFormat)
}

// FuzzRecover writes over part of one file. Whatever that does, the log opens
// with only the original records, reports those that it lost, and can be appended to.
func FuzzRecover(f *testing.F) {
	files, batches := sample(f)
	names := slices.Sorted(maps.Keys(files))
	for i := range names {
		f.Add(uint8(i), uint16(9), []byte("\x00\x00\x01junk"), i%2 == 0)
	}
	f.Fuzz(func(t *testing.T, file uint8, pos uint16, junk []byte, cut bool) {
		name := names[int(file)%len(names)]
		at := int(pos) % (len(files[name]) + 1)
		data := slices.Concat(files[name][:at], junk)
		if !cut && len(data) < len(files[name]) {
			data = append(data, files[name][len(data):]...)
		}
		l := diskWith(t, files)
		l.overwrite(name, data)
		check(t, l.open())
		defer l.Close()
		got, damage := l.contents()
		var want []byte
		for _, b := range batches[:min(l.Bounds().End, int64(len(batches)))] {
			if !slices.ContainsFunc(damage, func(d DamageError) bool { return d.Base <= b.BaseOffset() && b.BaseOffset() < d.End }) {
				want = append(want, b...)
			}
		}
		equal(t, "whether the records are the originals", bytes.Equal(got, want), true)
		equal(t, "Damaged", l.Damaged(), l.Bounds().End < int64(len(batches)))
		_, err := l.Append(2, batchOf("more", 1))
		check(t, err)
	})
}
