package group

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/engine"
)

// claim reports whether this node coordinates a group, and in which leader
// epoch of the group's partition. It drops the members of any other epoch:
// another node may have run the group in between. The caller holds mu.
func (c *Coordinator) claim(name string) (epoch int32, ours bool) {
	if c.closed || !c.engine.Clustered() {
		return 0, !c.closed
	}
	// Without the topic, Coordinator would wait to create it. FindCoordinator does that.
	if _, err := c.engine.Topic(engine.OffsetsTopic); err == nil {
		var node int32
		node, epoch, err = c.engine.Offsets().Coordinator(name)
		ours = err == nil && node == c.engine.NodeID()
	}
	if g := c.groups[name]; g != nil && (!ours || g.epoch != epoch) {
		c.logger.Info("group's coordinator changed", "group", name, "members", len(g.members))
		c.drop(name, g)
	}
	return epoch, ours
}

// drop forgets a group, and sends its waiting members to look for its coordinator.
func (c *Coordinator) drop(name string, g *running) {
	for _, m := range g.members {
		m.refuse(time.Now(), kerr.NotCoordinator)
	}
	c.forget(name, g)
}

// dropMoved drops every group whose partition has had an election. The caller holds mu.
func (c *Coordinator) dropMoved() {
	for name := range c.groups {
		c.claim(name)
	}
}

// watch drops groups as soon as they move, since waiting members send no request that would.
func (c *Coordinator) watch(ctx context.Context) {
	for {
		changed := c.engine.Changed()
		c.mu.Lock()
		c.dropMoved()
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// takingOver reports whether this node of a cluster leads a partition of the
// offsets topic that it cannot read yet.
func (c *Coordinator) takingOver() bool {
	topic, err := c.engine.Topic(engine.OffsetsTopic)
	if err != nil || !c.engine.Clustered() {
		return false
	}
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	for n, log := range topic.Partitions {
		if _, err := log.Bounds(noWait); topic.Leads(int32(n)) && errors.Is(err, context.Canceled) {
			return true
		}
	}
	return false
}
