package replication

import (
	"iter"
	"slices"
)

// Policy is what a topic's settings ask of its partitions.
type Policy struct {
	Factor int
	// MinInSync is lowered to Factor, or to the number of replicas that an operator
	// chose. It is not lowered for want of members.
	MinInSync int
	// Unclean allows a leader that may lack committed records, rather than none.
	Unclean bool
}

func (p Policy) minInSync(a Assignment) int {
	factor := p.Factor
	if a.Manual {
		factor = len(a.goal())
	}
	return min(p.MinInSync, factor)
}

// goal returns the replicas as they will be after any reassignment.
func (a Assignment) goal() []int32 {
	if a.Target != nil {
		return a.Target
	}
	return a.Replicas
}

// Controller works out assignments for one set of members.
type Controller struct {
	// Rebalance asks leaders to hand over to the preferred ones.
	Rebalance bool

	members Members
	// holds and prefers count each node's replicas, and those that come first.
	holds, prefers map[int32]int
	// heirs counts the partitions by their first two replicas.
	heirs      map[[2]int32]int
	partitions int
}

// NewController takes the members, and every assignment that there is.
func NewController(ms Members, all iter.Seq[Assignment]) *Controller {
	c := &Controller{members: ms, holds: map[int32]int{}, prefers: map[int32]int{}, heirs: map[[2]int32]int{}}
	for a := range all {
		c.count(a.goal(), 1)
	}
	return c
}

// count adds a partition's replicas to the tallies, or with -1 takes them off.
func (c *Controller) count(replicas []int32, n int) {
	for _, node := range replicas {
		c.holds[node] += n
	}
	if len(replicas) > 0 {
		c.prefers[replicas[0]] += n
		c.partitions += n
	}
	if len(replicas) > 1 {
		c.heirs[[2]int32(replicas)] += n
	}
}

// Create places a partition that has never been written. It reports false if
// every member is leaving.
func (c *Controller) Create(p Policy, epoch int32) (Assignment, bool) {
	a := Assignment{Epoch: epoch, Successor: NoNode}
	if c.fill(&a, p.Factor); len(a.Replicas) == 0 {
		return a, false
	}
	for _, node := range a.Replicas {
		m, _ := c.members.Find(node)
		a.InSync = append(a.InSync, m.Replica)
	}
	a.Leader, a.MinInSync = a.Replicas[0], p.minInSync(a)
	return a, true
}

// Adopt places a partition that only the bucket knows. The node that led it
// last leads again if it is a member, since its disk may hold more than the bucket.
func (c *Controller) Adopt(p Policy, epoch, last int32) Assignment {
	a := Assignment{Leader: NoNode, Epoch: epoch, Successor: NoNode}
	if _, running := c.members.Find(last); !running {
		c.fill(&a, p.Factor)
	}
	if a.Replicas == nil {
		a.Replicas = []int32{last}
		c.count(a.Replicas, 1)
	}
	return c.Next(a, p)
}

// Next returns what an assignment should become, which is often what it is.
func (c *Controller) Next(a Assignment, p Policy) Assignment {
	ms := c.members
	wiped := without(slices.Concat(a.InSync, a.Eligible), func(r Replica) bool { return !ms.lostDisk(r) })
	a.forget(ms.lostDisk)
	if r, ok := a.inSync(a.Leader); !ok || !ms.running(r) {
		a.elect(ms, p.Unclean, wiped)
	}
	if a.Leader != NoNode {
		a.demote(func(r Replica) bool { return !ms.running(r) })
	}
	if !a.Manual {
		a.Target = nil
		if c.fill(&a, p.Factor); len(a.Replicas) > p.Factor {
			current := without(a.Replicas, a.behind)
			a.Target = slices.Concat(current, without(a.Replicas, func(node int32) bool { return !a.behind(node) }))[:p.Factor]
		}
	}
	a.MinInSync = p.minInSync(a)
	if a.Leader != NoNode {
		c.steer(&a)
	}
	a.settle(ms)
	return a
}

