package cluster

import (
	"maps"
	"time"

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
)

func (n *Node) controls(v *view) bool {
	return v.controller == n.o.NodeID && n.session.settled() && v.check(n.session.store) == nil
}

// write makes what writes it can. Whoever calls it works them out again from
// the next view, so a failure needs only a pause.
func (n *Node) write(v *view, writes []Write) {
	if len(writes) > 0 {
		if _, err := n.swap(n.ctx, v, writes...); err != nil {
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
			n.write(v, writes)
		}
		if !n.pause(controlInterval, v.replaced, changed) {
			return
		}
	}
}

// propose stores what the node's leaders make of their followers.
func (n *Node) propose() {
	for {
		// The mirror's view may be of a later etcd than the leaders' assignments.
		v := n.assigned.Load()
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
		if n.write(v, writes); !n.pause(interval, changed, nil) {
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
			n.write(v, []Write{{Key: catalogKey, Value: encode(own), Version: v.catalogVersion}})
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
