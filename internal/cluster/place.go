package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// adoptPatience is how long an empty etcd waits for the nodes that the bucket knows.
	adoptPatience = 30 * time.Second
	// maxFoundingGap makes a store's leader epochs outlast ten weeks of one process's tries.
	maxFoundingGap = 5 * time.Minute
	// Manifests of unplaced partitions are read so many at a time, and so many for one round of writes.
	manifestsAtOnce   = 32
	manifestsPerRound = 1024
)

// placer does the controller's work that needs the bucket.
type placer struct {
	n *Node
	// lastLeaders has, for unplaced partitions, what their manifests say.
	lastLeaders map[tiering.Partition]int32
	// waitingSince is when it first waited for a node, or zero.
	waitingSince time.Time
	// strangers are the records, as of then, of the nodes that are not members.
	strangers map[int32]remote.Version
	// foundings spaces the tries since a view last had the founding key, controller or not.
	foundings pause.Spacing
	// settled is the last view that left nothing to do.
	settled *view
}

func (n *Node) place() {
	p, warning := placer{n: n}, rate.Sometimes{Interval: warningRepeat}
	for {
		v, changed := n.mirror.view(), n.engine.Changed()
		if v.founding != nil {
			p.foundings = pause.Spacing{}
		}
		if !n.controls(v) {
			p = placer{n: n, foundings: p.foundings}
		} else if err := p.step(v); err != nil && n.engine.Err() == nil {
			warning.Do(func() { n.logger.Warn("placing partitions failed and will be retried", "error", err) })
			n.pause(controlInterval, nil, nil)
		}
		if !n.pause(controlInterval, v.replaced, changed) {
			return
		}
	}
}

func (p *placer) step(v *view) error {
	n, e := p.n, p.n.engine
	if v == p.settled {
		return nil
	}
	if v.founding == nil {
		return p.found(v)
	}
	// A partition is placed only after its topic was announced. So one whose
	// topic is not in the announced catalog has been deleted.
	before, topics := e.CatalogRevision(), e.Topics()
	if before != v.CatalogRevision || e.CatalogRevision() != before {
		return nil
	}
	var unplaced []tiering.Partition
	policies := map[[16]byte]replication.Policy{}
	for _, t := range topics {
		policies[t.ID] = policyOf(t)
		for i := range int32(len(t.Partitions)) {
			if id := (tiering.Partition{Topic: t.ID, Number: i}); v.Assignments[id].Version == 0 {
				unplaced = append(unplaced, id)
			}
		}
	}
	var writes []Write
	highest := v.founding.FirstEpoch
	for id, a := range v.Assignments {
		if _, live := policies[id.Topic]; !live {
			writes = append(writes, Write{Key: assignmentKey(id), Version: a.Version})
		}
		highest = max(highest, a.Epoch)
	}
	err := p.readManifests(unplaced)
	n.write(v, append(writes, p.placements(v, unplaced, policies)...))
	end := e.EpochEnd()
	switch {
	case err != nil || end == 0:
	case highest > end-engine.EpochBlock/2:
		_, err = e.ReserveEpochs()
	case len(unplaced) == 0 && len(writes) == 0:
		p.settled = v
	}
	return err
}

// found starts the cluster's keys, once no other node can be running. One that
// is, under another etcd or prefix, would find all its partitions taken.
//
// Even a try that fails may spend a block of leader epochs for good, so tries are spaced out.
func (p *placer) found(v *view) error {
	n, e := p.n, p.n.engine
	if !p.foundings.Due() {
		return nil
	}
	strangers, err := e.HeldNodes(n.ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(strangers, func(id int32, _ remote.Version) bool { _, member := v.Members.Find(id); return member })
	for id, version := range strangers {
		if seen, known := p.strangers[id]; seen != version {
			if p.strangers, p.waitingSince = strangers, time.Now(); known {
				return fmt.Errorf("node %d is running on this bucket, but is not in this etcd; check cluster.etcd and cluster.prefix", id)
			}
			n.logger.Info("etcd is empty; waiting for the nodes that the bucket knows", "nodes", slices.Sorted(maps.Keys(strangers)))
		}
	}
	if len(strangers) > 0 && time.Since(p.waitingSince) < max(adoptPatience, n.o.Engine.Lease) {
		return nil
	}
	first, err := e.ReserveEpochs()
	if err == nil {
		_, err = n.swap(n.ctx, v, Write{Key: foundingKey, Value: encode(founding{formatVersion, e.StoreID(), first})})
	}
	p.foundings.Tried(maxFoundingGap)
	return err
}

// readManifests finds the last leaders of the next so many partitions. A
// manifest that cannot be read keeps no other partition waiting.
func (p *placer) readManifests(unplaced []tiering.Partition) error {
	known := map[tiering.Partition]int32{}
	var unread []tiering.Partition
	for _, id := range unplaced {
		if last, ok := p.lastLeaders[id]; ok && last != replication.NoNode {
			known[id] = last
		} else if len(unread) < manifestsPerRound {
			unread = append(unread, id)
		}
	}
	ctx, cancel := context.WithTimeout(p.n.ctx, adoptPatience)
	defer cancel()
	lasts, read := make([]int32, len(unread)), make([]bool, len(unread))
	var g errgroup.Group
	g.SetLimit(manifestsAtOnce)
	for i, id := range unread {
		g.Go(func() (err error) {
			lasts[i], err = p.n.engine.LastLeader(ctx, id)
			read[i] = err == nil
			return err
		})
	}
	err := g.Wait()
	for i, id := range unread {
		if read[i] {
			known[id] = lasts[i]
		}
	}
	p.lastLeaders = known
	return err
}

func (p *placer) placements(v *view, unplaced []tiering.Partition, policies map[[16]byte]replication.Policy) (writes []Write) {
	if len(unplaced) == 0 {
		p.waitingSince = time.Time{}
		return nil
	}
	c := replication.NewController(v.Members, maps.Values(v.Assignments))
	for _, id := range unplaced {
		last, known := p.lastLeaders[id]
		_, running := v.Members.Find(last)
		switch {
		case !known:
		case last == replication.NoNode:
			if a, ok := c.Create(policies[id.Topic], v.founding.FirstEpoch); ok {
				writes = append(writes, assignmentWrite(id, a))
			}
		case !running && p.waitingSince.IsZero():
			p.waitingSince = time.Now()
			p.n.logger.Warn("partitions wait for the nodes that led them last, and then go on from the bucket", "node", last, "for", adoptPatience)
		case running || time.Since(p.waitingSince) >= adoptPatience:
			writes = append(writes, assignmentWrite(id, c.Adopt(policies[id.Topic], v.founding.FirstEpoch, last)))
		}
	}
	return writes
}
