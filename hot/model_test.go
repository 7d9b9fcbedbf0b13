package hot

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
)

var seeds = flag.Int("seeds", 30, "how many seeds TestModel runs")

// model is what a log should hold.
type model struct {
	history          []record.Batch // all that producer state rests on, evicted batches too
	start, end       int64
	durable          int64 // what must survive power loss
	logStart, tenure int64
}

// cut returns the model without the batches that end above end.
func (m model) cut(end int64) model {
	n := len(m.history)
	for n > 0 && m.history[n-1].EndOffset() > end {
		n--
	}
	m.history, m.end, m.durable = slices.Clip(m.history[:n]), end, min(m.durable, end)
	return m
}

// from returns the batches that end above offset.
func (m model) from(offset int64) []record.Batch {
	i := slices.IndexFunc(m.history, func(b record.Batch) bool { return b.EndOffset() > offset })
	if i < 0 {
		return nil
	}
	return m.history[i:]
}

func (m model) sentBy(id int64) (batches []record.Batch) {
	for _, b := range m.history {
		if b.ProducerID() == id {
			batches = append(batches, b)
		}
	}
	return batches
}

// world runs random operations on a log and on its model.
type world struct {
	*fixture
	model
	random *rand.Rand
	epoch  int32
	serial int
}

const modelProducers = 3

func newWorld(t *testing.T, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 1))
	s := testSettings()
	s.SegmentBytes = []int64{300, 1500, 40_000}[random.IntN(3)]
	s.IndexIntervalBytes = []int64{0, 200, 4096}[random.IntN(3)]
	s.FlushInterval = []time.Duration{-1, time.Second}[random.IntN(2)]
	return &world{fixture: newFixture(t, s), random: random}
}

func (w *world) newBatch() record.Batch {
	w.serial++
	timestamps := make([]int64, 1+w.random.IntN(3))
	for i := range timestamps {
		timestamps[i] = int64(w.serial + w.random.IntN(40))
	}
	return batchOf(fmt.Sprint(w.serial, strings.Repeat("x", w.random.IntN(60))), timestamps...)
}

func (w *world) producerBatch() record.Batch {
	id, sequence := w.random.Int64N(modelProducers), int32(0)
	if sent := w.sentBy(id); len(sent) > 0 {
		last := sent[len(sent)-1]
		sequence = last.BaseSequence() + int32(last.Count())
	}
	return sentBy(w.newBatch(), id, 0, sequence)
}

// The kinds of operation, each with the share of 100 up to the next.
const (
	opAppend     = 0
	opIdempotent = 25
	opReplicate  = 55
	opSync       = 65
	opRoll       = 77
	opEvict      = 81
	opTruncate   = 86
	opReset      = 90
	opLogStart   = 91
	opTenure     = 94
	opWait       = 96
)

// plan returns an operation of the kind that n falls in, and the model that its success leads to.
func (w *world) plan(n int) (func() error, model) {
	next, r := w.model, w.random
	next.history = slices.Clip(next.history)
	add := func(b record.Batch, gap int64) record.Batch {
		next.history = append(next.history, placed(b, next.end+gap, w.epoch))
		next.end = b.EndOffset()
		return b
	}
	if r.IntN(15) == 0 {
		w.epoch++
	}
	switch {
	case n < opReplicate:
		batches := []record.Batch{w.producerBatch()}
		if n < opIdempotent {
			batches = []record.Batch{w.newBatch(), w.newBatch()}[:1+n%2]
		}
		for _, b := range batches {
			add(slices.Clone(b), 0)
		}
		return func() error {
			a, err := w.Append(w.epoch, batches...)
			if err == nil {
				equal(w.t, "the receipt", a, Appended{Base: w.end, End: next.end, Epoch: w.epoch})
			}
			return err
		}, next
	case n < opSync:
		gap := func() int64 { return []int64{0, 0, 0, 0, 0, 3, 1<<31 - 4, 1 << 33}[r.IntN(8)] }
		data := join([]record.Batch{add(w.producerBatch(), gap()), add(w.newBatch(), gap()), add(w.newBatch(), 0)})
		return func() error { return w.Replicate(data) }, next
	case n < opRoll:
		next.durable = next.end
		return func() error { return w.Sync(next.end) }, next
	case n < opEvict:
		return w.Roll, next
	case n < opTruncate:
		offset := w.someOffset()
		for _, s := range w.Segments() {
			if s.Base <= offset {
				next.start = s.Base
			}
		}
		return func() error { return w.Evict(offset) }, next
	case n < opReset:
		offset := w.someOffset()
		next = next.cut(offset)
		if rest := w.from(offset); len(rest) > 0 {
			next = next.cut(min(offset, rest[0].BaseOffset()))
		}
		return func() error { return w.Truncate(offset) }, next
	case n < opLogStart:
		offset := r.Int64N(2*next.end + 10)
		next.history, next.start, next.end, next.durable = nil, offset, offset, offset
		return func() error { return w.Reset(offset, nil, nil) }, next
	case n < opTenure:
		next.logStart = max(next.logStart, w.someOffset())
		return func() error { return w.SetLogStart(next.logStart) }, next
	case n < opWait:
		next.tenure++
		return func() error { return w.SetTenure(next.tenure) }, next
	}
	return func() error { time.Sleep(time.Second); return nil }, next
}

