package engine

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

func TestSegmentsMoveOnScheduleWhateverTheirTimestamps(t *testing.T) {
	for _, timestamp := range []int64{-1, 1, math.MaxInt64 / 2} {
		inBubble(t, func(t *testing.T, m *machine) {
			m.options.CheckInterval, m.options.MaxLag, m.options.Lease = 5*time.Minute, time.Minute, time.Hour
			m.start().create("t", settings.Overrides{
				"segment.ms": "10m", "local.retention.ms": "1h", "retention.ms": "2h", "message.timestamp.after.max.ms": "9223372036854775807",
			})
			_, err := m.tryAppend("t", record.Record{Timestamp: timestamp})
			succeed(t, err)
			began := time.Now()
			for _, stage := range []struct {
				at   time.Duration
				want tiering.Bounds
			}{
				{9 * time.Minute, tiering.Bounds{Shipped: 1, End: 1}},
				{55 * time.Minute, tiering.Bounds{Tiered: 1, Shipped: 1, End: 1}},
				{115 * time.Minute, tiering.Bounds{LocalStart: 1, Tiered: 1, Shipped: 1, End: 1}},
				{150 * time.Minute, tiering.Bounds{Start: 1, LocalStart: 1, Tiered: 1, Shipped: 1, End: 1}},
			} {
				time.Sleep(time.Until(began.Add(stage.at)))
				if got := m.bounds("t"); got != stage.want {
					t.Fatalf("timestamp %d after %v: %+v, want %+v", timestamp, stage.at, got, stage.want)
				}
			}
			if left := m.keys(".log.zst"); len(left) > 0 {
				t.Errorf("expired objects are left: %v", left)
			}
		})
	}
}

func TestRetentionCountsBothTiersOnce(t *testing.T) {
	const segmentRecords = 3
	for name, test := range map[string]struct {
		settings settings.Overrides
		start    int64
	}{
		"records":             {settings.Overrides{"retention.records": "10"}, 50},
		"bytes in the bucket": {settings.Overrides{"retention.bytes": "3KiB", "local.retention.bytes": "0"}, 60 - 4*segmentRecords},
		"bytes in both tiers": {settings.Overrides{"retention.bytes": "3KiB", "local.retention.bytes": "3KiB"}, 60 - 4*segmentRecords},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, m *machine) {
				m.start().create("t", keptLocally, test.settings)
				m.fill("t", 60)
				time.Sleep(20 * time.Minute)
				m.holds("t", test.start, 60)
				if objects := m.keys(".log.zst"); len(objects) > 4 {
					t.Errorf("expired objects are left: %v", objects)
				}
				m.kill()
				m.twin().start().holds("t", test.start, 60)
			})
		})
	}
}

func TestReaderKeepsItsSliceThroughExpiry(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", tiny)
		m.outage()
		m.fill("t", 10)
		s, err := m.log("t").Read(t.Context(), 0, 1)
		succeed(t, err)
		defer s.Release()
		m.mend()
		_, err = m.log("t").Trim(t.Context(), 10)
		succeed(t, err)
		time.Sleep(20 * time.Minute)
		data, err := s.AppendTo(nil)
		succeed(t, errors.Join(err, record.Batch(data).Verify()))
	})
}

func TestCompactionSpansTiersAndOutlivesTheDisk(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", keptLocally, settings.Overrides{"cleanup.policy": "compact", "delete.retention.ms": "10m", "max.compaction.lag.ms": "5m"})
		_, err := m.tryAppend("t", record.Record{Value: []byte("no key")})
		failWith(t, err, record.ErrInvalid)
		for i := range int64(100) {
			_, err := m.tryAppend("t", record.Record{Key: fmt.Append(nil, i%4), Value: numbered(i)})
			succeed(t, err)
		}
		_, err = m.tryAppend("t", record.Record{Key: []byte("1")})
		succeed(t, err)
		time.Sleep(time.Hour)

		for _, m := range []*machine{m, m.twin()} {
			if m.Engine == nil {
				m.start()
			}
			var offsets []int64
			for r, err := range m.log("t").Records(t.Context(), tiering.Query{Epoch: -1, To: -1}) {
				succeed(t, err)
				offsets = append(offsets, r.Offset)
			}
			if fmt.Sprint(offsets) != "[96 98 99]" {
				t.Errorf("the log holds %v", offsets)
			}
			topic, _ := m.Topic("t")
			_, _, err = m.Get(t.Context(), topic, []byte("1"), -1)
			failWith(t, err, ErrNoKey)
			if r, _, err := m.Get(t.Context(), topic, []byte("2"), -1); err != nil || r.Offset != 98 {
				t.Errorf("key 2 is at %d: %v", r.Offset, err)
			}
			m.kill()
		}
	})
}

func TestSlowTopicIsMerged(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", settings.Overrides{"segment.ms": "30s", "retention.ms": "-1", "local.retention.bytes": "0"})
		for range 200 {
			m.fill("t", 1)
			time.Sleep(40 * time.Second)
		}
		time.Sleep(10 * time.Minute)
		if objects := m.keys(".log.zst"); len(objects) > 40 {
			t.Errorf("200 tiny segments are %d objects", len(objects))
		}
		m.holds("t", 0, 200)
	})
}

func TestOffsetsTopicStaysSmall(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t")
		for range 3000 {
			succeed(t, m.Offsets().Commit(t.Context(), "g", Commit{Topic: "t", Epoch: -1}))
		}
		time.Sleep(70 * time.Minute)
		if s := m.log(OffsetsTopic).Status(); s.LocalBytes+s.RemoteBytes > 1000 {
			t.Errorf("one group's offset takes %+v", s)
		}
	})
}

func TestRestoresDoNotKeepRecordsYoung(t *testing.T) {
	inBubble(t, func(t *testing.T, m *machine) {
		m.start().create("t", settings.Overrides{"retention.ms": "10m", "segment.ms": "10m"})
		m.fill("t", 1)
		for range 4 {
			time.Sleep(8 * time.Minute)
			m.stop()
			m = m.twin().start()
		}
		m.holds("t", 1, 1)
	})
}

func TestClosedNodeIsCollected(t *testing.T) {
	var log weak.Pointer[tiering.Log]
	inBubble(t, func(_ *testing.T, m *machine) {
		m.start().create("t", tiny)
		m.fill("t", 20)
		time.Sleep(time.Minute)
		log = weak.Make(m.log("t"))
		m.stop()
	})
	for range 3 { // pools take two rounds to empty
		runtime.GC()
	}
	if log.Value() != nil {
		t.Error("something still holds a log of the closed node")
	}
}
