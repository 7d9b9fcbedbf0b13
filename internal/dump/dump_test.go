package dump

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
)

// hostile would clear a terminal, in two ways, and turn its text around.
const hostile = "\x1b[2J\u009b2J\u202e\"\\"

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func batchAt(offset int64) record.Batch {
	b, _ := record.Build(record.None, []record.Record{{Timestamp: offset, Key: []byte{0xff}, Value: []byte(hostile), Headers: []record.Header{{Key: hostile}}}})
	b.Place(offset, 0)
	return b
}

// everything returns the files and objects of a real node that has written each kind.
func everything(t *testing.T) map[string][]byte {
	files := map[string][]byte{}
	synctest.Test(t, func(t *testing.T) {
		ctx, disk, bucket := context.Background(), memfs.New(0), membucket.New()
		e, err := engine.Open(ctx, engine.Options{DataDirs: []string{"/data"}, FS: disk, Bucket: bucket.Connect(nil), CheckInterval: time.Hour})
		succeed(t, err)
		topic, err := e.CreateTopic("t", settings.Overrides{"segment.bytes": "300", "index.interval.bytes": "0", "durability": "bucket", "local.retention.bytes": "900"}, false)
		succeed(t, err)
		for i := int32(0); !strings.Contains(strings.Join(bucket.Keys(), " "), "/pages/") || i%3 != 2; i++ {
			b := batchAt(int64(i))
			makeIdempotent(b, i)
			receipt, err := topic.Partitions[0].Append(ctx, b)
			succeed(t, err)
			succeed(t, topic.Partitions[0].Await(ctx, receipt, true))
		}
		succeed(t, e.Close(ctx))
		for _, key := range bucket.Keys() {
			files[key] = bucket.Bytes(key)
		}
		for _, dir := range []string{"/data", "/data/t-0"} {
			entries, err := disk.List(dir)
			succeed(t, err)
			for _, entry := range entries {
				if name := path.Join(dir, entry.Name); !entry.Dir && entry.Name != "lock" && entry.Name != "ballast" {
					files[name], err = vfs.ReadFile(disk, name)
					succeed(t, err)
				}
			}
		}
	})
	return files
}

func makeIdempotent(b record.Batch, sequence int32) {
	clear(b[43:53])
	binary.BigEndian.PutUint32(b[53:], uint32(sequence))
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
}

// dump returns the text, after checking that it and the JSON are safe to print.
func dump(t *testing.T, name string, data []byte) (plain string, damaged bool) {
	t.Helper()
	for _, asJSON := range []bool{true, false} {
		var out strings.Builder
		var err error
		damaged, err = Dump(t.Context(), &out, File{name, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}, Options{JSON: asJSON, Records: true})
		if err != nil && !errors.Is(err, manifest.ErrFormat) && !errors.Is(err, hot.ErrNewer) {
			t.Fatal(err)
		}
		for line := range strings.Lines(out.String()) {
			if strings.ContainsFunc(strings.TrimSuffix(line, "\n"), func(r rune) bool { return !unicode.IsPrint(r) }) || asJSON && !json.Valid([]byte(line)) {
				t.Fatalf("%s gives the line %q", name, line)
			}
		}
		plain = out.String()
	}
	return plain, damaged
}

func TestEveryKindIsPrintedAndItsDamageShown(t *testing.T) {
	files, all := everything(t), ""
	flipped := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		data := files[name]
		plain, damaged := dump(t, name, data)
		if all += plain; damaged || strings.Contains(plain, "kind=unknown") {
			t.Errorf("a sound file gives:\n%s", plain)
		}
		kind := recognise(name, data).name
		if flipped[kind]++; len(data) == 0 || flipped[kind] > 4 {
			continue
		}
		unchecked := strings.HasSuffix(kind, "index") || kind == "text" // these formats have no checksum
		data = slices.Clone(data)
		position := min(len(data)-1, 95)
		if kind == "manifest-page" {
			position = len(data) - 8 // in gzip's checksum: a flip in the stream can unpack to the same bytes
		}
		data[position] ^= 0x40
		if plain, damaged := dump(t, name, data); !damaged && !unchecked {
			t.Errorf("a flipped bit goes unnoticed:\n%s", plain)
		}
		dump(t, name, data[:len(data)/2])
	}
	for _, want := range []string{
		"kind=segment ", "kind=segment-object", "kind=tail-object", "kind=manifest-page", "kind=offset-index", "kind=time-index", "\nproducer producer=0",
		`"name": "t"`, `"tails"`, `"claims"`, `"log_start"`, "\nwatermark offset=", "\nsynced end=", "\nrun topic_id=", "\nentry offset=", "\nentry timestamp=",
		`record offset=1 timestamp=1970-01-01T00:00:00.001Z key="\xff" value="\x1b[2J\u009b2J\u202e\"\\"`,
	} {
		if !strings.Contains(all, want) {
			t.Errorf("nothing printed %s", want)
		}
	}
}