// elect replaces a leader that is gone. It takes, in this order, an in-sync
// replica that has kept running; an eligible one that has, since it cannot have
// lost its page cache; one whose disk holds all that is committed; and, if there
// is no such disk to wait for or unclean is set, any replica.
func (a *Assignment) elect(ms Members, unclean bool, wiped []Replica) {
	first := func(is func(Member) bool) (found Member, ok bool) {
		for _, node := range a.Holders() {
			if m, running := ms.Find(node); running && is(m) && (!ok || found.Leaving && !m.Leaving) {
				found, ok = m, true
			}
		}
		return found, ok
	}
	among := func(replicas []Replica, m Member) bool {
		return slices.ContainsFunc(replicas, func(r Replica) bool { return r.Node == m.Node })
	}
	a.Leader, a.Successor = NoNode, NoNode
	if m, ok := first(func(m Member) bool { return slices.Contains(a.InSync, m.Replica) }); ok {
		a.Leader = m.Node
		a.Epoch++
		return
	}
	keepers := slices.Concat(a.InSync, a.Eligible)
	m, ok := first(func(m Member) bool { return slices.Contains(keepers, m.Replica) })
	if !ok {
		m, ok = first(func(m Member) bool { return among(keepers, m) })
	}
	if !ok && (unclean || len(keepers) == 0) {
		if m, ok = first(func(m Member) bool { return !among(wiped, m) }); !ok {
			m, ok = first(func(Member) bool { return true })
		}
		if ok {
			keepers = nil
		}
	}
	if ok {
		a.InSync, a.Eligible = nil, keepers
		a.promote(m.Replica)
		a.Leader, a.Recover = m.Node, true
		a.Epoch++
	}
}

// steer completes a reassignment, and asks for a handover where one is due.
func (c *Controller) steer(a *Assignment) {
	ms := c.members
	askFirstOf := func(nodes []int32) {
		if i := slices.IndexFunc(nodes, func(node int32) bool { return a.canSucceed(node, ms) }); i >= 0 {
			a.Successor = nodes[i]
		}
	}
	switch ready := a.targetInSync(); {
	case ready && slices.Contains(a.Target, a.Leader):
		// A removed node deletes its copy whenever it learns of this. Should it be
		// added again, the new epoch keeps it from reporting that copy until then.
		if len(a.Removing()) > 0 {
			a.Epoch++
		}
		a.Replicas, a.Target, a.Abandoned = a.Target, nil, nil
		a.forget(func(r Replica) bool { return !slices.Contains(a.Replicas, r.Node) })
	case ready:
		askFirstOf(a.Target)
	}
	if !ms.staying(a.Leader) {
		askFirstOf(slices.Concat(a.Target, a.Replicas))
	} else if c.Rebalance && a.Target == nil {
		askFirstOf(a.Replicas[:1])
	}
}

// targetInSync reports whether a reassignment can do without the replicas that it removes.
func (a Assignment) targetInSync() bool {
	return a.Target != nil && !slices.ContainsFunc(a.Adding(), a.behind) && len(without(a.Target, a.behind)) >= a.MinInSync
}

// fill adds replicas up to a number, as far as there are members. It puts one
// first if that evens out the preferred leaders.
func (c *Controller) fill(a *Assignment, factor int) {
	for len(a.Replicas) < factor {
		node, ok := c.pick(a.Replicas)
		if !ok {
			return
		}
		grown := slices.Concat(a.Replicas, []int32{node})
		led, share := c.prefers[grown[0]], c.partitions/len(c.members)
		if a.Leader != NoNode && led > share && led > c.prefers[node]+1 {
			grown = slices.Concat([]int32{node}, a.Replicas)
		}
		c.count(a.Replicas, -1)
		c.count(grown, 1)
		a.Replicas = grown
	}
}

// pick chooses one more replica. The first is the node that leads the least. The
// others are from the rack that has the fewest, and hold the least. Second places
// are shared out, so that no one node inherits all that another led.
func (c *Controller) pick(replicas []int32) (node int32, ok bool) {
	racks := map[string]int{}
	for _, node := range replicas {
		if m, ok := c.members.Find(node); ok {
			racks[m.Rack]++
		}
	}
	cost := func(m Member) []int {
		if len(replicas) == 0 {
			return []int{c.prefers[m.Node], c.holds[m.Node]}
		}
		return []int{racks[m.Rack], c.holds[m.Node], c.heirs[[2]int32{replicas[0], m.Node}]}
	}
	free := without(c.members, func(m Member) bool { return m.Leaving || slices.Contains(replicas, m.Node) })
	if len(free) == 0 {
		return NoNode, false
	}
	return slices.MinFunc(free, func(x, y Member) int { return slices.Compare(cost(x), cost(y)) }).Node, true
}
