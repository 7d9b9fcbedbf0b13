package retention

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

const (
	day   = 24 * time.Hour
	grace = 5 * time.Minute
)

var errInjected = errors.New("injected fault")

// row is a record in comparable form.
type row struct {
	offset     int64
	key, value string // null stands for nil
}

const null = "<null>"

func text(b []byte) string {
	if b == nil {
		return null
	}
	return string(b)
}

func raw(s string) []byte {
	if s == null {
		return nil
	}
	return []byte(s)
}

// rows parses "k=v" as a value, "k" as a tombstone and "?v" as a record without a key.
func rows(specs ...string) (all []row) {
	for _, spec := range specs {
		key, value, ok := strings.Cut(spec, "=")
		switch {
		case strings.HasPrefix(spec, "?"):
			key, value = null, spec[1:]
		case !ok:
			value = null
		}
		all = append(all, row{key: key, value: value})
	}
	return all
}

// rig is one partition in a bucket, a compactor, and every record ever appended.
type rig struct {
	*testing.T
	settings  settings.Topic
	limits    CompactorOptions
	store     *membucket.Store
	fs        *memfs.FS
	hook      atomic.Pointer[func(membucket.Request) membucket.Fault]
	options   manifest.Options
	partition *manifest.Partition
	compactor *Compactor
	kill      func()

	history   []row
	producers []byte
	epochs    record.Epochs
}

func topic(t testing.TB, o settings.Overrides) settings.Topic {
	t.Helper()
	s, err := settings.Defaults().With(o)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// withRig runs a test on a compacted topic that is always due.
func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			T: t, store: membucket.New(), fs: memfs.New(1 << 30),
			settings: topic(t, settings.Overrides{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}),
			limits:   CompactorOptions{MemoryBytes: 48 << 20, DiskBytes: 1 << 30},
		}
		r.restart()
		test(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) setHook(hook func(membucket.Request) membucket.Fault) { r.hook.Store(&hook) }

// restart continues as a new process, with nothing but the bucket.
func (r *rig) restart() {
	r.Helper()
	client := remote.NewClient(r.store.Connect(func(req membucket.Request) membucket.Fault {
		if hook := r.hook.Load(); hook != nil && *hook != nil {
			return (*hook)(req)
		}
		return membucket.Fault{}
	}), remote.ClientOptions{Logger: slog.New(slog.DiscardHandler)})
	r.options = manifest.Options{Client: client, Pages: manifest.NewPages(client, 1), Epoch: r.options.Epoch + 1, Grace: grace}
	r.Cleanup(r.options.Pages.Close)
	life, kill := context.WithCancel(r.Context())
	var err error
	r.partition, err = manifest.Claim(life, r.options)
	r.kill = kill
	r.must(err)
	r.epochs = r.epochs.Extend(record.Epochs{{Epoch: int32(r.options.Epoch), Offset: r.partition.View().End}})
	r.limits.Client, r.limits.FS, r.limits.Dir = client, r.fs, "/scratch"
	r.compactor = NewCompactor(r.limits)
}

// loseManifest removes the manifest and rebuilds it from the objects.
func (r *rig) loseManifest() {
	r.Helper()
	for _, key := range r.store.Keys() {
		if strings.HasSuffix(key, "manifest.json") {
			r.store.Remove(key)
		}
	}
	result, err := manifest.Rebuild(r.Context(), r.options)
	r.must(err)
	for s, err := range result.View.Segments(r.Context(), result.View.LogStart) {
		if r.must(err); s.Damaged && s.LogBytes == 0 {
			r.Fatalf("the rebuild left a gap from %d to %d", s.Base, s.End)
		}
	}
	r.restart()
}

// append commits one object that holds the batches.
func (r *rig) append(codec record.Codec, batches ...[]row) remote.Segment {
	r.Helper()
	base, now := r.partition.View().End, time.Now().UnixMilli()
	key, done := r.partition.NewKey(base)
	defer done()
	w := remote.NewSegmentWriter(r.Context(), r.options.Client, key, remote.WriterOptions{Base: base, CountTombstones: true, Raw: true})
	end := base
	for _, batch := range batches {
		records := make([]record.Record, len(batch))
		for i, row := range batch {
			row.offset = end + int64(i)
			r.history = append(r.history, row)
			records[i] = record.Record{Timestamp: row.offset, Key: raw(row.key), Value: raw(row.value)}
		}
		b, err := record.Build(codec, records)
		r.must(err)
		b.Place(end, r.epochs.At(end))
		r.must(w.Add(b))
		end = b.EndOffset()
	}
	s, err := w.Finish(remote.Trailer{End: end, FirstAppend: now, LastAppend: now, Producers: r.producers, Epochs: r.epochs.Between(base, end)})
	r.must(err)
	r.must(r.partition.Append([]remote.Segment{s}, r.epochs))
	return s
}

