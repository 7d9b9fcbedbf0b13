package verify

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// Kind says what a finding means for the records.
type Kind string

const (
	// Note is worth knowing, and nothing is wrong.
	Note Kind = "note"
	// Damage is something that a repair may mend.
	Damage Kind = "damage"
	// Lost is records that neither tier holds.
	Lost Kind = "lost"
	// Repaired is something that a repair has done.
	Repaired Kind = "repaired"
)

// Finding is one located observation.
type Finding struct {
	Kind Kind `json:"kind"`
	// Slot is nil unless remote.slots is set.
	Slot      *int   `json:"slot,omitempty"`
	Partition string `json:"partition,omitempty"`
	// Where is a file, or a key below the store's prefix.
	Where   string   `json:"where,omitempty"`
	Offsets *Offsets `json:"offsets,omitempty"`
	Message string   `json:"message"`

	partition tiering.Partition
	// onMember marks damage to the disk of a member of a cluster.
	onMember bool
}

// Offsets is the range [Base, End). End is -1 if it is not known.
type Offsets struct {
	Base int64 `json:"base"`
	End  int64 `json:"end"`
}

func offsets(r remote.Range) *Offsets {
	if r.Base == r.End {
		return nil
	}
	return &Offsets{r.Base, r.End}
}

func (o Offsets) String() string {
	if o.End < 0 {
		return fmt.Sprintf("offsets from %d on", o.Base)
	}
	return fmt.Sprintf("offsets [%d, %d)", o.Base, o.End)
}

// Totals count what was read.
type Totals struct {
	Partitions     int64 `json:"partitions"`
	SegmentObjects int64 `json:"segment_objects"`
	TailObjects    int64 `json:"tail_objects"`
	LocalSegments  int64 `json:"local_segments"`
	Bytes          int64 `json:"bytes"`
}

func (t *Totals) add(more Totals) {
	t.Partitions += more.Partitions
	t.SegmentObjects += more.SegmentObjects
	t.TailObjects += more.TailObjects
	t.LocalSegments += more.LocalSegments
	t.Bytes += more.Bytes
}

// Report is the outcome of a run.
type Report struct {
	Checked     Totals `json:"checked"`
	DiskChecked bool   `json:"disk_checked"`
	// Cluster says that the store is a cluster's.
	Cluster bool `json:"cluster,omitempty"`
	// Findings are from before any repair.
	Findings []Finding `json:"findings"`
	Repair   *Repair   `json:"repair,omitempty"`
}

// Repair is what a repair did, and what a second check found.
type Repair struct {
	Actions   []Finding `json:"actions"`
	Remaining []Finding `json:"remaining"`
}

// Count returns how many findings of a kind hold at the end of the run.
func (r Report) Count(kind Kind) (n int) {
	final := r.Findings
	if r.Repair != nil {
		final = slices.Concat(r.Repair.Actions, r.Repair.Remaining)
	}
	for _, f := range final {
		if f.Kind == kind {
			n++
		}
	}
	return n
}

// findings collects from several goroutines.
type findings struct {
	mu   sync.Mutex
	list []Finding
}

func (fs *findings) add(f ...Finding) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.list = append(fs.list, f...)
}

func (fs *findings) merge(other *findings) { fs.add(other.inOrder()...) }

func (fs *findings) inOrder() []Finding {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return append([]Finding{}, fs.list...)
}

func (fs *findings) sorted() []Finding {
	list, slot := fs.inOrder(), func(f Finding) int { return *cmp.Or(f.Slot, new(-1)) }
	slices.SortStableFunc(list, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slot(a), slot(b)), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Where, b.Where))
	})
	return list
}