// What is set aside from a disk has its topic in its name.
func TestAFileIsKnownByItsLastEnding(t *testing.T) {
	for name, want := range map[string]string{
		"a.log.zst-0-ABCDEFGH-00000000000000000007.log": "segment",
		"00000000000000000007-1-0.log.zst.1":            "segment-object",
	} {
		if got := recognise(name, nil).name; got != want {
			t.Errorf("%s is taken for a %s, want a %s", name, got, want)
		}
	}
}

func TestWhatFollowsDamageIsStillRead(t *testing.T) {
	size := len(batchAt(0))
	log := slices.Concat(batchAt(0)[30:], batchAt(1), batchAt(2), batchAt(3), batchAt(4)[:70])
	log[2*size+40] ^= 1
	plain, _ := dump(t, "set-aside/t-0/t-0-ABCD-00000000000000000000.log", log)
	for _, want := range []string{
		fmt.Sprintf("damage position=0 bytes=%d ", size-30), "record offset=1 ", fmt.Sprintf("damage position=%d bytes=%d base=2 end=3 ", 2*size-30, size),
		"record offset=3 ", "bytes=70 base=4 end=5 ",
	} {
		if !strings.Contains(plain, want) {
			t.Errorf("%q is not in:\n%s", want, plain)
		}
	}
	for name, data := range everything(t) {
		if strings.HasSuffix(name, ".zst") || strings.HasPrefix(name, "tail/") {
			if data[len(data)-1] ^= 1; !strings.HasSuffix(name, ".zst") {
				data[len(data)-1], data[0] = data[len(data)-1]^1, 0
			}
			if plain, damaged := dump(t, name, data); !damaged || !strings.Contains(plain, "\nrecord ") {
				t.Fatalf("no record is salvaged:\n%s", plain)
			}
		}
	}
}

func TestANewerSnapshotIsRefusedAndNotCalledDamaged(t *testing.T) {
	data := []byte{0, 2, 0, 0, 0, 0, 0, 0, 0, 0} // version 2, a checksum, and no producers
	binary.BigEndian.PutUint32(data[2:], crc32.Checksum(data[6:], crc32.MakeTable(crc32.Castagnoli)))
	damaged, err := Dump(t.Context(), io.Discard, File{"x.snapshot", io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}, Options{})
	if damaged || !errors.Is(err, hot.ErrNewer) {
		t.Errorf("damaged is %v, and the error %v", damaged, err)
	}
}

func TestJSONKeepsTheBytes(t *testing.T) {
	var out bytes.Buffer
	b := batchAt(5)
	_, err := Dump(t.Context(), &out, File{"x.log", io.NewSectionReader(bytes.NewReader(b), 0, int64(len(b)))}, Options{JSON: true, Records: true})
	succeed(t, err)
	var r struct {
		Key   []byte `json:"key_base64"`
		Value string
	}
	succeed(t, json.Unmarshal(bytes.Split(out.Bytes(), []byte("\n"))[2], &r))
	if string(r.Key) != "\xff" || r.Value != hostile {
		t.Errorf("the record came back as %+v", r)
	}
}

func FuzzDump(f *testing.F) {
	names := []string{"x.log", "x.log.zst", "x.index", "x.timeindex", "x.snapshot", "x.json", "x.checkpoint", "x.watermark", "tail/0-1/0", "pages/x", "x"}
	for i := range names {
		f.Add(uint8(i), []byte(batchAt(0)))
		f.Add(uint8(i), []byte{})
	}
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) { dump(t, names[int(kind)%len(names)], data) })
}
