package cluster

import (
	"context"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// controlInterval is how often the controller looks again without a change.
	controlInterval = time.Second
	// proposeInterval is how often a leader looks at its followers, and
	// handoverInterval how often while appends wait for a handover.
	proposeInterval  = 200 * time.Millisecond
	handoverInterval = 10 * time.Millisecond
	// catalogInterval is how often the controller looks for a change that was never announced.
	catalogInterval = 30 * time.Second
	// adoptPatience is how long a partition that etcd does not know waits for its last leader.
	adoptPatience = 30 * time.Second
	// Manifests of unplaced partitions are read so many at a time, and so many for one round of writes.
	manifestsAtOnce   = 32
	manifestsPerRound = 1024
)

func (n *Node) controls(v *view) bool {
	return v.controller == n.o.NodeID && n.session.settled() && v.check(n.session.store) == nil
}

// write makes what writes it can. Whoever calls it works them out again from
// the next view, so a failure needs only a pause.
func (n *Node) write(writes []Write) {
	if len(writes) > 0 {
		if _, err := n.swap(n.ctx, writes...); err != nil {
			n.pause(retryPause, nil, nil)
		}
	}
}

func policyOf(t *engine.Topic) replication.Policy {
	s := t.Settings
	return replication.Policy{Factor: int(s.ReplicationFactor), MinInSync: int(s.MinInSync), Unclean: s.UncleanElection}
}

// control holds the elections and steers reassignments, while the node is the
// controller. It never waits for the bucket.
func (n *Node) control() {
	rebalanced := time.Now()
	for {
		v, changed := n.mirror.view(), n.engine.Changed()
		if n.controls(v) {
			c := replication.NewController(v.Members, maps.Values(v.Assignments))
			if c.Rebalance = n.o.Rebalance > 0 && time.Since(rebalanced) >= n.o.Rebalance; c.Rebalance {
				rebalanced = time.Now()
			}
			var writes []Write
			for p, a := range v.Assignments {
				// A topic that this node has yet to learn of still needs a leader.
				policy := replication.Policy{Factor: len(a.Replicas), MinInSync: a.MinInSync}
				if t, err := n.engine.TopicByID(p.Topic); err == nil {
					policy = policyOf(t)
				}
				if next := c.Next(a, policy); !next.Equal(a) {
					writes = append(writes, assignmentWrite(p, next))
				}
			}
			n.write(writes)
		}
		if !n.pause(controlInterval, v.replaced, changed) {
			return
		}
	}
}

// propose stores what the node's leaders make of their followers.
func (n *Node) propose() {
	for {
		changed, members, interval := n.engine.Changed(), n.engine.Members(), proposeInterval
		var writes []Write
		for _, t := range n.engine.Topics() {
			for i, log := range t.Partitions {
				leading := log.Leading()
				if leading == nil {
					continue
				}
				if t.Assignment(int32(i)).Successor != replication.NoNode {
					interval = handoverInterval
				}
				if next, due := leading.Propose(members); due {
					writes = append(writes, assignmentWrite(tiering.Partition{Topic: t.ID, Number: int32(i)}, next))
				}
			}
		}
		if n.write(writes); !n.pause(interval, changed, nil) {
			return
		}
	}
}

// shareCatalog announces the node's revision of the catalog, or fetches a newer one.
func (n *Node) shareCatalog() {
	read, warning := time.Now(), rate.Sometimes{Interval: warningRepeat}
	for {
		v, changed := n.mirror.view(), n.engine.Changed()
		switch own := n.engine.CatalogRevision(); {
		case own > v.CatalogRevision:
			n.write([]Write{{Key: catalogKey, Value: encode(own), Version: v.catalogVersion}})
		case own < v.CatalogRevision || n.controls(v) && time.Since(read) >= catalogInterval:
			read = time.Now()
			if err := n.engine.RefreshCatalog(n.ctx); err != nil && n.engine.Err() == nil {
				warning.Do(func() { n.logger.Warn("reading the catalog failed and will be retried", "error", err) })
				n.pause(controlInterval, nil, nil)
			}
		}
		if !n.pause(controlInterval, v.replaced, changed) {
			return
		}
	}
}

// placer does the controller's work that needs the bucket.
type placer struct {
	n *Node
	// lastLeaders has, for unplaced partitions, what their manifests say.
	lastLeaders map[tiering.Partition]int32
	// waitingSince is when it first waited for a last leader, or zero.
	waitingSince time.Time
}

func (n *Node) place() {
	p, warning := placer{n: n}, rate.Sometimes{Interval: warningRepeat}
	for {
		v, changed := n.mirror.view(), n.engine.Changed()
		if !n.controls(v) {
			p = placer{n: n}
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
	if v.founding == nil {
		first, err := e.ReserveEpochs()
		if err == nil {
			_, err = n.swap(n.ctx, Write{Key: foundingKey, Value: encode(founding{formatVersion, e.StoreID(), first})})
		}
		return err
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
	n.write(append(writes, p.placements(v, unplaced, policies)...))
	if end := e.EpochEnd(); err == nil && end > 0 && highest > end-engine.EpochBlock/2 {
		_, err = e.ReserveEpochs()
	}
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
