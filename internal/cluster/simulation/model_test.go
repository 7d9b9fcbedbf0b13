package simulation

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
)

// level is what has been promised of a record.
type level int

const (
	nothing level = iota
	// visible records were shown to a reader, so min.insync.replicas hold them.
	visible
	// acknowledged ones were acknowledged with acks=all.
	acknowledged
	inBucket
)

// topic is a topic's settings as far as the model needs them.
type topic struct {
	name, durability   string
	id                 manifest.TopicID
	size               int32
	factor, minInSync  int
	unclean, compacted bool
	// A busy topic is written so often, and rolled so seldom, that its tail objects have to be carried.
	busy bool
	// keep, unless 0, is retention.records.
	keep int64
	// copies is the fewest disks on which a commit has ever had to be.
	copies int
}

func (t *topic) replicate(o settings.Overrides) error {
	o["replication.factor"], o["min.insync.replicas"] = fmt.Sprint(t.factor), fmt.Sprint(min(t.factor, t.minInSync))
	o["unclean.leader.election.enable"] = fmt.Sprint(t.unclean)
	return nil
}

// place is a position in a partition.
type place struct {
	offset int64
	epoch  int32
}

// term is one leadership, as the leader saw it. The zero term is a look at the bucket.
type term struct {
	by    *process
	epoch int32
}

// entry is a record that a producer tried to append.
type entry struct {
	p         *partition
	id        int
	key       string
	tombstone bool

	// place and from are known once it has been acknowledged or read.
	place
	from    term
	level   level
	ackedAt time.Time
	mishaps
}

// mishaps are what has happened since a record was first sent, or all replicas were last in sync.
type mishaps struct {
	// wipes counts the disks that were lost, and failures those that could not be written.
	wipes, failures int
	powerLost       bool
}

// survived reports whether a copy must be left. A disk that fails gives up its copy unless that is the last.
func (m mishaps) survived(copies int) bool { return m.wipes == 0 || m.wipes+m.failures < copies }

// befall records a mishap.
func (w *world) befall(note func(*mishaps)) {
	note(&w.group.mishaps)
	w.eachEntry(func(e *entry) { note(&e.mishaps) })
}

// atStart returns the mishaps of a new record. An orphan's copy is lost before it is made.
func (w *world) atStart() (m mishaps) {
	if w.orphan.Load() != nil {
		m.wipes++
	}
	for _, p := range w.running() {
		if p.failing.Load() {
			m.failures++
		}
	}
	return m
}

func (e *entry) String() string {
	return fmt.Sprintf("record %d (key %s, tombstone %t, at %v, level %d, from epoch %d)", e.id, e.key, e.tombstone, e.place, e.level, e.from.epoch)
}

func (e *entry) value() []byte {
	if e.tombstone {
		return nil
	}
	return bytes.Repeat(fmt.Append(nil, e.id, " "), 1+e.id%30)
}

// owed reports whether the log must hold e: it was promised, and nothing since excuses its loss.
func (e *entry) owed() bool {
	if e.level == nothing || e.level == inBucket {
		return e.level == inBucket
	}
	t := e.p.topic
	unsynced := t.durability == "page-cache" || e.level == visible && t.copies == 1
	return e.survived(t.copies) && e.from.epoch >= e.p.uncleanIn &&
		(!e.powerLost || !unsynced || e.from.epoch >= e.p.recoveredIn)
}

// partition is what has been promised of one partition.
type partition struct {
	topic  *topic
	number int32
	// stored returns what etcd holds.
	stored func() replication.Assignment

	// entries are in the order in which they were sent, one at a time.
	entries []*entry
	byID    map[int]*entry
	// at is the record that was found at each position. There is never a second.
	at map[place]*entry
	// promisedAt is the record that was last promised at each offset.
	promisedAt map[int64]*entry

	// uncleanAsked is set once an operator has asked for an unclean election.
	uncleanAsked bool
	// uncleanIn is the epoch of the last one, and recoveredIn of the last leader that had not stayed in sync.
	uncleanIn, recoveredIn int32
	// trimmedTo is the highest log start that a trim has asked for, and mustStartAt one that was promised to last.
	trimmedTo, mustStartAt int64
}

