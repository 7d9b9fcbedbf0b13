package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

var inBucket = settings.Overrides{"durability": "bucket"}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func TestStandbyWaitsForTheLease(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.start().create("t")
		a.fill("t", 3)
		b := a.twin()
		failWith(t, b.tryStart(5*time.Minute), context.DeadlineExceeded)
		succeed(t, a.Err())

		a.kill()
		if waited := timed(func() { b.start() }); waited < 15*time.Second || waited > 17*time.Second {
			t.Errorf("the standby took over after %v, want the lease of 15s", waited)
		}
		b.holds("t", 0, 3)

		b.stop()
		if waited := timed(func() { a.start() }); waited > 0 {
			t.Errorf("a released lease was taken after %v", waited)
		}
	})
}

func TestFailedReadRestartsTheWatch(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.start().kill()
		b, began := a.twin(), time.Now()
		b.fail(func(membucket.Request) membucket.Fault {
			if since := time.Since(began); since > 10*time.Second && since < 30*time.Second {
				return membucket.Fault{Err: errBucketDown}
			}
			return membucket.Fault{}
		})
		if waited := timed(func() { b.start() }); waited < 45*time.Second {
			t.Errorf("took over after %v, less than a lease after the reads recovered", waited)
		}
	})
}

func TestSupersededWriterChangesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.start().create("t", tiny, inBucket)
		a.fill("t", 22)
		resume := time.Now().Add(time.Hour)
		a.fail(func(membucket.Request) membucket.Fault { return membucket.Fault{Delay: time.Until(resume)} })

		b := a.twin().start()
		b.fill("t", 20)
		time.Sleep(time.Until(resume) - time.Second)
		b.stop()
		before := map[string]string{}
		for _, key := range a.bucket.Keys() {
			before[key] = string(a.bucket.Bytes(key))
		}

		_, err := a.tryAppend("t", record.Record{Value: []byte("stale")})
		failWith(t, err, manifest.ErrSuperseded)
		time.Sleep(time.Hour)
		for key, data := range before {
			if string(a.bucket.Bytes(key)) != data {
				t.Errorf("the old writer changed %s", key)
			}
		}
		a.twin().start().holds("t", 0, 42)
	})
}

func TestOldDiskSetsAsideWhatDiverged(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.start().create("t", tiny)
		a.fill("t", 10)
		succeed(t, a.Flush(within(t, time.Minute)))
		a.outage()
		lost, err := a.tryAppend("t", record.Record{Value: []byte("never shipped")})
		succeed(t, err)
		a.create("unborn")
		a.fill("unborn", 1)
		a.kill()
		a.mend()

		b := a.twin().start()
		b.fill("t", 2)
		b.stop()

		a.start().holds("t", 0, 12)
		for _, err := range a.log("t").Records(within(t, time.Minute), tiering.Query{From: 11, Epoch: lost[0].Epoch, To: -1}) {
			failWith(t, err, tiering.ErrTruncated)
		}
		if epoch, end, err := a.log("t").EndOfEpoch(within(t, time.Minute), lost[0].Epoch); epoch != lost[0].Epoch || end != 10 {
			t.Errorf("epoch %d ends at %d (%v), want 10", epoch, end, err)
		}
		for _, dir := range []string{"t-0", "unborn-0"} {
			if len(a.files("/data/set-aside/"+dir)) == 0 {
				t.Errorf("nothing of %s was set aside", dir)
			}
		}
	})
}

func TestNodeThatStartedAloneStopsOnFindingASuccessor(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.start().create("t")
		a.stop()
		b := a.twin().start()
		a.outage()
		a.start().fill("t", 1)
		a.mend()
		<-a.Done()
		failWith(t, a.Err(), manifest.ErrSuperseded)
		succeed(t, b.Err())

		a.kill()
		a.outage()
		if a.tryStart(time.Minute) == nil {
			t.Error("a disk that knows it was replaced started without the bucket")
		}
	})
}

func TestReplacementInheritsASlot(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.options.Slots = 3
		a.start()
		b := a.twin().start()
		b.create("t", inBucket)
		b.fill("t", 2)
		if got := []int{a.Status().Slot, b.Status().Slot}; !slices.Equal(got, []int{0, 1}) {
			t.Fatalf("slots are %v", got)
		}
		b.kill()
		c := a.twin().start()
		c.holds("t", 0, 2)
		if slot := a.twin().start().Status().Slot; slot != 2 {
			t.Errorf("a third replica got slot %d", slot)
		}
		failWith(t, a.twin().tryStart(time.Minute), context.DeadlineExceeded)

		c.stop()
		c.options.Slots = 0
		failWith(t, c.tryStart(time.Minute), ErrOtherStore)
	})
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(m *machine)
		want  error
	}{
		"another bucket": {func(m *machine) { m.bucket = membucket.New() }, ErrOtherStore},
		"no permission": {func(m *machine) {
			m.fail(func(membucket.Request) membucket.Fault { return membucket.Fault{Err: remote.ErrDenied} })
		}, remote.ErrDenied},
		"lost node record":    {func(m *machine) { m.bucket.Remove("nodes/0.json") }, manifest.ErrLost},
		"damaged node record": {func(m *machine) { m.flipObject("nodes/0.json", middle) }, manifest.ErrCorrupt},
		"damaged catalog":     {func(m *machine) { m.flipObject("store.json", middle) }, manifest.ErrCorrupt},
		"damaged journal":     {func(m *machine) { m.flipFile("/data/journal.json", middle) }, manifest.ErrCorrupt},
		"lost journal":        {func(m *machine) { succeed(m.t, m.fs.Remove("/data/journal.json")) }, ErrOtherStore},
		"lost catalog and disk": {func(m *machine) {
			m.bucket.Remove("store.json")
			succeed(m.t, m.fs.RemoveAll("/data"))
		}, manifest.ErrLost},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, m *machine) {
				m.start().create("t", tiny)
				m.fill("t", 10)
				m.stop()
				objects := m.keys("topics/")
				bucket := m.bucket
				test.spoil(m)
				failWith(t, m.tryStart(time.Minute), test.want)
				for _, key := range objects {
					if bucket.Bytes(key) == nil {
						t.Errorf("%s was deleted", key)
					}
				}
			})
		})
	}
}