// someOffset returns an offset in the log, near a batch however wide the gaps are.
func (w *world) someOffset() int64 {
	local := w.from(w.start)
	if len(local) == 0 {
		return w.end
	}
	return min(max(local[w.random.IntN(len(local))].BaseOffset()+w.random.Int64N(4)-1, w.start), w.end)
}

// settle accepts the log if it is one of the outcomes, less what was not durable, and goes on from there.
func (w *world) settle(lossy bool, outcomes ...model) {
	w.t.Helper()
	b := w.Bounds()
	data, damage := w.contents()
	before, after := outcomes[0], outcomes[len(outcomes)-1]
	for _, m := range outcomes {
		floor := min(m.end, max(before.end, m.start))
		if lossy {
			floor = min(m.durable, max(before.durable, m.start))
		}
		if b.End < floor || b.End > m.end || b.Start < min(before.start, m.start) || b.Start > m.start || len(damage) > 0 ||
			!bytes.Equal(data, join(m.cut(b.End).from(b.Start))) {
			continue
		}
		if !slices.Contains([]int64{before.logStart, after.logStart}, b.LogStart) || !slices.Contains([]int64{before.tenure, after.tenure}, w.Tenure()) {
			break
		}
		w.model = m.cut(b.End)
		w.start, w.durable, w.logStart, w.tenure = b.Start, b.Synced, b.LogStart, w.Tenure()
		return
	}
	w.t.Fatalf("bounds %+v with damage %v fit neither [%d, %d) durable to %d, nor [%d, %d)", b, damage, before.start, before.end, before.durable, after.start, after.end)
}

// compare checks every way of reading against the model.
func (w *world) compare() {
	w.t.Helper()
	local, b := w.from(w.start), w.Bounds()
	equal(w.t, "the bounds", b, Bounds{LogStart: w.logStart, Start: w.start, Synced: max(b.Synced, w.durable), End: w.end, Bytes: int64(len(join(local)))})
	equal(w.t, "Damaged", w.Damaged(), false)
	var scanned []byte
	for b, err := range w.Scan(w.start, noLimit) {
		check(w.t, err)
		equal(w.t, "a batch's epoch", w.Epochs().At(b.BaseOffset()), b.LeaderEpoch())
		scanned = append(scanned, b...)
	}
	if !bytes.Equal(scanned, join(local)) {
		w.t.Fatal("Scan differs from the model")
	}
	for range 4 {
		w.compareRead(w.someOffset(), w.someOffset()+1, w.random.IntN(700))
		w.compareTime(int64(w.random.IntN(w.serial+45)), w.someOffset(), w.someOffset()+int64(w.random.IntN(50)))
	}
	w.mu.Lock()
	snapshot := w.producers.encode(time.Now().UnixMilli())
	w.mu.Unlock()
	w.compareProducers(snapshot, w.model)
	for _, s := range w.Segments() {
		snapshot, err := w.Producers(s.Base)
		check(w.t, err)
		w.compareProducers(snapshot, w.cut(s.Base))
	}
}

func (w *world) compareRead(offset, limit int64, maxBytes int) {
	var want []byte
	rest := w.from(offset)
	for _, b := range rest {
		list := w.list()
		if offset >= limit || b.BaseOffset() >= limit || holding(list, b.BaseOffset()) != holding(list, rest[0].BaseOffset()) ||
			len(want) > 0 && len(want)+len(b) > maxBytes {
			break
		}
		want = append(want, b...)
	}
	got, next, err := w.read(offset, limit, maxBytes)
	check(w.t, err)
	if !bytes.Equal(got, want) || len(join(w.from(next)))+len(got) != len(join(rest)) {
		w.t.Fatalf("Read(%d, %d, %d) gave %d bytes and next %d, want %d bytes", offset, limit, maxBytes, len(got), next, len(want))
	}
}

func (w *world) compareTime(ts, from, limit int64) {
	want := [2]int64{-1, -1}
	for _, b := range w.from(from) {
		for r := range b.Records() {
			if want[0] < 0 && r.Timestamp >= ts && r.Offset >= from && r.Offset < limit {
				want = [2]int64{r.Offset, r.Timestamp}
			}
		}
	}
	r, ok, err := w.OffsetForTime(ts, from, limit)
	check(w.t, err)
	if !ok {
		r.Offset, r.Timestamp = -1, -1
	}
	equal(w.t, fmt.Sprintf("OffsetForTime(%d, %d, %d)", ts, from, limit), [2]int64{r.Offset, r.Timestamp}, want)
}

