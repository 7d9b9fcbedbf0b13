// Package importer moves a stopped Kafka broker's topics and group offsets into a node.
//
// [Survey] reads the broker's log directories from end to end and decides what
// becomes of each partition. [Plan.Run] then writes through a running engine,
// whose uploads and evictions keep the disk within its limit. The source is only
// ever opened for reading. An import keeps no state of its own: the end of each
// partition says where to go on, once its last batch is found to be the source's.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
)

// Options say what to import.
type Options struct {
	// Sources are the entries of Kafka's log.dirs, of one broker or of several.
	Sources []string
	// Topics, unless empty, are the only ones to import.
	Topics []string
	// Progress, unless nil, is told how many of a step's bytes are done.
	Progress func(step string, done, total int64)
}

// Plan is what an import is going to do and, after Run, what it has done.
type Plan struct {
	Topics []*Topic `json:"topics"`
	Groups []*Group `json:"groups"`
	// Notes are about the source as a whole.
	Notes []string `json:"notes"`
	// GroupsRefused is why some committed offsets cannot be read or stored.
	GroupsRefused []string `json:"groups_refused,omitempty"`

	progress progress
}

// Topic is one of the source's topics. It is imported whole or not at all.
type Topic struct {
	Name       string       `json:"name"`
	Partitions []*Partition `json:"partitions"`
	// Compacted says that Kafka's cleaner has worked on it.
	Compacted bool `json:"compacted"`
	// Refused has the reasons for which it is not imported.
	Refused []string `json:"refused,omitempty"`
}

// Refusals counts what is left out for a reason that the operator has to deal with.
func (p *Plan) Refusals() int {
	n := len(p.GroupsRefused)
	for _, t := range p.Topics {
		n += min(len(t.Refused), 1)
	}
	return n
}

// Survey reads and verifies the sources, and changes nothing.
func Survey(ctx context.Context, o Options) (*Plan, error) {
	p := &Plan{Topics: []*Topic{}, Groups: []*Group{}, Notes: []string{}, progress: progress{report: o.Progress}}
	replicas := map[string][]*Partition{}
	var total int64
	for _, dir := range o.Sources {
		partitions, notes, err := listSource(dir)
		if err != nil {
			return nil, err
		}
		p.Notes = append(p.Notes, notes...)
		for _, part := range partitions {
			if len(o.Topics) == 0 || part.topic == engine.OffsetsTopic || slices.Contains(o.Topics, part.topic) {
				replicas[part.topic], total = append(replicas[part.topic], part), total+part.sourceBytes()
			}
		}
	}
	for _, name := range o.Topics {
		if replicas[name] == nil {
			return nil, fmt.Errorf("the source has no topic %q", name)
		}
	}
	p.progress.begin("reading", total)
	var offsets *Topic
	for _, name := range slices.Sorted(maps.Keys(replicas)) {
		t, err := p.surveyTopic(ctx, name, replicas[name])
		if err != nil {
			return nil, err
		}
		if name == engine.OffsetsTopic {
			offsets = t
		} else {
			p.Topics = append(p.Topics, t)
		}
	}
	if offsets == nil {
		p.Notes = append(p.Notes, "the source has no "+engine.OffsetsTopic+", so no group has a position")
		return p, nil
	}
	return p, p.readGroups(ctx, offsets, o.Topics)
}

// surveyTopic picks the best replica of each partition, as Kafka does after an
// unclean failure: that with the latest leader epoch, and then the longest.
func (p *Plan) surveyTopic(ctx context.Context, name string, replicas []*Partition) (*Topic, error) {
	t := &Topic{Name: name, Partitions: []*Partition{}}
	if err := settings.CheckTopicName(name); err != nil {
		t.Refused = append(t.Refused, err.Error())
	}
	best, identified := map[int32]*Partition{}, slices.IndexFunc(replicas, (*Partition).hasID)
	for _, r := range replicas {
		err := r.survey(ctx, p.progress.add)
		if refusal, ok := errors.AsType[refusal](err); ok {
			t.Refused = append(t.Refused, fmt.Sprintf("%s: %s", r.name(), refusal))
			continue
		} else if err != nil {
			return nil, err
		}
		if r.hasID() && r.topicID != replicas[identified].topicID {
			t.Refused = append(t.Refused, fmt.Sprintf("%s and %s belong to two topics of this name", replicas[identified].Directory, r.Directory))
		}
		if other := best[r.Number]; other == nil || r.outranks(other) {
			best[r.Number] = r
		}
		t.Compacted = t.Compacted || r.cleaned
	}
	for _, r := range replicas {
		// The notes of a replica that is passed over are not shown, but it may have been the best.
		if taken := best[r.Number]; len(t.Refused) == 0 && taken != r && r.flushed > max(r.End, taken.End) {
			taken.note("it ends at offset %d, but Kafka had flushed the replica in %s up to %d; files may be missing or cut short there", taken.End, r.Directory, r.flushed)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(best)) {
		t.Partitions = append(t.Partitions, best[number])
	}
	if missing := int(t.count()) - len(best); missing > 0 && len(t.Refused) == 0 {
		var first int32
		for best[first] != nil {
			first++
		}
		t.Refused = append(t.Refused, fmt.Sprintf("the source lacks %d of its first %d partitions; %s", missing, t.count(), addBrokerOf(name, first)))
	}
	return t, nil
}

// addBrokerOf tells the operator how to complete a source that lacks a partition.
func addBrokerOf(topic string, number int32) string {
	return fmt.Sprintf("name the log.dirs of every broker, including one that holds the directory %s", engine.PartitionName(topic, number))
}

// outranks compares two replicas. One whose records have all expired shows no
// leader epoch, so only its end can speak for it.
func (p *Partition) outranks(other *Partition) bool {
	if p.hasBatch && other.hasBatch {
		return cmp.Or(cmp.Compare(p.lastEpoch, other.lastEpoch), cmp.Compare(p.End, other.End)) > 0
	}
	return p.End > other.End || p.End == other.End && p.hasBatch
}

// count returns the least number of partitions that the topic can have had.
func (t *Topic) count() int32 {
	if len(t.Partitions) == 0 {
		return 0
	}
	return t.Partitions[len(t.Partitions)-1].Number + 1
}

// refusal is a fault of one partition, which does not end the import.
type refusal string

func (r refusal) Error() string { return string(r) }

func refusef(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

type progress struct {
	report      func(step string, done, total int64)
	step        string
	done, total int64
}

func (p *progress) begin(step string, total int64) {
	p.step, p.done, p.total = step, 0, total
	p.add(0)
}

func (p *progress) add(bytes int64) {
	if p.done = min(p.done+bytes, p.total); p.report != nil {
		p.report(p.step, p.done, p.total)
	}
}
