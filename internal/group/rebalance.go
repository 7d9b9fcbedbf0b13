package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// gatherDelay is how long a new group waits after each arrival for the next,
	// so that members that start together rebalance once.
	gatherDelay = 250 * time.Millisecond
	// maxGatherDelay bounds the sum of those waits.
	maxGatherDelay = 3 * time.Second
	// emptyLifetime is how long a group is remembered after its last member.
	// Its commits have a retention of their own.
	emptyLifetime = 10 * time.Minute
)

// earlier returns the earlier time, taking zero for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func reached(deadline, now time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }

// wakeAt returns when advance next has something to do, or zero.
func (g *group) wakeAt() time.Time {
	at := g.deadline
	for _, expires := range g.invited {
		at = earlier(at, expires)
	}
	for _, m := range g.members {
		if !m.waiting() {
			at = earlier(at, m.expires)
		}
	}
	return at
}

// vacant reports whether there is nothing left to remember.
func (g *group) vacant() bool { return g.state == empty && g.deadline.IsZero() && len(g.invited) == 0 }

// advance takes the steps that the time, or the last request, has made possible.
func (g *group) advance(now time.Time) {
	maps.DeleteFunc(g.invited, func(_ string, expires time.Time) bool { return reached(expires, now) })
	g.expel(now, func(m *member) bool { return !m.waiting() && reached(m.expires, now) })
	if g.state != preparing && reached(g.deadline, now) {
		g.deadline = time.Time{}
		g.expel(now, func(m *member) bool { return m.owesSync })
	}
	if g.state != preparing {
		return
	}
	missing := slices.ContainsFunc(g.members, func(m *member) bool { return m.joining == nil })
	complete := !missing && len(g.invited) == 0 && g.gathering.IsZero()
	if complete || len(g.members) == 0 || reached(g.deadline, now) {
		g.beginGeneration(now)
	}
}

// expel removes members, and has the rest rebalance.
func (g *group) expel(now time.Time, goes func(*member) bool) {
	before := len(g.members)
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !goes(m) {
			return false
		}
		m.refuse(now, kerr.UnknownMemberID)
		delete(g.byID, m.id)
		delete(g.instances, m.instance)
		if g.leader == m {
			g.leader = nil
		}
		return true
	})
	if len(g.members) < before {
		g.rebalance(now)
	}
}

// rebalance starts the wait for every member's join, unless that is under way.
func (g *group) rebalance(now time.Time) {
	switch g.state {
	case preparing:
		return
	case empty:
		g.gathering = now.Add(maxGatherDelay)
	}
	g.state, g.deadline = preparing, now.Add(g.rebalanceTimeout())
	for _, m := range g.members {
		m.answerSync(now, synced{err: kerr.RebalanceInProgress})
	}
}

func (g *group) rebalanceTimeout() time.Duration {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.rebalance)
	}
	return longest
}

// beginGeneration ends the wait for joins. A static member that missed it keeps
// its place until its session ends.
func (g *group) beginGeneration(now time.Time) {
	g.expel(now, func(m *member) bool { return m.joining == nil && m.instance == "" })
	g.gathering = time.Time{}
	if len(g.members) == 0 {
		g.generation++
		g.state, g.protocol, g.assignedBytes, g.deadline = empty, "", 0, now.Add(emptyLifetime)
		return
	}
	g.deadline = now.Add(g.rebalanceTimeout())
	if g.leader == nil || g.leader.joining == nil {
		first := slices.IndexFunc(g.members, func(m *member) bool { return m.joining != nil })
		if first < 0 {
			return // Nobody could assign, so wait for another round.
		}
		g.leader = g.members[first]
	}
	g.generation++
	g.state, g.protocol = completing, g.vote()
	for _, m := range g.members {
		m.assignment, m.newcomer, m.owesSync = nil, false, m.joining != nil
		m.answerJoin(now, g.joinAnswer(m))
	}
}

// vote returns the protocol that most members prefer among those that all
// offer. The leader's preference breaks a tie.
func (g *group) vote() string {
	var common []string
	for _, p := range g.leader.protocols {
		if g.offeredByAll(p.Name, nil) {
			common = append(common, p.Name)
		}
	}
	votes := map[string]int{}
	for _, m := range g.members {
		favourite := slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return slices.Contains(common, p.Name) })
		votes[m.protocols[favourite].Name]++
	}
	return slices.MaxFunc(common, func(a, b string) int { return votes[a] - votes[b] })
}

func (g *group) joinAnswer(to *member) joined {
	answer := joined{id: to.id, leader: g.leader.id, generation: g.generation, protocolType: g.protocolType, protocol: g.protocol}
	if to == g.leader {
		for _, m := range g.members {
			metadata, _ := m.metadata(g.protocol)
			answer.members = append(answer.members, kmsg.JoinGroupResponseMember{MemberID: m.id, InstanceID: nullable(m.instance), ProtocolMetadata: metadata})
		}
	}
	return answer
}
