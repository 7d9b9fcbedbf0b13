package engine

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// TestLogAgreesWithModel runs seeded workloads under seeded settings. Whatever
// rolls, uploads, evictions, merges and restarts happen, a reader gets what a
// slice of the appended records would give.
func TestLogAgreesWithModel(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inBubble(t, func(t *testing.T, m *machine) { newModel(m, seed).run() })
		})
	}
}

type model struct {
	m       *machine
	random  *rand.Rand
	records []record.Record
	start   int64
}

func newModel(m *machine, seed uint64) *model {
	r := rand.New(rand.NewPCG(seed, 1))
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	m.options.Logger = nil
	m.start().create("t", settings.Overrides{
		"segment.bytes": pick("1KiB", "4KiB", "1MiB"), "segment.ms": pick("20s", "1h"), "index.interval.bytes": pick("1", "300", "4096"),
		"local.retention.bytes": pick("0", "0", "8KiB"), "durability": pick("page-cache", "disk", "bucket"),
		"compression.type": pick("producer", "gzip", "snappy", "lz4", "zstd"), "key.index": pick("true", "false"),
	})
	return &model{m: m, random: r}
}

func (o *model) run() {
	for range 120 {
		switch roll := o.random.IntN(100); {
		case roll < 45:
			o.append()
		case roll < 55:
			time.Sleep(time.Duration(o.random.IntN(40_000)) * time.Millisecond)
		case roll < 58:
			o.m.stop()
			o.m.start()
		case roll < 61:
			o.m.kill()
			o.m.start()
			succeed(o.m.t, o.m.Flush(within(o.m.t, time.Minute)))
		case roll < 63:
			o.m.stop()
			o.m = o.m.twin().start()
		case roll < 66:
			o.start = o.offset()
			_, err := o.m.log("t").Trim(within(o.m.t, time.Minute), o.start)
			succeed(o.m.t, err)
		case roll < 80:
			o.read(nil)
		case roll < 88:
			o.read(o.key())
			o.latest()
		default:
			o.seek()
		}
	}
}

func (o *model) offset() int64 { return o.start + o.random.Int64N(int64(len(o.records))-o.start+1) }

func (o *model) key() []byte { return fmt.Append(nil, "k", o.random.IntN(40)) }

func (o *model) timestamp() int64 { return 1000 + o.random.Int64N(int64(len(o.records))+50) }

func (o *model) append() {
	batch := make([]record.Record, 1+o.random.IntN(6))
	for i := range batch {
		r := record.Record{Timestamp: o.timestamp()}
		if o.random.IntN(8) > 0 {
			r.Key = o.key()
		}
		if o.random.IntN(8) > 0 {
			r.Value = bytes.Repeat([]byte{byte(o.random.Uint32())}, o.random.IntN(200))
		}
		if o.random.IntN(4) == 0 {
			r.Headers = []record.Header{{Key: "h", Value: o.key()}, {Key: "null"}}
		}
		batch[i] = r
	}
	placed, err := o.m.tryAppend("t", batch...)
	succeed(o.m.t, err)
	for i, r := range batch {
		if r.Offset, r.Epoch = placed[i].Offset, placed[i].Epoch; r.Offset != int64(len(o.records)) {
			o.m.t.Fatalf("record %d was given offset %d", len(o.records), r.Offset)
		}
		o.records = append(o.records, r)
	}
}

func sameRecord(a, b record.Record) bool {
	if len(a.Headers)+len(b.Headers) == 0 {
		a.Headers, b.Headers = nil, nil
	}
	return reflect.DeepEqual(a, b)
}

func (o *model) matching(from, to int64, key []byte) []record.Record {
	return slices.DeleteFunc(slices.Clone(o.records[from:to]), func(r record.Record) bool { return key != nil && !bytes.Equal(r.Key, key) })
}

func (o *model) read(key []byte) {
	t, a, b := o.m.t, o.offset(), o.offset()
	from, to := min(a, b), max(a, b)
	want := o.matching(from, to, key)
	for r, err := range o.m.log("t").Records(within(t, time.Minute), tiering.Query{From: from, Epoch: -1, To: to, Key: key}) {
		succeed(t, err)
		if len(want) == 0 || !sameRecord(r, want[0]) {
			t.Fatalf("reading %d to %d gave %+v, want the first of %+v", from, to, r, want)
		}
		want = want[1:]
	}
	if len(want) > 0 {
		t.Fatalf("reading %d to %d ended before %+v", from, to, want[0])
	}
	for _, outside := range []int64{o.start - 1, int64(len(o.records)) + 1} {
		_, err := o.m.log("t").Read(within(t, time.Minute), outside, 100)
		failWith(t, err, tiering.ErrOutOfRange)
	}
}

func (o *model) latest() {
	key := o.key()
	want := o.matching(o.start, int64(len(o.records)), key)
	got, found, err := o.m.log("t").Latest(within(o.m.t, time.Minute), key)
	succeed(o.m.t, err)
	if found != (len(want) > 0) || (found && !sameRecord(got, want[len(want)-1])) {
		o.m.t.Fatalf("the newest of %s is %+v (%t), want the last of %+v", key, got, found, want)
	}
}

func (o *model) seek() {
	t, log, retained := o.m.t, o.m.log("t"), o.records[o.start:]
	expect := func(what string, ts int64, got record.Record, found bool, err error) {
		succeed(t, err)
		i := slices.IndexFunc(retained, func(r record.Record) bool { return r.Timestamp >= ts })
		if found != (i >= 0) || (found && (got.Offset != retained[i].Offset || got.Timestamp != retained[i].Timestamp || got.Epoch != retained[i].Epoch)) {
			t.Fatalf("%s %d is at %+v (%t), want index %d from offset %d", what, ts, got, found, i, o.start)
		}
	}
	ts := o.timestamp()
	got, found, err := log.OffsetForTime(within(t, time.Minute), ts)
	expect("time", ts, got, found, err)

	ts = 0
	for _, r := range retained {
		ts = max(ts, r.Timestamp)
	}
	got, found, err = log.MaxTimestamp(within(t, time.Minute))
	expect("the greatest time", ts, got, found, err)
}
