package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/record"
)

// Kafka's newest versions of a commit's key and value. Keys of higher versions
// are other kinds of record, such as a group's members.
const (
	commitKeyVersion   = 1
	commitValueVersion = 4
)

// Group is a consumer group's positions in the imported partitions.
type Group struct {
	Name    string    `json:"name"`
	Commits []*Commit `json:"commits"`
}

// Commit is a group's position in one partition.
type Commit struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	// Kept says that the node already has a position, which stays.
	Kept bool `json:"kept"`

	metadata string
}

type commitKey struct {
	group, topic string
	partition    int32
}

// readGroups finds the last committed offset of each group in each of the plan's partitions.
// It refuses a topic, of those wanted, if a commit shows that the source lacks one of its partitions.
func (p *Plan) readGroups(ctx context.Context, offsets *Topic, wanted []string) error {
	p.GroupsRefused = offsets.Refused
	topics := map[string]*Topic{}
	for _, t := range p.Topics {
		topics[t.Name] = t
	}
	commits := map[commitKey]*Commit{}
	for _, part := range offsets.Partitions {
		for _, note := range part.Notes { // The plan does not list this topic.
			p.Notes = append(p.Notes, part.name()+": "+note)
		}
		found := map[commitKey]*Commit{}
		err := part.eachRecord(ctx, func(r record.Record) error { return applyCommit(r, topics, found) })
		if refusal, ok := errors.AsType[refusal](err); ok {
			p.GroupsRefused = append(p.GroupsRefused, fmt.Sprintf("%s: %s", part.name(), refusal))
			continue
		} else if err != nil {
			return err
		}
		maps.Copy(commits, found)
	}
	for _, key := range slices.SortedFunc(maps.Keys(commits), func(a, b commitKey) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
	}) {
		if len(wanted) > 0 && !slices.Contains(wanted, key.topic) || key.topic == offsets.Name || slices.Contains(internalTopics, key.topic) {
			continue
		}
		t := topics[key.topic]
		if t == nil {
			t = &Topic{Name: key.topic, Partitions: []*Partition{}}
			topics[t.Name], p.Topics = t, append(p.Topics, t)
		}
		if key.partition >= t.count() && len(t.Refused) == 0 {
			t.Refused = append(t.Refused, fmt.Sprintf("group %q has a position in partition %d, which the source lacks; %s", key.group, key.partition, addBrokerOf(t.Name, key.partition)))
		}
		if offset := commits[key].Offset; len(t.Refused) == 0 && offset > t.Partitions[key.partition].End {
			t.Partitions[key.partition].note("group %q is at offset %d, past the end, and goes on at the end; another replica may hold more records", key.group, offset)
		}
		if len(p.Groups) == 0 || p.Groups[len(p.Groups)-1].Name != key.group {
			p.Groups = append(p.Groups, &Group{Name: key.group})
		}
		g := p.Groups[len(p.Groups)-1]
		g.Commits = append(g.Commits, commits[key])
	}
	p.dropRefusedCommits()
	return nil
}

func (p *Partition) eachRecord(ctx context.Context, visit func(record.Record) error) error {
	for b, err := range p.imported(ctx, p.segments) {
		if err != nil {
			return err
		}
		for r, err := range b.Records() {
			if err == nil {
				err = visit(r)
			}
			if err != nil {
				return refusef("the batch at offset %d: %v", b.BaseOffset(), err)
			}
		}
	}
	return nil
}

func applyCommit(r record.Record, topics map[string]*Topic, commits map[commitKey]*Commit) error {
	var k kmsg.OffsetCommitKey
	if k.ReadFrom(r.Key) != nil || k.Version < 0 || k.Version > commitKeyVersion {
		return nil
	}
	key := commitKey{k.Group, k.Topic, k.Partition}
	if delete(commits, key); r.Value == nil || k.Partition < 0 {
		return nil
	}
	var v kmsg.OffsetCommitValue
	if v.ReadFrom(r.Value) != nil || v.Version < 0 || v.Version > commitValueVersion {
		return fmt.Errorf("a commit of group %q has an unknown format", k.Group)
	}
	if t := topics[k.Topic]; t == nil || !t.supersedes(v.TopicID) {
		commits[key] = &Commit{Topic: k.Topic, Partition: k.Partition, Offset: v.Offset, metadata: v.Metadata}
	}
	return nil
}

// supersedes reports whether an id is that of an earlier topic of the same name.
func (t *Topic) supersedes(id [16]byte) bool {
	i := slices.IndexFunc(t.Partitions, (*Partition).hasID)
	return id != [16]byte{} && i >= 0 && t.Partitions[i].topicID != id
}

func (p *Plan) dropRefusedCommits() {
	refused := map[string]bool{}
	for _, t := range p.Topics {
		refused[t.Name] = len(t.Refused) > 0
	}
	p.Groups = slices.DeleteFunc(p.Groups, func(g *Group) bool {
		g.Commits = slices.DeleteFunc(g.Commits, func(c *Commit) bool { return refused[c.Topic] })
		return len(g.Commits) == 0
	})
}

// compare marks the positions that the node has already. They are those of an
// earlier run, or later ones, so a second import never moves a group back.
func (g *Group) compare(ctx context.Context, e *engine.Engine) error {
	have, err := e.Offsets().Fetch(ctx, g.Name)
	known := map[commitKey]bool{}
	for _, c := range have {
		known[commitKey{g.Name, c.Topic, c.Partition}] = true
	}
	for _, c := range g.Commits {
		c.Kept = known[commitKey{g.Name, c.Topic, c.Partition}]
	}
	return err
}

// commit leaves out Kafka's leader epochs, so that the node takes its own from the log.
func (g *Group) commit(ctx context.Context, e *engine.Engine) error {
	var commits []engine.Commit
	for _, c := range g.Commits {
		if !c.Kept {
			commits = append(commits, engine.Commit{Topic: c.Topic, Partition: c.Partition, Offset: c.Offset, Epoch: -1, Metadata: c.metadata})
		}
	}
	return e.Offsets().Commit(ctx, g.Name, commits...)
}
