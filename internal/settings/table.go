package settings

import (
	"math"
	"slices"
	"time"
)

// MaxPartitions is the most partitions that one topic can have.
const MaxPartitions = 20_000

// MaxReplicas is the most nodes that can hold one partition.
const MaxReplicas = 16

// A setting is one row of the table.
type setting struct {
	name string
	codec
	doc string
}

// Kafka spells "no limit" as -1 in some settings and as the greatest long in others.
const (
	minusOne = "-1"
	maxLong  = "9223372036854775807"
)

var table = []setting{
	{"partitions", bounded(Int, count, 1, MaxPartitions, func(t *Topic) *int32 { return &t.Partitions }),
		"Number of partitions. It can grow but never shrink."},
	{"durability", durability,
		"Where a record is when acks=all returns: page-cache, disk or bucket."},
	{"replication.factor", bounded(Int, count, 0, MaxReplicas, func(t *Topic) *int32 { return &t.ReplicationFactor }),
		"Number of nodes that hold each partition; 0 is 3 in a cluster, and otherwise 1."},
	{"min.insync.replicas", bounded(Int, count, 0, MaxReplicas, func(t *Topic) *int32 { return &t.MinInSync }),
		"Replicas that must be in sync for acks=all; 0 is 2 from three replicas up, and otherwise 1."},
	{"replica.lag.time.max.ms", bounded(Long, millis, 100, math.MaxInt32, func(t *Topic) *time.Duration { return &t.ReplicaLag }),
		"Time that a follower may stay behind before it leaves the in-sync set."},
	{"unclean.leader.election.enable", toggle(Boolean, "false", "true", func(t *Topic) *bool { return &t.UncleanElection }),
		"Lets a replica that may lack acknowledged records lead, rather than wait for one that has them."},
	{"segment.bytes", bounded(Int, size, 64, math.MaxInt32, func(t *Topic) *int64 { return &t.SegmentBytes }),
		"Size at which a segment rolls."},
	{"segment.ms", bounded(Long, millis, 1, math.MaxInt64, func(t *Topic) *time.Duration { return &t.SegmentAge }),
		"Age at which a segment rolls."},
	{"segment.index.bytes", bounded(Int, size, 24, math.MaxInt32, func(t *Topic) *int64 { return &t.SegmentIndexBytes }),
		"Size of a segment's index at which the segment rolls."},
	{"index.interval.bytes", bounded(Int, size, 0, math.MaxInt32, func(t *Topic) *int64 { return &t.IndexIntervalBytes }),
		"Bytes of log between two index entries."},
	{"flush.ms", limit(millis, 0, maxLong, func(t *Topic) *time.Duration { return &t.FlushInterval }),
		"Longest time that a record stays in the page cache without an fsync."},
	{"flush.messages", limit(count, 1, maxLong, func(t *Topic) *int64 { return &t.FlushMessages }),
		"Number of appended records that forces an fsync."},
	{"local.retention.bytes", tied(func(t *Topic) *bool { return &t.localBytesTied },
		limit(size, 0, minusOne, func(t *Topic) *int64 { return &t.LocalRetentionBytes })),
		"Bytes of a partition kept on local disk once they are in the bucket; -2 follows retention.bytes."},
	{"local.retention.ms", tied(func(t *Topic) *bool { return &t.localAgeTied },
		limit(millis, 0, minusOne, func(t *Topic) *time.Duration { return &t.LocalRetention })),
		"Time that a segment stays on local disk once it is in the bucket; -2 follows retention.ms."},
	{"retention.ms", limit(millis, 0, minusOne, func(t *Topic) *time.Duration { return &t.Retention }),
		"Time that a record is kept in any tier, counted from its append."},
	{"retention.bytes", limit(size, 0, minusOne, func(t *Topic) *int64 { return &t.RetentionBytes }),
		"Bytes of a partition kept across both tiers."},
	{"retention.records", limit(count, 0, minusOne, func(t *Topic) *int64 { return &t.RetentionRecords }),
		"Number of newest offsets that a partition keeps."},
	{"cleanup.policy", cleanupPolicy,
		"delete expires old records, compact keeps the newest of each key; both can be given."},
	{"delete.retention.ms", bounded(Long, millis, 0, math.MaxInt64, func(t *Topic) *time.Duration { return &t.DeleteRetention }),
		"Least time that compaction keeps a tombstone."},
	{"min.compaction.lag.ms", bounded(Long, millis, 0, math.MaxInt64, func(t *Topic) *time.Duration { return &t.MinCompactionLag }),
		"Least time that a record is safe from compaction."},
	{"max.compaction.lag.ms", limit(millis, 1, maxLong, func(t *Topic) *time.Duration { return &t.MaxCompactionLag }),
		"Age of an uncompacted record that starts a compaction whatever the dirty ratio."},
	{"min.cleanable.dirty.ratio", ratio(func(t *Topic) *float64 { return &t.MinCleanableDirtyRatio }),
		"Share of uncompacted bytes that starts a compaction."},
	{"key.index", choice(func(t *Topic) *string { return &t.keyIndex }, "auto", "true", "false"),
		"Whether segments carry Bloom filters of keys; auto is on for compacted topics."},
	{"deletion.protection", toggle(Boolean, "false", "true", func(t *Topic) *bool { return &t.DeletionProtection }),
		"Refuses to delete the topic, trim it or shorten its retention."},
	{"compression.type", choice(func(t *Topic) *string { return &t.Compression }, "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
		"Codec of stored batches; producer keeps the one that they arrive in."},
	{"max.message.bytes", bounded(Int, size, 0, math.MaxInt32, func(t *Topic) *int64 { return &t.MaxMessageBytes }),
		"Largest record batch accepted."},
	{"message.timestamp.type", toggle(String, "CreateTime", "LogAppendTime", func(t *Topic) *bool { return &t.LogAppendTime }),
		"CreateTime keeps the producer's timestamps, LogAppendTime replaces them."},
	{"message.timestamp.before.max.ms", limit(millis, 0, maxLong, func(t *Topic) *time.Duration { return &t.TimestampBeforeMax }),
		"How far in the past a record's timestamp may be."},
	{"message.timestamp.after.max.ms", limit(millis, 0, maxLong, func(t *Topic) *time.Duration { return &t.TimestampAfterMax }),
		"How far in the future a record's timestamp may be."},
}

const noEffect = "Accepted for Kafka's tools. It has no effect."

// ignored holds Kafka's other topic settings. Each accepts the values that are
// harmless to ignore, and refuses those that promise what tierlog would not do.
var ignored = []setting{
	{"compression.gzip.level", anyInteger(Int), noEffect},
	{"compression.lz4.level", anyInteger(Int), noEffect},
	{"compression.zstd.level", anyInteger(Int), noEffect},
	{"file.delete.delay.ms", anyInteger(Long), noEffect},
	{"segment.jitter.ms", anyInteger(Long), noEffect},
	{"follower.replication.throttled.replicas", anyText(List), noEffect},
	{"leader.replication.throttled.replicas", anyText(List), noEffect},
	{"message.format.version", anyText(String), noEffect},
	{"message.downconversion.enable", anyBoolean, noEffect},
	{"preallocate", anyBoolean, noEffect},
	{"remote.log.delete.on.disable", anyBoolean, noEffect},
	{"remote.storage.enable", only(Boolean, "true", "every topic is tiered"), noEffect},
	{"remote.log.copy.disable", only(Boolean, "false", "every segment is uploaded"), noEffect},
	{"message.timestamp.difference.max.ms",
		only(Long, maxLong, "use message.timestamp.before.max.ms and message.timestamp.after.max.ms"), noEffect},
}

var known = slices.Concat(table, ignored)

// CheckName returns an *Error unless a setting has this name.
func CheckName(name string) error {
	_, err := lookup(name)
	return err
}

func lookup(name string) (setting, error) {
	if i := slices.IndexFunc(known, func(s setting) bool { return s.name == name }); i >= 0 {
		return known[i], nil
	}
	names := make([]string, len(known))
	for i, s := range known {
		names[i] = s.name
	}
	return setting{}, &Error{name, "no such setting" + Suggest(name, names)}
}