func (w *world) compareProducers(snapshot []byte, m model) {
	ps, err := decodeProducers(snapshot)
	check(w.t, err)
	for id := range int64(modelProducers) {
		var got, want []int64
		for _, b := range m.sentBy(id) {
			want = append(want, b.EndOffset()-1)
		}
		if p := ps[id]; p != nil {
			for _, b := range p.batches[:p.count] {
				got = append(got, b.lastOffset)
			}
		}
		if want = want[max(0, len(want)-producerWindow):]; !slices.Equal(got, want) {
			w.t.Fatalf("at offset %d producer %d has the batches %v, want %v", m.end, id, got, want)
		}
	}
}

// step runs one operation. If that fails, it returns the models from before and after it.
func (w *world) step(kind int) ([]model, error) {
	op, next := w.plan(kind)
	err := op()
	synctest.Wait()
	if err != nil {
		return []model{w.model, next}, err
	}
	w.model = next
	return []model{next}, nil
}

// crashAt has the process die at the disk's nth operation from now. It returns
// a function that ends the process if that is still alive, and returns the disk.
func (w *world) crashAt(n int64, power bool) func() *memfs.FS {
	disk, random := w.disk, rand.New(rand.NewPCG(w.random.Uint64(), 2))
	var left atomic.Pointer[memfs.FS]
	crash := func() *memfs.FS {
		if left.Load() == nil && power {
			left.Store(disk.PowerLoss(random))
		} else if left.Load() == nil {
			left.Store(disk.Kill())
		}
		return left.Load()
	}
	var ops atomic.Int64
	disk.FailWith(func(memfs.Op, string) error {
		if ops.Add(1) == n {
			crash()
		}
		return nil
	})
	return crash
}

func TestModel(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, seed)
				for range 12 {
					for range w.random.IntN(30) {
						_, err := w.step(w.random.IntN(100))
						check(t, err)
					}
					w.compare()
					w.interrupt()
					w.compare()
				}
			})
		})
	}
}

// interrupt restarts the log: cleanly, or with a crash during an operation and perhaps another during recovery.
func (w *world) interrupt() {
	if w.random.IntN(5) == 0 {
		w.reopen()
		w.durable = w.end
		return
	}
	lossy := w.random.IntN(3) > 0
	crash := w.crashAt(1+w.random.Int64N(40), lossy)
	var outcomes []model
	var err error
	for i := 0; i < 8 && err == nil; i++ {
		outcomes, err = w.step(w.random.IntN(100))
	}
	w.disk = crash()
	w.Close()
	if w.random.IntN(2) == 0 {
		power := w.random.IntN(2) == 0
		crash, lossy = w.crashAt(1+w.random.Int64N(40), power), lossy || power
		_ = w.open() // it may or may not get that far
		w.disk = crash()
	}
	w.restart(w.disk)
	w.settle(lossy, outcomes...)
}

func TestEachOperationFailsInTurn(t *testing.T) {
	for seed, cause := range []error{syscall.EIO, syscall.ENOSPC} {
		for n, reached := int64(1), true; reached && !t.Failed(); n++ {
			t.Run(fmt.Sprint(cause, "/", n), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { reached = failOnce(newWorld(t, uint64(seed)), n, cause) })
			})
		}
	}
}

var everyOperation = []int{
	opIdempotent, opAppend + 1, opSync, opRoll, opIdempotent, opReplicate, opWait, opLogStart, opRoll, opIdempotent, opSync, opAppend,
	opIdempotent, opEvict, opTenure, opRoll, opIdempotent, opTruncate, opIdempotent, opReset, opIdempotent, opSync,
}

// restartAt is the operation after which the process is killed, with writes on both sides of the mark.
const restartAt = 11

// failOnce fails the disk's nth operation in a run that includes a recovery, and reports whether there were that many.
func failOnce(w *world, n int64, cause error) bool {
	var ops atomic.Int64
	var paused atomic.Bool
	hook := func(memfs.Op, string) error {
		if !paused.Load() && ops.Add(1) == n {
			return cause
		}
		return nil
	}
	w.disk.FailWith(hook)
	for i, kind := range everyOperation {
		outcomes, err := w.step(kind)
		if err != nil && !errors.Is(err, cause) {
			w.t.Fatalf("the error %q hides its cause", err)
		}
		if i == restartAt || w.writable() != nil {
			w.disk = w.disk.Kill()
			w.Close()
			w.disk.FailWith(hook)
			if w.open() != nil {
				check(w.t, w.open())
			}
		} else if err == nil {
			continue
		}
		paused.Store(true)
		w.settle(false, outcomes...)
		paused.Store(false)
	}
	paused.Store(true)
	w.compare()
	w.restart(w.disk.PowerLoss(w.random))
	w.settle(true, w.model)
	w.compare()
	return ops.Load() >= n
}
