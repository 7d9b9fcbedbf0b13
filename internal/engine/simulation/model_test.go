package simulation

import (
	"fmt"
	"slices"
	"time"
)

// level is what a record has been promised to survive.
type level int

const (
	nothing level = iota
	kill
	powerLoss
	diskLoss
)

// place is a position in a partition.
type place struct {
	offset int64
	epoch  int32
}

// entry is a record that the simulation tried to append.
type entry struct {
	id        int
	key       string
	tombstone bool
	triedAt   time.Time
	// The rest is known once it has been acknowledged or read.
	place
	placed   bool
	survives level
	ackedAt  time.Time
	by       *process
}

func (e *entry) String() string {
	return fmt.Sprintf("record %d (key %s, offset %d, epoch %d, level %d)", e.id, e.key, e.offset, e.epoch, e.survives)
}

// partition is what has been promised of one partition.
type partition struct {
	topic   *topic
	number  int32
	entries map[int]*entry
	// promised are the entries that the log must hold, oldest first.
	promised []*entry
	// at is the record that was found at each position. There is never a second.
	at map[place]*entry
	// lastAt is the record of the highest leader epoch at each offset.
	lastAt map[int64]*entry
	// reach is an end that the log has never passed.
	reach int64
	// trimmedTo is the highest log start that a trim has asked for.
	trimmedTo int64
	// mustStartAt is a trim that was promised to last.
	mustStartAt int64
	// reader is the last record that a long-lived consumer has seen.
	reader *entry
	// committed has the positions that were ever committed for a group.
	committed []*entry
	// commit is the record before the last acknowledged commit, and flushedCommit
	// that before the last one that the bucket has.
	commit, flushedCommit *entry
}

func (p *partition) String() string { return fmt.Sprintf("%s-%d", p.topic.name, p.number) }

const keepRecords, keepBytes, keepMillis = 10, 2000, 8000

var limits = map[string]int{"retention.records": keepRecords, "retention.bytes": keepBytes, "retention.ms": keepMillis}

// topic is a topic's settings as far as the model needs them.
type topic struct {
	name       string
	durability string
	compacted  bool
	// limit names the retention setting that the topic has, if any.
	limit      string
	partitions []*partition
}

func (t *topic) reset(partitions int32) {
	t.partitions = nil
	for n := range partitions {
		t.partitions = append(t.partitions, &partition{topic: t, number: n, entries: map[int]*entry{}, at: map[place]*entry{}, lastAt: map[int64]*entry{}})
	}
}

// acknowledgement is the first table of the design's promises.
func (t *topic) acknowledgement(all bool) level {
	switch {
	case t.durability == "bucket":
		return diskLoss
	case t.durability == "disk" && all:
		return powerLoss
	default:
		return kill
	}
}

// locate records where an entry is, and fails if it or that place is known otherwise.
func (p *partition) locate(e *entry, at place) error {
	if e.placed && e.place != at {
		return fmt.Errorf("%v: %v is also at %v", p, e, at)
	}
	if other := p.at[at]; other != nil && other != e {
		return fmt.Errorf("%v: %v and record %d have one position", p, other, e.id)
	}
	e.place, e.placed, p.at[at] = at, true, e
	if last := p.lastAt[at.offset]; last == nil || last.epoch < at.epoch {
		p.lastAt[at.offset] = e
	}
	return nil
}

func (p *partition) promise(e *entry, survives level, by *process) {
	if e.survives == nothing {
		p.promised = append(p.promised, e)
		e.ackedAt, e.by = time.Now(), by
	}
	e.survives = max(e.survives, survives)
}

// forgive withdraws the promises that an event may have broken.
func (p *partition) forgive(lost func(*entry) bool) {
	p.promised = slices.DeleteFunc(p.promised, func(e *entry) bool {
		if lost(e) {
			e.survives = nothing
		}
		return e.survives == nothing
	})
}

// compare checks a whole log, whose start is given, against the promises.
func (p *partition) compare(start int64, log []*entry) error {
	if start < p.mustStartAt || (start > p.trimmedTo && p.topic.limit == "") {
		return fmt.Errorf("%v starts at %d, outside %d to %d", p, start, p.mustStartAt, p.trimmedTo)
	}
	present := map[*entry]bool{}
	newest := map[string]*entry{}
	next := start
	for _, e := range log {
		if e.offset < next || (e.offset > next && !p.topic.compacted) {
			return fmt.Errorf("%v: expected offset %d, but read %v", p, next, e)
		}
		next, present[e], newest[e.key] = e.offset+1, true, e
	}
	for _, e := range p.promised {
		switch n := newest[e.key]; {
		case present[e]:
		case e.offset < start:
			if !p.mayHaveGone(e) {
				return fmt.Errorf("%v: %v has expired early", p, e)
			}
		case !p.topic.compacted:
			return fmt.Errorf("%v has lost %v", p, e)
		case n != nil && n.offset < e.offset:
			return fmt.Errorf("%v: %v is gone, and the older %v is the key's newest", p, e, n)
		case n == nil && !p.deletedSince(e):
			return fmt.Errorf("%v has lost the key of %v", p, e)
		}
	}
	return nil
}

// deletedSince reports whether e or a later record is a tombstone for e's key,
// and has not given up its offset to a newer record.
func (p *partition) deletedSince(e *entry) bool {
	for _, other := range p.entries {
		if other.tombstone && other.key == e.key && other.id >= e.id {
			if !other.placed || p.lastAt[other.offset] == other {
				return true
			}
		}
	}
	return false
}

// mayHaveGone reports whether a trim or the delete policy allows e to be below the log start.
func (p *partition) mayHaveGone(e *entry) bool {
	const overhead = 100 // more than a batch of one record adds to its value
	var later int
	for _, other := range p.entries {
		if other.id > e.id {
			later += overhead + len(other.value())
		}
	}
	return e.offset < p.trimmedTo ||
		(p.topic.limit == "retention.records" && p.reach-e.offset > keepRecords) ||
		(p.topic.limit == "retention.bytes" && later >= keepBytes) ||
		(p.topic.limit == "retention.ms" && time.Since(e.triedAt) >= keepMillis*time.Millisecond)
}
