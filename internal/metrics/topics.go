package metrics

import (
	"sync"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// maxNamedTopics bounds the topics that have series of their own.
	maxNamedTopics = 100
	// otherTopics labels the sum of the rest. No topic can have this name.
	otherTopics = "(other)"
)

var (
	topicCount         = gauge("tierlog_topics", "Topics.")
	partitionCount     = gauge("tierlog_partitions", "Partitions that this node leads.", "topic")
	unloadedPartitions = gauge("tierlog_unloaded_partitions", "Partitions that cannot be read yet, and that the other figures leave out.", "topic")
	failingPartitions  = gauge("tierlog_failing_partitions", "Partitions whose background work has failed recently.", "topic")
	localBytes         = gauge("tierlog_local_bytes", "Bytes of segments on the disk.", "topic")
	remoteBytes        = gauge("tierlog_remote_bytes", "Bytes of log in segment objects, before their compression.", "topic")
	remoteSegments     = gauge("tierlog_remote_segments", "Segment objects.", "topic")
	unshippedBytes     = gauge("tierlog_unshipped_bytes", "Bytes that are not in the bucket.", "topic")
	cleanerLag         = gauge("tierlog_cleaner_lag_bytes", "Bytes in segment objects that await compaction.", "topic")
	appendedRecords    = counter("tierlog_appended_records_total", "Records appended.", "topic")
	appendedBytes      = counter("tierlog_appended_bytes_total", "Bytes of batches appended.", "topic")
	readBytes          = counter("tierlog_read_bytes_total", "Bytes of batches read, from either tier.", "topic")
)

// traffic is the part of a topic's figures that only grows.
type traffic struct{ appendedRecords, appendedBytes, readBytes int64 }

func (t *traffic) add(more traffic) {
	t.appendedRecords += more.appendedRecords
	t.appendedBytes += more.appendedBytes
	t.readBytes += more.readBytes
}

// totals are the figures under one label.
type totals struct {
	traffic
	partitions, unloaded, failing             int64
	local, remote, segments, unshipped, dirty int64
}

// add counts a topic in. Apart from the disk's use and failures it counts only
// the partitions that this node leads, so that the figures of a cluster's nodes add up.
func (t *totals) add(topic *engine.Topic, seen *seenTopic) {
	for n, log := range topic.Partitions {
		s := log.Status()
		t.local += s.LocalBytes
		if s.Err != nil {
			t.failing++
		}
		if !topic.Leads(int32(n)) {
			delete(seen.logs, n)
			continue
		}
		t.partitions++
		if !s.Loaded {
			t.unloaded++
		}
		t.remote += s.RemoteBytes
		t.segments += s.RemoteSegments
		t.unshipped += s.UnshippedBytes
		t.dirty += s.DirtyBytes
		if s.Loaded {
			seen.update(n, log, traffic{s.AppendedRecords, s.AppendedBytes, s.ReadBytes})
		}
	}
	t.traffic.add(seen.total)
}

func (t *totals) report(out scrape, label string) {
	for f, value := range map[family]int64{
		partitionCount: t.partitions, unloadedPartitions: t.unloaded, failingPartitions: t.failing,
		localBytes: t.local, remoteBytes: t.remote, remoteSegments: t.segments,
		unshippedBytes: t.unshipped, cleanerLag: t.dirty,
		appendedRecords: t.appendedRecords, appendedBytes: t.appendedBytes, readBytes: t.readBytes,
	} {
		out.add(f, float64(value), label)
	}
}

// A topicTable decides each topic's label when it first sees the topic, and
// never changes it: counts that moved between series would show as traffic.
type topicTable struct {
	engine *engine.Engine

	mu    sync.Mutex
	seen  map[manifest.TopicID]*seenTopic
	named int
	// deleted is the traffic of unnamed topics that are gone. It stays in the
	// sum, where a fall would be taken for a restart.
	deleted traffic
}

type seenTopic struct {
	named bool
	total traffic
	// logs holds what total includes of each partition's present log.
	logs map[int]seenLog
}

type seenLog struct {
	log     *tiering.Log
	counted traffic
}

// update adds a log's traffic since the last scrape. Each term as leader has a
// log of its own, which counts from zero.
func (t *seenTopic) update(partition int, log *tiering.Log, now traffic) {
	t.total.add(now)
	if before := t.logs[partition]; before.log == log {
		t.total.add(traffic{-before.counted.appendedRecords, -before.counted.appendedBytes, -before.counted.readBytes})
	}
	t.logs[partition] = seenLog{log, now}
}

func newTopicTable(e *engine.Engine) *topicTable {
	return &topicTable{engine: e, seen: map[manifest.TopicID]*seenTopic{}}
}

func (t *topicTable) collect(out scrape) {
	t.mu.Lock()
	defer t.mu.Unlock()
	topics := t.engine.Topics()
	t.forgetDeleted(topics)
	t.admit(topics)

	out.add(topicCount, float64(len(topics)))
	others := totals{traffic: t.deleted}
	for _, topic := range topics {
		if seen := t.seen[topic.ID]; seen.named {
			var own totals
			own.add(topic, seen)
			own.report(out, topic.Name)
		} else {
			others.add(topic, seen)
		}
	}
	if others != (totals{}) {
		others.report(out, otherTopics)
	}
}

func (t *topicTable) forgetDeleted(topics []*engine.Topic) {
	live := make(map[manifest.TopicID]bool, len(topics))
	for _, topic := range topics {
		live[topic.ID] = true
	}
	for id, seen := range t.seen {
		if live[id] {
			continue
		}
		if seen.named {
			t.named--
		} else {
			t.deleted.add(seen.total)
		}
		delete(t.seen, id)
	}
}

// admit gives the free names to new topics, those of the configuration first.
func (t *topicTable) admit(topics []*engine.Topic) {
	for _, declared := range []bool{true, false} {
		for _, topic := range topics {
			if topic.Declared != declared || t.seen[topic.ID] != nil {
				continue
			}
			named := t.named < maxNamedTopics
			if named {
				t.named++
			}
			t.seen[topic.ID] = &seenTopic{named: named, logs: map[int]seenLog{}}
		}
	}
}