func TestReadReplicaFollowsWithoutWriting(t *testing.T) {
	inBubble(t, func(t *testing.T, writer *machine) {
		writer.start().create("t", tiny)
		writer.fill("t", 11)
		succeed(t, writer.Flush(within(t, time.Minute)))

		replica := writer.twin()
		replica.options.ReadOnly = true
		replica.fail(func(r membucket.Request) membucket.Fault {
			if r.Op != membucket.Get {
				t.Errorf("the replica sent %+v", r)
			}
			return membucket.Fault{}
		})
		replica.start().holds("t", 0, 11)
		_, err := replica.tryAppend("t", record.Record{})
		failWith(t, err, tiering.ErrReadOnly)
		failWith(t, replica.DeleteTopic("t"), tiering.ErrReadOnly)

		end := int64(11)
		for round, more := range []int64{1, 30, 2, 1} {
			if round == 2 {
				writer.kill()
				writer = writer.twin().start()
			}
			writer.fill("t", more)
			end += more
			time.Sleep(20 * time.Second)
			replica.holds("t", 0, end)
		}
		if files := replica.files("/data/replica/t-0"); len(files) > 15 {
			t.Errorf("the replica keeps history on its disk: %v", files)
		}

		_, err = writer.log("t").Trim(within(t, time.Minute), end-1)
		succeed(t, err)
		writer.create("new")
		writer.fill("new", 1)
		time.Sleep(20 * time.Second)
		replica.holds("t", end-1, end)
		replica.holds("new", 0, 1)

		succeed(t, writer.DeleteTopic("t"))
		time.Sleep(5 * time.Second)
		_, err = replica.Topic("t")
		failWith(t, err, ErrUnknownTopic)
		replica.stop()
	})
}

func TestStopThatCannotShipKeepsTheLease(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t")
		m.fill("t", 2)
		succeed(t, m.Flush(within(t, time.Minute)))
		m.outage()
		m.fill("t", 3)
		err := m.Close(within(t, 25*time.Second))
		if !strings.Contains(fmt.Sprint(err), "t-0 from offset 2") {
			t.Errorf("the error does not say what is left: %v", err)
		}
		if strings.Contains(string(m.bucket.Bytes("nodes/0.json")), "released") {
			t.Error("the lease was released")
		}
		m.mend()
		m.start().stop()
		m.twin().start().holds("t", 0, 5)
	})
}

func TestSharedOutageDoesNotDeposeTheWriter(t *testing.T) {
	stall := func(membucket.Request) membucket.Fault { return membucket.Fault{Delay: time.Hour} }
	for _, fault := range []func(membucket.Request) membucket.Fault{refuseWrites, stall} {
		for i := range 15 {
			inBubble(t, func(t *testing.T, a *machine) {
				a.options.Logger = nil
				b, started := a.start().twin(), make(chan error)
				go func() { started <- b.tryStart(3 * time.Minute) }()
				time.Sleep(20*time.Second + time.Duration(i*613)*time.Millisecond)
				a.fail(fault)
				b.fail(fault)
				time.Sleep(30*time.Second + time.Duration(i*1371)*time.Millisecond)
				a.mend()
				b.mend()
				failWith(t, <-started, context.DeadlineExceeded)
				succeed(t, a.Err())
			})
		}
	}
}

func TestOldDiskMeetsALogStartInsideABatch(t *testing.T) {
	inBubble(t, func(t *testing.T, a *machine) {
		a.start().create("t")
		a.fill("t", 10)
		succeed(t, a.Flush(t.Context()))
		a.fill("t", 10)
		a.kill()
		b, batch := a.twin().start(), make([]record.Record, 10)
		for i := range batch {
			batch[i].Value = numbered(int64(10 + i))
		}
		_, err := b.tryAppend("t", batch...)
		succeed(t, err)
		_, err = b.log("t").Trim(t.Context(), 15)
		succeed(t, err)
		b.stop()
		a.start().holds("t", 15, 20)
		a.stop()
	})
}