func newPartition(t *topic, n int32) *partition {
	return &partition{topic: t, number: n, byID: map[int]*entry{}, at: map[place]*entry{}, promisedAt: map[int64]*entry{}}
}

func (p *partition) String() string { return fmt.Sprintf("%s-%d", p.topic.name, p.number) }

func (p *partition) key() string { return fmt.Sprintf("partitions/%s/%d", p.topic.id, p.number) }

// elected notes what a change of assignment excuses.
func (p *partition) elected(old, a replication.Assignment) {
	if old.Version == 0 {
		p.uncleanIn = a.Epoch // etcd is new
	}
	if a.Epoch == old.Epoch || !a.Recover {
		return
	}
	p.recoveredIn = a.Epoch
	held := slices.ContainsFunc(slices.Concat(old.InSync, old.Eligible), func(r replication.Replica) bool { return r.Disk == a.InSync[0].Disk })
	if !held && (p.topic.unclean || p.uncleanAsked) {
		p.uncleanIn = a.Epoch
	}
}

// found notes that a leader has acknowledged or shown an entry.
func (p *partition) found(e *entry, at place, from term, promised level) error {
	if other := p.at[at]; other != nil && other != e {
		return fmt.Errorf("%v: records %d and %d are both at %v", p, other.id, e.id, at)
	}
	p.at[at] = e
	if p.topic.durability == "bucket" {
		promised = inBucket
	}
	if !e.owed() {
		e.place, e.from, e.level = at, from, promised
	} else if e.place == at {
		if e.from.by == nil {
			e.from = from
		}
		e.level = max(e.level, promised)
	} else if again := (entry{p: p, from: from, level: promised, mishaps: e.mishaps}); again.owed() && e.offset >= p.trimmedTo {
		return fmt.Errorf("%v: %v is also at %v", p, e, at)
	}
	if !e.owed() {
		return nil
	}
	if other := p.promisedAt[e.offset]; other != nil && other != e && other.offset == e.offset && other.owed() {
		return fmt.Errorf("%v: one offset has both %v and %v", p, other, e)
	}
	p.promisedAt[e.offset] = e
	return nil
}

func (w *world) eachEntry(visit func(*entry)) {
	w.locked(func() {
		for _, p := range w.partitions {
			for _, e := range p.entries {
				visit(e)
			}
		}
	})
}

// credit raises what is promised of the entries that were acknowledged within a
// time: by any leader, or by the one that a partition has in terms.
func (w *world) credit(to level, since, until time.Time, terms map[*partition]term) {
	w.eachEntry(func(e *entry) {
		if !e.ackedAt.IsZero() && !e.ackedAt.Before(since) && !e.ackedAt.After(until) && (terms == nil || terms[e.p] == e.from) {
			e.level = max(e.level, to)
		}
	})
}

// sighting is an entry as one read found it.
type sighting struct {
	*entry
	at place
}

// compare checks a whole log against what was owed before it was read.
func (p *partition) compare(start int64, log []sighting, owed []*entry) error {
	if start < p.mustStartAt || start > p.trimmedTo {
		return fmt.Errorf("%v starts at %d, outside %d to %d", p, start, p.mustStartAt, p.trimmedTo)
	}
	present := map[*entry]bool{}
	newest := map[string]sighting{}
	next, last := start, 0
	for _, s := range log {
		if s.at.offset < next || s.at.offset > next && !p.topic.compacted {
			return fmt.Errorf("%v: expected offset %d, but read %v", p, next, s.at)
		}
		if s.id <= last {
			return fmt.Errorf("%v: record %d at %v is repeated or out of order", p, s.id, s.at)
		}
		next, last, present[s.entry], newest[s.key] = s.at.offset+1, s.id, true, s
	}
	for _, e := range owed {
		switch n, ok := newest[e.key]; {
		case present[e] || e.offset < start || !e.owed():
		case !p.topic.compacted:
			return fmt.Errorf("%v, which ends at %d, has lost %v", p, next, e)
		case ok && n.id < e.id:
			return fmt.Errorf("%v: %v is gone, and the older record %d is the key's newest", p, e, n.id)
		case !ok && !slices.ContainsFunc(p.entries, func(o *entry) bool { return o.tombstone && o.key == e.key && o.id >= e.id }):
			return fmt.Errorf("%v has lost the key of %v", p, e)
		}
	}
	return nil
}
