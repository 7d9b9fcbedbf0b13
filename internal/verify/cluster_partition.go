package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// inTails reports whether a run lies in one of the tails that a cluster's manifest names.
func (r tailRun) inTails(view *manifest.View) bool {
	return slices.ContainsFunc(view.Tails, func(t manifest.TailRef) bool { return t.Node == r.tail.Node && t.Epoch >= r.tail.Epoch })
}

// checkClaim fails if a cluster's manifest, which is nil if it cannot be read,
// is missing or older than a leader that has written. Every leader claims it first.
func (p *partition) checkClaim(view *manifest.View, listing []remote.Object) error {
	var keyEpoch int64
	for _, o := range listing {
		epoch, _ := manifest.KeyEpoch(o.Key)
		keyEpoch = max(keyEpoch, epoch)
	}
	runs := p.tail.runs[p.id]
	p.lastEpoch = keyEpoch
	for _, r := range runs {
		p.lastEpoch = max(p.lastEpoch, int64(r.LeaderEpoch))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.cluster
	// The removal of a topic claims its manifests above any leader.
	if view != nil && (view.Deleted || view.WriterEpoch() == math.MaxInt32) {
		c.tombstones[p.id.Topic] = true
		return nil
	}
	if view != nil {
		p.lastEpoch = max(p.lastEpoch, view.WriterEpoch(), int64(view.Epochs.At(view.End)))
		for _, t := range view.Tails {
			c.namedTails[t.Node] = max(c.namedTails[t.Node], t.Epoch)
		}
	}
	c.lastEpoch = max(c.lastEpoch, p.lastEpoch)
	if view == nil {
		return nil
	}
	if len(view.Tails) == 0 && len(runs) > 0 {
		return remote.ErrNotFound
	}
	passed := keyEpoch > view.WriterEpoch() && len(view.Tails) > 0
	for _, r := range runs {
		passed = passed || !r.inTails(view) && r.End > view.End && int64(r.LeaderEpoch) > view.WriterEpoch()
	}
	if passed {
		p.view, p.logStart = view, view.LogStart
		return fmt.Errorf("%w: it has gone back to a version from before leader epoch %d", manifest.ErrCorrupt, p.lastEpoch)
	}
	return nil
}

// rebuildShared writes a cluster's manifest anew. It names every tail that holds
// anything of the partition, since whatever a leader ships stays in the log. The
// epoch is the last that was used, which any next leader's exceeds.
func (p *partition) rebuildShared(ctx context.Context) (manifest.Rebuilt, error) {
	// led has the last leader epoch that each node is known to have shipped in.
	led := map[int32]int64{}
	if p.view != nil {
		for i, t := range p.view.Tails {
			led[t.Node] = p.view.WriterEpoch() - int64(len(p.view.Tails)-1-i)
		}
	}
	var later record.Epochs
	for _, r := range p.tail.runs[p.id] {
		led[r.tail.Node] = max(led[r.tail.Node], int64(r.LeaderEpoch))
		if r.End > r.Base {
			later = later.Extend(record.Epochs{{Epoch: r.LeaderEpoch, Offset: r.Base}})
		}
	}
	members := p.lease.members
	if len(led) == 0 {
		// A manifest must name some node, as the one to wait for if etcd is lost.
		id := slices.Min(slices.Collect(maps.Keys(members)))
		if p.local != nil && members[p.disk.journal.Node] != nil {
			id = p.disk.journal.Node
		}
		led[id] = 0
	}
	var tails []manifest.TailRef
	for _, id := range slices.SortedFunc(maps.Keys(led), func(a, b int32) int { return cmp.Or(cmp.Compare(led[a], led[b]), cmp.Compare(a, b)) }) {
		if members[id] == nil {
			return manifest.Rebuilt{}, fmt.Errorf("node %d has joined meanwhile: %w", id, manifest.ErrSuperseded)
		}
		tails = append(tails, manifest.TailRef{Node: id, Epoch: members[id].node.Epoch})
	}
	o := p.manifestOptions()
	o.Epoch = p.lastEpoch
	return manifest.RebuildForCluster(ctx, o, tails, later)
}

// extendShared makes the manifest reach the member's disk, and has it take over
// what is sound in damaged tail objects. It stops at a hole in the tail: no
// replica evicts beyond the manifest's end, so the next leader ships the rest again.
func (p *partition) extendShared(ctx context.Context, claimed *manifest.Partition) error {
	end, needed := p.view.End, false
	if r := p.evicted(); r.Base < r.End {
		end, needed = r.End, true
		p.logStart = max(p.logStart, p.local.Bounds().LogStart)
		p.epochs = p.view.Epochs.Extend(p.local.Epochs().Between(r.Base, r.End)).Extend(p.epochs)
	}
	end = max(end, p.logStart)
	salvage := remote.Range{Base: end, End: end}
	for _, r := range p.held {
		if slices.Contains(p.tail.damaged, r.key) {
			salvage.End, needed = max(salvage.End, r.End), true
		}
	}
	if !needed {
		return nil
	}
	for b, err := range merge(salvage, p.fromDisk, p.fromTail(ctx)) {
		if _, isGap := errors.AsType[gap](err); isGap {
			break
		} else if err != nil {
			return err
		}
		end = b.EndOffset()
	}
	p.suspect()
	if err := claimed.Trim(p.logStart); err != nil || end <= claimed.View().End {
		return err
	}
	now := time.Now()
	return p.extend(ctx, claimed, hot.Segment{End: end, FirstAppend: now, LastAppend: now})
}
