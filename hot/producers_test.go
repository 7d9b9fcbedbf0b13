package hot

import (
	"bytes"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/record"
)

func (f *fixture) send(id int64, epoch int16, sequence int32) (Appended, error) {
	return f.Append(2, sentBy(batchOf("a", 1, 2), id, epoch, sequence))
}

func TestIdempotence(t *testing.T) {
	f := newFixture(t, testSettings())
	for _, c := range []struct {
		why       string
		epoch     int16
		sequence  int32
		base      int64
		duplicate bool
		err       error
	}{
		{why: "an unknown producer starts anywhere", sequence: math.MaxInt32 - 2},
		{why: "a batch spans the wrap", sequence: math.MaxInt32, base: 2},
		{why: "sequences go on after the wrap", sequence: 1, base: 4},
		{why: "a retry across the wrap", sequence: math.MaxInt32, base: 2, duplicate: true},
		{why: "a gap", sequence: 4, err: ErrOutOfOrderSequence},
		{why: "an overlap", sequence: 2, err: ErrOutOfOrderSequence},
		{why: "the fourth batch", sequence: 3, base: 6},
		{why: "the fifth", sequence: 5, base: 8},
		{why: "the oldest retry", sequence: math.MaxInt32 - 2, duplicate: true},
		{why: "the sixth", sequence: 7, base: 10},
		{why: "a retry that is too old", sequence: math.MaxInt32 - 2, err: ErrOutOfOrderSequence},
		{why: "a new epoch starts at 0", epoch: 1, sequence: 9, err: ErrOutOfOrderSequence},
		{why: "a new epoch", epoch: 1, base: 12},
		{why: "the old epoch", sequence: 9, err: ErrProducerEpoch},
	} {
		t.Log(c.why)
		a, err := f.send(7, c.epoch, c.sequence)
		if refused(t, err, c.err); err == nil {
			equal(t, "the receipt", a, Appended{Base: c.base, End: c.base + 2, Epoch: 2, Duplicate: c.duplicate})
		}
	}
	equal(t, "the end", f.Bounds().End, 14)
}

func TestRetriesSurviveEvictionAndRestore(t *testing.T) {
	f := newFixture(t, testSettings())
	for i := range int32(producerWindow) {
		_, err := f.send(7, 0, 2*i)
		check(t, err)
	}
	check(t, f.Roll())
	snapshot, err := f.Producers(10)
	check(t, err)
	check(t, f.Evict(10))
	f.restart(f.disk.Kill())
	restored := newFixture(t, testSettings())
	check(t, restored.Reset(10, f.Epochs(), snapshot))
	restored.restart(restored.disk.Kill())

	for _, f := range []*fixture{f, restored} {
		a, err := f.Append(3, sentBy(batchOf("a", 1, 2), 7, 0, 0))
		check(t, err)
		equal(t, "the retry's receipt", a, Appended{Base: 0, End: 2, Epoch: 2, Duplicate: true})
		again, err := f.Producers(10)
		check(t, err)
		equal(t, "whether the snapshot is the same", bytes.Equal(again, snapshot), true)
	}
	_, err = f.Producers(0)
	refused(t, err, ErrEvicted)
}

func TestProducersExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, testSettings())
		_, err := f.send(7, 0, 0)
		check(t, err)
		time.Sleep(producerExpiry)
		_, err = f.send(7, 0, 50)
		refused(t, err, ErrOutOfOrderSequence)
		time.Sleep(time.Second)
		check(t, f.Roll())
		snapshot, err := f.Producers(2)
		check(t, err)
		equal(t, "the snapshot's size", len(snapshot), 0)
		_, err = f.send(7, 0, 50)
		check(t, err)
	})
}

func TestProducersAreBounded(t *testing.T) {
	var ps producers
	b := batchOf("a", 1)
	for id := range int64(maxProducers + 1) {
		ps.add(sentBy(placed(b, id, 0), id, 0, 0), 0)
	}
	if len(ps) > maxProducers || ps[0] != nil || ps[maxProducers/2] == nil || ps[maxProducers] == nil {
		t.Fatalf("%d producers are left, and not the newest", len(ps))
	}
}

func TestEpochsAreKeptDownToTheLogStart(t *testing.T) {
	f := newFixture(t, testSettings())
	for epoch := range int32(4) {
		_, err := f.Append(epoch, batchOf("a", 1, 2))
		check(t, err)
		check(t, f.Roll())
	}
	check(t, f.Evict(8))
	check(t, f.SetLogStart(4))
	check(t, f.SetLogStart(1))
	check(t, f.SetTenure(5))
	f.reopen()
	equal(t, "the log start", f.Bounds().LogStart, 4)
	equal(t, "the oldest epoch", f.Epochs()[0], record.EpochStart{Epoch: 1, Offset: 2})
}

func FuzzDecodeProducers(f *testing.F) {
	var ps producers
	ps.add(sentBy(batchOf("a", 1), 7, 1, 5), 0)
	f.Add(ps.encode(0))
	f.Fuzz(func(t *testing.T, data []byte) {
		ps, err := decodeProducers(data)
		if err != nil {
			return
		}
		encoded := ps.encode(0)
		again, err := decodeProducers(encoded)
		check(t, err)
		equal(t, "whether a snapshot survives a round trip", bytes.Equal(again.encode(0), encoded), true)
	})
}
