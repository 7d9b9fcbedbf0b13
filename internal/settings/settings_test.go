package settings

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func with(t *testing.T, base Topic, o Overrides) Topic {
	t.Helper()
	topic, err := base.With(o)
	if err != nil {
		t.Fatal(err)
	}
	return topic
}

func TestValuesReachTheirFields(t *testing.T) {
	got := with(t, Defaults(), Overrides{
		"partitions": "12", "durability": "Bucket", "segment.bytes": "1 MiB", "segment.ms": "90000",
		"retention.ms": "1d12h", "retention.records": " 5 ", "cleanup.policy": "delete, Compact",
		"flush.ms": maxLong, "compression.type": "ZSTD", "message.timestamp.type": "logappendtime",
		"min.cleanable.dirty.ratio": "0.01", "min.insync.replicas": "1", "local.retention.ms": "-1",
	})
	want := Defaults()
	want.Partitions, want.Durability, want.SegmentBytes, want.SegmentAge = 12, Bucket, 1<<20, 90*time.Second
	want.Retention, want.RetentionRecords, want.Compact = 36*time.Hour, 5, true
	want.FlushInterval, want.Compression, want.LogAppendTime = Unlimited, "zstd", true
	want.MinCleanableDirtyRatio, want.LocalRetention = 0.01, Unlimited
	want.MinInSync = 1
	if got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestASingleNodePromisesNoReplicas(t *testing.T) {
	for _, name := range []string{"replication.factor", "min.insync.replicas"} {
		if err := with(t, Defaults(), Overrides{name: "1"}).CheckAlone(); err != nil {
			t.Error(err)
		}
		if err := with(t, Defaults(), Overrides{name: "2"}).CheckAlone(); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s=2: got %v", name, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, c := range []struct{ name, value, hint string }{
		{"retension.ms", "1", `did you mean "retention.ms"`},
		{"retention.ms", "-2", "below the minimum"},
		{"retention.ms", "soon", "not a duration"},
		{"retention.ms", "500us", "milliseconds"},
		{"retention.bytes", "1,5GiB", "not a size"},
		{"segment.bytes", "2GiB", "above the maximum"},
		{"partitions", "0", "below the minimum"},
		{"cleanup.policy", "delete,shred", "compact, delete"},
		{"min.cleanable.dirty.ratio", "NaN", "0 to 1"},
		{"min.insync.replicas", "17", "above the maximum"},
		{"remote.storage.enable", "false", "tiered"},
		{"preallocate", "maybe", "true, false"},
	} {
		_, err := Defaults().With(Overrides{c.name: c.value})
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), c.name) || !strings.Contains(err.Error(), c.hint) {
			t.Errorf("%s=%s: got %v, want a mention of %q", c.name, c.value, err, c.hint)
		}
	}
	if _, err := Defaults().With(Overrides{"min.compaction.lag.ms": "2h", "max.compaction.lag.ms": "1h"}); !errors.Is(err, ErrInvalid) {
		t.Errorf("crossed compaction lags: got %v", err)
	}
}

func TestLocalLimitsFollowLaterTotals(t *testing.T) {
	base := with(t, Defaults(), Overrides{"local.retention.ms": "-2", "local.retention.bytes": "-2"})
	got := with(t, base, Overrides{"retention.ms": "3h", "retention.bytes": "5MiB"})
	if got.LocalRetention != 3*time.Hour || got.LocalRetentionBytes != 5<<20 {
		t.Errorf("got %v and %d", got.LocalRetention, got.LocalRetentionBytes)
	}
	if got = with(t, got, Overrides{"local.retention.ms": "1m"}); got.LocalRetention != time.Minute {
		t.Errorf("after untying: got %v", got.LocalRetention)
	}
}

func TestDescribedValuesCanBeWrittenBack(t *testing.T) {
	for _, o := range []Overrides{
		nil,
		{"cleanup.policy": "", "local.retention.ms": "-2", "segment.ms": maxLong, "preallocate": "true"},
		{"cleanup.policy": "compact", "retention.ms": "2w", "key.index": "false", "flush.messages": "7"},
	} {
		topic, back := with(t, Defaults(), o), Overrides{}
		overridden := 0
		for _, v := range topic.Describe(o) {
			back[v.Name] = v.Value
			if v.Overridden {
				overridden++
			}
		}
		// Starting from the zero Topic shows that the table covers every field.
		if got := with(t, Topic{}, back); got != topic || overridden != len(o) {
			t.Errorf("%v: %d overridden, came back as %+v", o, overridden, got)
		}
	}
}

func TestKeyIndex(t *testing.T) {
	for _, c := range []struct {
		policy, index string
		want          bool
	}{{"delete", "auto", false}, {"compact", "auto", true}, {"delete", "true", true}, {"compact", "false", false}} {
		if got := with(t, Defaults(), Overrides{"cleanup.policy": c.policy, "key.index": c.index}).KeyIndex(); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestKeepsLessThan(t *testing.T) {
	compacted := Overrides{"cleanup.policy": "compact"}
	for _, c := range []struct {
		old, change Overrides
		want        bool
	}{
		{nil, nil, false},
		{nil, Overrides{"retention.ms": "6d"}, true},
		{nil, Overrides{"retention.ms": "-1"}, false},
		{nil, Overrides{"retention.bytes": "1TiB"}, true},
		{nil, Overrides{"retention.records": "10"}, true},
		{nil, Overrides{"local.retention.ms": "0"}, false},
		{nil, compacted, true},
		{compacted, Overrides{"retention.ms": "1"}, false},
		{compacted, Overrides{"cleanup.policy": "compact,delete"}, true},
		{compacted, Overrides{"cleanup.policy": "delete", "retention.ms": "-1"}, false},
		{compacted, Overrides{"delete.retention.ms": "1h"}, true},
	} {
		old := with(t, Defaults(), c.old)
		if got := with(t, old, c.change).KeepsLessThan(old); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestTopicNames(t *testing.T) {
	for _, name := range []string{"a", "Orders_v2.eu-1", "...", strings.Repeat("x", 249)} {
		if err := CheckTopicName(name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", ".", "..", "../x", "a b", "é", "a\x00", "\xff", strings.Repeat("x", 250)} {
		if err := CheckTopicName(name); !errors.Is(err, ErrTopicName) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