// put commits one object with a batch for each record.
func (r *rig) put(specs ...string) remote.Segment {
	r.Helper()
	return r.append(record.None, slices.Collect(slices.Chunk(rows(specs...), 1))...)
}

// run runs the compactor with nothing left on the local disk.
func (r *rig) run() error {
	return r.compactor.Run(r.Context(), r.partition, r.settings, r.partition.View().End)
}

func (r *rig) runAfter(wait time.Duration) {
	r.Helper()
	time.Sleep(wait)
	r.must(r.run())
}

func (r *rig) segments() (all []remote.Segment) {
	r.Helper()
	for s, err := range r.partition.View().Segments(r.Context(), 0) {
		r.must(err)
		all = append(all, s)
	}
	return all
}

// read returns the log's records and the ends of its batches, passing over damage.
func (r *rig) read() (all []row, ends []int64) {
	r.Helper()
	for _, s := range r.segments() {
		for b, err := range remote.Scan(r.Context(), r.options.Client, s) {
			if _, damaged := errors.AsType[*remote.DamageError](err); damaged {
				continue
			}
			r.must(err)
			ends = append(ends, b.EndOffset())
			for rec, err := range b.Records() {
				r.must(err)
				if rec.Timestamp != rec.Offset || rec.Epoch != r.epochs.At(rec.Offset) {
					r.Fatalf("offset %d has timestamp %d and epoch %d", rec.Offset, rec.Timestamp, rec.Epoch)
				}
				if rec.Offset >= r.partition.View().LogStart {
					all = append(all, row{rec.Offset, text(rec.Key), text(rec.Value)})
				}
			}
		}
	}
	return all, ends
}

func (r *rig) wantOffsets(want ...int64) {
	r.Helper()
	all, _ := r.read()
	var got []int64
	for _, row := range all {
		got = append(got, row.offset)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("the log has offsets %v, want %v", got, want)
	}
}

// check compares the log with the history: it has only records that were
// appended, in order; all that have no key; and the newest record of each key,
// unless that is a tombstone and the key has left no trace at all.
func (r *rig) check() (all []row) {
	r.Helper()
	all, ends := r.read()
	v := r.partition.View()
	if v.Count > 0 && (len(ends) == 0 || ends[len(ends)-1] != int64(len(r.history))) {
		r.Fatalf("batches end at %v, so a reader never reaches %d", ends, len(r.history))
	}
	newest := func(rows []row) map[string]row {
		m := map[string]row{}
		for _, row := range rows {
			if row.key == null {
				m[fmt.Sprint(null, row.offset)] = row
			} else {
				m[row.key] = row
			}
		}
		return m
	}
	for i, row := range all {
		if row != r.history[row.offset] || i > 0 && row.offset <= all[i-1].offset {
			r.Fatalf("read %v where %v was appended", row, r.history[row.offset])
		}
	}
	got := newest(all)
	for key, want := range newest(r.history[v.LogStart:]) {
		if row, present := got[key]; row != want && (present || want.value != null || want.key == null) {
			r.Fatalf("key %q ends in %v, want %v", key, row, want)
		}
	}
	return all
}

// snapshotOf returns producer state with a producer for each last offset.
func snapshotOf(lastOffsets ...int64) []byte {
	const entryBytes, lastOffsetAt = 46, 14
	b := binary.BigEndian.AppendUint32([]byte{0, 1, 0, 0, 0, 0}, uint32(len(lastOffsets)))
	for _, offset := range lastOffsets {
		entry := make([]byte, entryBytes)
		binary.BigEndian.PutUint64(entry[lastOffsetAt:], uint64(offset))
		b = append(b, entry...)
	}
	binary.BigEndian.PutUint32(b[2:], crc32.Checksum(b[6:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

// flip changes a byte in an object's first chunk, or changes it back.
func (r *rig) flip(s remote.Segment) {
	data := slices.Clone(r.store.Bytes(s.Key))
	data[30] ^= 1
	r.store.Set(s.Key, data)
}
