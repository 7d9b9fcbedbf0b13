package engine

import (
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

const requestLatency = 30 * time.Millisecond

func slow(membucket.Request) membucket.Fault { return membucket.Fault{Delay: requestLatency} }

func TestRequestsDoNotGrowWithPartitions(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		const partitions = 50
		topic := m.start().create("t", settings.Overrides{"partitions": fmt.Sprint(partitions), "segment.ms": "1d", "retention.records": "100"})
		m.fail(slow)
		time.Sleep(time.Minute)
		before := m.bucket.Count(membucket.Put)
		for second := range 3600 {
			records := make([]Outgoing, 5)
			for i := range records {
				records[i].Partition = int32((5*second + i) % partitions)
			}
			_, err := m.Append(t.Context(), topic, records, false)
			succeed(t, err)
			time.Sleep(time.Second)
			if since := m.Status().UnshippedSince; !since.IsZero() && time.Since(since) > 10*time.Second {
				t.Fatalf("a record has waited %v for the bucket", time.Since(since))
			}
		}
		if puts := m.bucket.Count(membucket.Put) - before; puts > 1500 {
			t.Errorf("an hour cost %d PUTs", puts)
		}
	})
}

func TestCarryingBoundsTheTail(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", inBucket)
		m.create("trimmed")
		m.fill("trimmed", 3)
		_, err := m.log("trimmed").Trim(t.Context(), 2)
		succeed(t, err)
		for range 15 {
			m.fill("t", 100)
			if n := len(m.keys("tail/")); n > 450 {
				t.Fatalf("the tail has %d objects", n)
			}
		}
		m.kill()
		restored := m.twin().start()
		restored.holds("t", 0, 1500)
		restored.holds("trimmed", 2, 3)

		time.Sleep(2 * time.Hour)
		if left := m.keys("tail/"); len(left) > 2 {
			t.Errorf("once the segments are uploaded, the tail still has %v", left)
		}
	})
}

func TestBucketWritesShareObjects(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", inBucket)
		m.fill("t", 1)
		m.fail(slow)
		time.Sleep(time.Second)
		if took := timed(func() { m.fill("t", 1) }); took != requestLatency {
			t.Errorf("a lone append took %v, want one request", took)
		}

		var objects atomic.Int64
		m.fail(func(r membucket.Request) membucket.Fault {
			if r.Op == membucket.Put && strings.HasPrefix(r.Key, "tail/") {
				objects.Add(1)
			}
			return slow(r)
		})
		var writers sync.WaitGroup
		took := timed(func() {
			for range 20 {
				writers.Go(func() {
					for range 10 {
						if _, err := m.tryAppend("t", record.Record{}); err != nil {
							t.Error(err)
						}
					}
				})
			}
			writers.Wait()
		})
		if most := int64(took/(100*time.Millisecond)) + 1; objects.Load() > most || most > 15 {
			t.Errorf("200 appends took %v and %d objects", took, objects.Load())
		}
	})
}

// idempotent builds a batch of one record as a producer with an id would.
func idempotent(t *testing.T, sequence int32) record.Batch {
	plain, err := record.Build(record.None, []record.Record{{Value: numbered(int64(sequence)), Timestamp: 1}})
	succeed(t, err)
	var b kmsg.RecordBatch
	succeed(t, b.ReadFrom(plain))
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = 7, 0, sequence
	const crcEnd = 21
	b.CRC = int32(crc32.Checksum(b.AppendTo(nil)[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return b.AppendTo(nil)
}

func TestRetryIsRecognisedAfterARestore(t *testing.T) {
	for name, wait := range map[string]time.Duration{"from the tail": 0, "from a segment object": 2 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, m *machine) {
				m.start().create("t", tiny, inBucket)
				for sequence := range int32(10) {
					_, err := m.log("t").Append(t.Context(), idempotent(t, sequence))
					succeed(t, err)
				}
				time.Sleep(wait)
				m.stop()
				m = m.twin().start()
				for _, sequence := range []int32{9, 10} {
					r, err := m.log("t").Append(t.Context(), idempotent(t, sequence))
					succeed(t, err)
					succeed(t, m.log("t").Await(t.Context(), r, true))
				}
				m.holds("t", 0, 11)
			})
		})
	}
}

func TestRetryWaitsLikeItsOriginal(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", inBucket)
		m.fill("t", 1)
		m.outage()
		for range 2 {
			r, err := m.log("t").Append(t.Context(), idempotent(t, 0))
			succeed(t, err)
			if m.log("t").Acked(r, false) || m.log("t").Await(within(t, time.Minute), r, false) == nil {
				t.Fatal("acknowledged without the bucket")
			}
			m.holds("t", 0, 1)
		}
	})
}

func TestRestoreDownloadsNoHistory(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", tiny)
		m.fill("t", 50)
		time.Sleep(10 * time.Second)
		m.stop()
		restored := m.twin()
		restored.fail(func(r membucket.Request) membucket.Fault {
			if strings.HasSuffix(r.Key, ".log.zst") {
				t.Errorf("the restore sent %+v", r)
			}
			return membucket.Fault{}
		})
		restored.start().fill("t", 1)
		restored.mend()
		restored.holds("t", 0, 51)
	})
}

func TestSecondBatchDoesNotOvertakeARefusedFirst(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t")
		m.fs.FailWith(func(op memfs.Op, name string) error {
			if op == memfs.OpWrite && strings.HasSuffix(name, ".log") {
				return syscall.ENOSPC
			}
			return nil
		})
		_, err := m.log("t").Append(t.Context(), idempotent(t, 0))
		failWith(t, err, tiering.ErrDiskFull)
		m.fs.FailWith(nil)
		_, err = m.log("t").Append(t.Context(), idempotent(t, 1))
		failWith(t, err, hot.ErrOutOfOrderSequence)
		for sequence := range int32(2) {
			_, err = m.log("t").Append(t.Context(), idempotent(t, sequence))
			succeed(t, err)
		}
		m.holds("t", 0, 2)
	})
}
