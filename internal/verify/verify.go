// Package verify checks a node's disk and bucket against their manifests and
// checksums, and repairs each from the other.
//
// A check changes nothing: it only reads the bucket, and it opens the disk's
// logs through a file system that keeps their writes in memory. A repair checks
// first, borrows the lease of each store that needs work, and checks again what
// it has touched. It never deletes what it cannot read, but sets it aside.
//
// In a cluster's store a repair needs every node stopped, and mends only the bucket.
package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// Options say what to verify.
type Options struct {
	// Node is the configuration with which the node is served.
	Node   engine.Options
	Repair bool
	// DisksLost lets a repair make a cluster's catalog from the bucket's folders, under a new store id.
	DisksLost bool
	// Progress, unless nil, is told how many bytes of a step are done. Calls do not overlap.
	Progress func(step string, done, total int64)
}

// run is what the stores of one call share.
type run struct {
	Options
	client *remote.Client
	disk   *disk
}

// Run verifies every store under the bucket's prefix, and the disk. An error
// means that it could not finish; the report then has what it found so far.
func Run(ctx context.Context, o Options) (report Report, err error) {
	if o.Node, err = o.Node.Resolved(); err != nil {
		return report, err
	}
	if o.Repair && o.Node.ReadOnly {
		return report, fmt.Errorf("repair the store with its writer's configuration: %w", tiering.ErrReadOnly)
	}
	r := &run{Options: o, client: remote.NewClient(o.Node.Bucket, remote.ClientOptions{Logger: o.Node.Logger, NoFencing: o.Node.NoFencing})}
	found := new(findings)
	if r.disk, err = openDisk(o, found); err != nil {
		return report, err
	}
	defer r.disk.unlock()

	stores, err := r.checkStores(ctx, found)
	for _, s := range stores {
		report.Checked.add(s.checked)
		report.Cluster = report.Cluster || s.cluster != nil
	}
	if err == nil {
		r.disk.checkJournal(found, report.Cluster)
		r.disk.adviseMember(found)
	}
	report.Findings, report.DiskChecked = found.sorted(), r.disk.held
	if err != nil || !o.Repair {
		return report, err
	}

	repairs, remaining := new(findings), new(findings)
	report.Repair = new(Repair)
	defer func() { *report.Repair = Repair{Actions: repairs.inOrder(), Remaining: remaining.sorted()} }()
	for _, s := range stores {
		if err := s.repairAndRecheck(ctx, repairs, remaining); err != nil {
			return report, s.named(err)
		}
	}
	// Only a member's own journal has the id by which its cluster knows the disk.
	if !report.Cluster || r.disk.journal.Sequence > 0 {
		if err := r.disk.mendJournal(repairs); err != nil {
			return report, err
		}
	}
	r.disk.checkJournal(remaining, report.Cluster)
	r.disk.adviseMember(remaining)
	return report, nil
}

// checkStores checks the store in each slot that has one.
func (r *run) checkStores(ctx context.Context, found *findings) (stores []*store, err error) {
	slots := []int{manifest.NoSlot}
	if r.Node.Slots > 0 {
		slots = make([]int, r.Node.Slots)
		for i := range slots {
			slots[i] = i
		}
	}
	if j := r.disk.journal; j.Known() && (j.Slot < slots[0] || j.Slot > slots[len(slots)-1]) {
		return nil, fmt.Errorf("%w: it was written with another value of remote.slots", engine.ErrOtherStore)
	}
	for _, slot := range slots {
		s := r.newStore(slot)
		err := s.check(ctx, nil)
		found.merge(s.found)
		if errors.Is(err, ErrNoStore) {
			continue
		}
		if stores = append(stores, s); err != nil {
			return stores, s.named(err)
		}
	}
	if len(stores) == 0 {
		return nil, fmt.Errorf("%w; check remote.url and remote.slots", ErrNoStore)
	}
	return stores, nil
}
