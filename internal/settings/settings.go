// Package settings is the one table of topic settings. YAML, the Kafka admin
// API, HTTP and the CLI all parse and describe settings through it, so they
// agree on names, units and limits.
package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// ErrInvalid is matched by every error about a setting's name or value.
var ErrInvalid = errors.New("invalid topic setting")

// Unlimited is the value of a limit, of size or time, that does not apply.
const Unlimited = -1

// Durability says where a record must be before it is acknowledged.
type Durability uint8

// The durabilities, weakest first.
const (
	PageCache Durability = iota
	Disk
	Bucket
)

var durabilityNames = []string{"page-cache", "disk", "bucket"}

func (d Durability) String() string { return durabilityNames[d] }

// Topic holds the settings in force for one topic. It is comparable.
type Topic struct {
	Partitions int32
	Durability Durability

	// ReplicationFactor and MinInSync are 0 until Replicated has filled them in.
	ReplicationFactor, MinInSync int32
	ReplicaLag                   time.Duration
	UncleanElection              bool

	SegmentBytes       int64
	SegmentIndexBytes  int64
	IndexIntervalBytes int64
	SegmentAge         time.Duration

	FlushMessages int64
	FlushInterval time.Duration

	LocalRetentionBytes int64
	LocalRetention      time.Duration
	RetentionBytes      int64
	RetentionRecords    int64
	Retention           time.Duration

	// Delete and Compact are the two halves of cleanup.policy.
	Delete, Compact        bool
	DeleteRetention        time.Duration
	MinCompactionLag       time.Duration
	MaxCompactionLag       time.Duration
	MinCleanableDirtyRatio float64
	DeletionProtection     bool

	// Compression is "producer", "uncompressed", "gzip", "snappy", "lz4" or "zstd".
	Compression        string
	LogAppendTime      bool
	MaxMessageBytes    int64
	TimestampBeforeMax time.Duration
	TimestampAfterMax  time.Duration

	keyIndex string // "auto", "true" or "false"

	// Kafka's -2 ties a local limit to the total one. The tie is remembered so
	// that it still holds when a later With changes the total.
	localBytesTied, localAgeTied bool
}

// Overrides maps the names of settings to values as a user typed them.
type Overrides map[string]string

// Defaults returns the settings of a topic that overrides nothing.
func Defaults() Topic {
	return Topic{
		Partitions:             1,
		Durability:             Disk,
		ReplicaLag:             10 * time.Second,
		SegmentBytes:           64 << 20,
		SegmentIndexBytes:      10 << 20,
		IndexIntervalBytes:     4 << 10,
		SegmentAge:             time.Hour,
		FlushMessages:          Unlimited,
		FlushInterval:          time.Second,
		LocalRetentionBytes:    1 << 30,
		LocalRetention:         day,
		RetentionBytes:         Unlimited,
		RetentionRecords:       Unlimited,
		Retention:              7 * day,
		Delete:                 true,
		DeleteRetention:        day,
		MaxCompactionLag:       Unlimited,
		MinCleanableDirtyRatio: 0.5,
		Compression:            "producer",
		MaxMessageBytes:        1<<20 + 12,
		TimestampBeforeMax:     Unlimited,
		TimestampAfterMax:      Unlimited,
		keyIndex:               "auto",
	}
}

// Replicated returns t with the defaults of a cluster, or of a single node,
// in place of a ReplicationFactor or MinInSync of 0.
func (t Topic) Replicated(cluster bool) Topic {
	switch {
	case t.ReplicationFactor > 0:
	case cluster:
		t.ReplicationFactor = 3
	default:
		t.ReplicationFactor = 1
	}
	if t.MinInSync == 0 {
		t.MinInSync = min(2, (t.ReplicationFactor+1)/2)
	}
	return t
}

// CheckAlone returns an *Error if t promises copies that a single node does not make.
func (t Topic) CheckAlone() error {
	const problem = "a single node holds the only replica; durability=bucket survives its loss"
	switch {
	case t.ReplicationFactor > 1:
		return &Error{"replication.factor", problem}
	case t.MinInSync > 1:
		return &Error{"min.insync.replicas", problem}
	}
	return nil
}

// KeyIndex reports whether segments get Bloom filters of their keys.
func (t Topic) KeyIndex() bool {
	return t.keyIndex == "true" || t.keyIndex != "false" && t.Compact
}

// Error is a mistake in the setting Name. It matches ErrInvalid.
type Error struct {
	Name    string
	Problem string
}

func (e *Error) Error() string { return fmt.Sprintf("%v %q: %s", ErrInvalid, e.Name, e.Problem) }
func (e *Error) Unwrap() error { return ErrInvalid }

// With returns t with the overrides applied. Its error is an *Error.
func (t Topic) With(o Overrides) (Topic, error) {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		s, err := lookup(name)
		if err != nil {
			return Topic{}, err
		}
		if err := s.set(&t, strings.TrimSpace(o[name])); err != nil {
			return Topic{}, &Error{name, err.Error()}
		}
	}
	if t.localBytesTied {
		t.LocalRetentionBytes = t.RetentionBytes
	}
	if t.localAgeTied {
		t.LocalRetention = t.Retention
	}
	if lower(t.MaxCompactionLag, t.MinCompactionLag) {
		return Topic{}, &Error{"max.compaction.lag.ms", "it is below min.compaction.lag.ms"}
	}
	return t, nil
}

// Kind is the type of a setting's value, as Kafka's admin API names it.
type Kind uint8

// The kinds have the numbers of Kafka's ConfigType.
const (
	Boolean Kind = 1
	String  Kind = 2
	Int     Kind = 3
	Long    Kind = 5
	Double  Kind = 6
	List    Kind = 7
)

// Value describes one setting of a topic.
type Value struct {
	Name string
	// Value is in Kafka's spelling, plain milliseconds and bytes. With accepts it.
	Value      string
	Doc        string
	Kind       Kind
	Overridden bool
}

// Describe lists the settings of t, which the overrides o went into. A Kafka
// setting that has no effect here is listed only if o names it.
func (t Topic) Describe(o Overrides) []Value {
	values := make([]Value, 0, len(table))
	for _, s := range table {
		_, overridden := o[s.name]
		values = append(values, Value{s.name, s.get(&t), s.doc, s.kind, overridden})
	}
	for _, s := range ignored {
		if text, ok := o[s.name]; ok {
			values = append(values, Value{s.name, strings.TrimSpace(text), s.doc, s.kind, true})
		}
	}
	return values
}

// KeepsLessThan reports whether t may discard a record that old would keep.
func (t Topic) KeepsLessThan(old Topic) bool {
	if !old.Delete {
		old.Retention, old.RetentionBytes, old.RetentionRecords = Unlimited, Unlimited, Unlimited
	}
	expiresSooner := t.Delete && (lower(t.Retention, old.Retention) ||
		lower(t.RetentionBytes, old.RetentionBytes) ||
		lower(t.RetentionRecords, old.RetentionRecords))
	compactsSooner := t.Compact && (!old.Compact ||
		lower(t.MinCompactionLag, old.MinCompactionLag) ||
		lower(t.DeleteRetention, old.DeleteRetention))
	return expiresSooner || compactsSooner
}

// lower compares two limits, either of which may be Unlimited.
func lower[T ~int64](a, b T) bool {
	return a != Unlimited && (b == Unlimited || a < b)
}
