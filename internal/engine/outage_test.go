package engine

import (
	"context"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

func TestOwnDiskServesThroughAnOutage(t *testing.T) {
	for name, fault := range map[string]membucket.Fault{"errors": {Err: errBucketDown}, "stalls": {Delay: time.Hour}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, m *machine) {
				m.start().create("t", tiny)
				m.create("safe", inBucket)
				m.fill("t", 22)
				m.fill("safe", 2)
				epoch := m.Topics()[0].Assignment(0).Epoch
				m.stop()

				var requests atomic.Int64
				m.fail(func(membucket.Request) membucket.Fault { requests.Add(1); return fault })
				failWith(t, m.twin().tryStartIn(fault), context.DeadlineExceeded)
				m.start()
				if m.Topics()[0].Assignment(0).Epoch <= epoch {
					t.Errorf("the leader epoch went from %d to %d", epoch, m.Topics()[0].Assignment(0).Epoch)
				}
				if took := timed(func() {
					m.fill("t", 40)
					m.create("new")
				}); took > 0 {
					t.Errorf("local work waited %v for the bucket", took)
				}
				m.fill("new", 3)
				m.holds("safe", 0, 2)
				if end, err := m.tryRead("t", 22); end != 62 {
					t.Errorf("a local read ended at %d: %v", end, err)
				}
				_, err := m.tryRead("t", 0)
				failWith(t, err, tiering.ErrUnavailable)
				_, err = m.tryAppend("safe", record.Record{})
				failWith(t, err, tiering.ErrUnavailable)

				requests.Store(0)
				time.Sleep(10 * time.Minute)
				if n := requests.Load(); n > 10*60*5 {
					t.Errorf("%d requests in ten minutes of outage", n)
				}
				m.mend()
				time.Sleep(2 * time.Minute)
				m.kill()
				restored := m.twin().start()
				restored.holds("t", 0, 62)
				restored.holds("new", 0, 3)
			})
		})
	}
}

// tryStartIn starts a machine whose every request meets a fault.
func (m *machine) tryStartIn(fault membucket.Fault) error {
	m.fail(func(membucket.Request) membucket.Fault { return fault })
	return m.tryStart(time.Minute)
}

func TestRefusedUploadsFillTheDiskAndLoseNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		const limit, valueBytes = 4 << 20, 50 << 10
		m.options.DiskBytes = limit
		m.start().create("t", settings.Overrides{"retention.bytes": "1GiB"})
		succeed(t, m.Flush(within(t, time.Minute)))
		m.fail(refuseWrites)
		var appended int64
		add := func() error {
			_, err := m.tryAppend("t", record.Record{Value: make([]byte, valueBytes)})
			if err == nil {
				appended++
			}
			if s := m.Status(); s.DiskBytes > limit {
				t.Fatalf("%d bytes on disk", s.DiskBytes)
			}
			return err
		}
		var err error
		for err == nil {
			err = add()
		}
		failWith(t, err, tiering.ErrDiskFull)
		outage := time.Hour
		if testing.Short() {
			outage = 5 * time.Minute // each refused upload is copied, which is slow under the race detector
		}
		time.Sleep(outage)
		if b := m.bounds("t"); b.LocalStart != 0 || b.End != appended || appended*valueBytes < limit/2 {
			t.Fatalf("after %d appends the log is %+v", appended, b)
		}

		m.mend()
		time.Sleep(time.Minute)
		for range 5 * limit / valueBytes {
			succeed(t, add())
		}
		var read int64
		for _, err := range m.log("t").Records(within(t, time.Minute), tiering.Query{Epoch: -1, To: -1}) {
			succeed(t, err)
			read++
		}
		if read != appended {
			t.Errorf("read %d of %d records", read, appended)
		}
	})
}

func TestCommitWithALostReply(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", tiny)
		var commits atomic.Int64
		m.fail(func(r membucket.Request) membucket.Fault {
			if r.Op == membucket.Put && strings.HasSuffix(r.Key, "manifest.json") && commits.Add(1)%2 == 1 {
				return membucket.Fault{Err: errBucketDown, Applied: true}
			}
			return membucket.Fault{}
		})
		for range 10 {
			m.fill("t", 5)
			time.Sleep(10 * time.Minute)
		}
		if b := m.bounds("t"); b.LocalStart < 40 {
			t.Fatalf("little was evicted: %+v", b)
		}
		m.kill()
		m.start().holds("t", 0, 50)
	})
}

// TestEachRequestFailsInTurn crashes the node at its first bucket request, then
// at its second, and so on, both before and after the request takes effect.
func TestEachRequestFailsInTurn(t *testing.T) {
	for n, reached := int64(1), true; reached; n++ {
		inBubble(t, func(t *testing.T, m *machine) {
			m.options.Logger, m.options.TopicDefaults = nil, tiny
			m.start().create("t")
			var requests atomic.Int64
			m.fail(func(membucket.Request) membucket.Fault {
				if seen := requests.Add(1); 2*seen >= n {
					return membucket.Fault{Err: errBucketDown, Applied: 2*seen == n}
				}
				return membucket.Fault{}
			})
			m.fill("t", 10)
			time.Sleep(12 * time.Second)
			reached = 2*requests.Load() >= n
			m.kill()
			m.mend()
			m.start().holds("t", 0, 10)
			m.stop()
			m.twin().start().holds("t", 0, 10)
		})
	}
}

func TestTopicDeletedInAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		old := m.start().create("t", tiny)
		m.fill("t", 30)
		succeed(t, m.Offsets().Commit(within(t, time.Minute), "g", Commit{Topic: "t", Offset: 20, Epoch: -1}))
		succeed(t, m.Flush(within(t, time.Minute)))

		m.outage()
		succeed(t, m.DeleteTopic("t"))
		_, err := old.Partitions[0].Read(within(t, time.Minute), 29, 1)
		failWith(t, err, tiering.ErrClosed)
		m.kill()
		if m.start().create("t").ID == old.ID {
			t.Error("the id is reused")
		}
		m.holds("t", 0, 0)
		m.fill("t", 25)

		m.mend()
		time.Sleep(time.Hour)
		if left := m.keys(old.ID.String()); len(left) != 1 || !strings.HasSuffix(left[0], "manifest.json") {
			t.Errorf("want only the tombstone, but there are %v", left)
		}
		m.stop()
		restored := m.twin().start()
		restored.holds("t", 0, 25)
		if commits, err := restored.Offsets().Fetch(within(t, time.Minute), "g"); err != nil || len(commits) > 0 {
			t.Errorf("the old topic's commits apply: %v, %v", commits, err)
		}
	})
}

func TestPollNeverWaitsForTheBucket(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", tiny)
		m.fill("t", 20)
		time.Sleep(time.Second)
		m.stop()
		m = m.twin().start()
		m.fail(func(membucket.Request) membucket.Fault { return membucket.Fault{Delay: 2 * time.Second} })
		log, wake := m.log("t"), make(chan struct{}, 1)
		log.Watch(wake)
		poll := func(offset int64) (s tiering.Slice, err error) {
			for {
				if took := timed(func() { s, err = log.Poll(offset, 1<<20) }); took > 0 {
					t.Fatalf("a poll took %v", took)
				}
				if s.Len() > 0 || err != nil {
					s.Release()
					return s, err
				}
				<-wake
			}
		}
		_, err := poll(19)
		succeed(t, err)
		m.outage()
		_, err = poll(0)
		failWith(t, err, tiering.ErrUnavailable)
		m.mend()
		_, err = poll(0)
		succeed(t, err)
	})
}

func TestStartWithoutTheBucketStillFreesTheDisk(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", keptLocally)
		m.fill("t", 10)
		time.Sleep(time.Minute)
		m.kill()
		m.outage()
		m.start().fill("t", 10)
		succeed(t, m.alter("t", tiny))
		time.Sleep(time.Minute)
		if b := m.bounds("t"); b.LocalStart != 9 {
			t.Errorf("want exactly the uploaded segments evicted: %+v", b)
		}
		_, err := m.log("t").Trim(t.Context(), 20)
		succeed(t, err)
		time.Sleep(time.Minute)
		if s := m.log("t").Status(); s.LocalBytes > 0 {
			t.Errorf("trimmed records take %d bytes", s.LocalBytes)
		}
	})
}

func TestBucketTopicIsNeverStaleOrSlowAfterARestart(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", inBucket)
		m.fill("t", 3)
		m.stop()
		m.fail(func(r membucket.Request) membucket.Fault {
			if strings.HasSuffix(r.Key, "manifest.json") {
				return membucket.Fault{Delay: 8 * time.Second}
			}
			return membucket.Fault{}
		})
		m.start()
		if took := timed(func() { m.holds("t", 0, 3) }); took > 0 {
			t.Errorf("a local read took %v", took)
		}
		m.fill("t", 1)
		m.kill()
		m.outage()
		_, _, err := m.start().log("t").Latest(t.Context(), []byte("k"))
		failWith(t, err, tiering.ErrUnavailable)
	})
}

func TestUnacknowledgedWritesExpireNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		topic := m.start().create("t", inBucket, keptLocally, settings.Overrides{"retention.bytes": "8KiB"})
		m.fill("t", 20)
		m.fail(refuseWrites)
		for range 40 {
			_, err := m.Append(within(t, time.Second), topic, []Outgoing{{Record: record.Record{Value: numbered(0)}}}, true)
			failWith(t, err, context.DeadlineExceeded)
		}
		time.Sleep(time.Minute)
		m.holds("t", 0, 20)
	})
}

func TestFailedFsyncIsNeverAcknowledged(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t")
		m.create("other")
		m.fill("t", 1)
		m.fs.FailWith(func(op memfs.Op, name string) error {
			if op == memfs.OpSync && strings.Contains(name, "t-0") {
				return syscall.EIO
			}
			return nil
		})
		_, err := m.tryAppend("t", record.Record{})
		failWith(t, err, hot.ErrFailed)
		m.fs.FailWith(nil)
		m.fill("other", 2)
		failWith(t, m.Close(t.Context()), hot.ErrFailed)
		m.twin().start().holds("other", 0, 2)
	})
}
