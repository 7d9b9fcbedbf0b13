package replication

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/simtest"
)

const (
	modelSteps = 8000
	// healRounds bounds the rounds, of 100 ms each, that a cluster without faults gets to heal.
	healRounds = 400
	modelLag   = 3 * time.Second
)

// TestSimulation runs the rules on a model of one partition. There are no
// goroutines: a seed picks who acts next, so a run repeats exactly.
func TestSimulation(t *testing.T) {
	simtest.Run(t, simtest.Seeds{Usual: 600, Short: 30}, func(t *testing.T, seed uint64) { newModel(t, seed).run() })
}

// revision is what the store holds at one time.
type revision struct {
	members    Members
	assignment Assignment
}

// model is a store, a bucket, the processes, and what has been promised.
type model struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	story  strings.Builder
	// unique numbers disks, runs, records and requests.
	unique uint64

	policy Policy
	// durable makes a commit wait for fsyncs, and so survive power loss.
	durable bool
	nodes   int32

	revisions []revision
	// inFlight are the writes to the store and the messages between nodes, which
	// arrive in any order or never.
	inFlight  []func()
	bucket    bucket
	disks     []*disk
	processes []*process

	committed []entry
	// pardoned is the epoch of the last election that was allowed to lose records.
	pardoned int32
}

func newModel(t *testing.T, seed uint64) *model {
	r := rand.New(rand.NewPCG(seed, 0))
	m := &model{t: t, random: r, now: time.Unix(1, 0), durable: r.IntN(3) > 0, nodes: 3 + r.Int32N(3)}
	m.policy = Policy{Factor: oneOf(r, 1, 2, 3, 3, 3), MinInSync: oneOf(r, 1, 2, 2, 2, 3), Unclean: r.IntN(8) == 0}
	m.revisions = []revision{{assignment: Unassigned()}}
	for node := range 1 + r.Int32N(m.nodes) {
		m.start(m.newDisk(node))
	}
	a, _ := NewController(m.latest().members, slices.Values([]Assignment{})).Create(m.policy, 0)
	m.store(m.latest().members, a)
	return m
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (m *model) next() uint64 {
	m.unique++
	return m.unique
}

func (m *model) say(format string, args ...any) {
	if simtest.Replaying() {
		fmt.Fprintf(&m.story, "%8v "+format+"\n", append([]any{m.now.Sub(time.Unix(1, 0))}, args...)...)
	}
}

func (m *model) fail(format string, args ...any) {
	m.t.Helper()
	m.t.Fatalf(format+"\n%s", append(args, &m.story)...)
}

func (m *model) latest() revision { return m.revisions[len(m.revisions)-1] }

func (m *model) store(ms Members, a Assignment) {
	a.Version = int64(len(m.revisions))
	m.say("stored %+v", a)
	m.revisions = append(m.revisions, revision{ms, a})
}

// setMember replaces or, without one, removes a node's membership.
func (m *model) setMember(node int32, member ...Member) {
	ms := append(without(m.latest().members, func(other Member) bool { return other.Node == node }), member...)
	slices.SortFunc(ms, func(x, y Member) int { return int(x.Node - y.Node) })
	m.say("node %d is %v", node, member)
	m.revisions = append(m.revisions, revision{ms, m.latest().assignment})
}

// cause is who wrote an assignment, where that allows more than usual.
type cause int

const (
	routine cause = iota
	unclean
	resignation
)

// write sends a conditional write on its way.
func (m *model) write(a Assignment, why cause) {
	m.inFlight = append(m.inFlight, func() {
		if old := m.latest().assignment; old.Version == a.Version {
			m.store(m.latest().members, a)
			m.checkChange(old, a, why)
		}
	})
}

func (m *model) take(i int) func() {
	arrive := m.inFlight[i]
	m.inFlight = slices.Delete(m.inFlight, i, i+1)
	return arrive
}

func (m *model) run() {
	type action struct {
		weight int
		do     func(*process)
	}
	// Each seed has its own mix, with some faults left out, which reaches more corners than one mix would.
	pace := oneOf(m.random, 1, 2, 4)
	often := func(weight int) int { return weight * pace * oneOf(m.random, 1, 2, 2, 4) }
	maybe := func(weight int) int { return weight * oneOf(m.random, 0, 1, 1, 3) }
	var deck []func(*process)
	for _, a := range []action{
		{400 * pace, func(*process) { m.deliver() }},
		{often(15), func(*process) { m.now = m.now.Add(time.Duration(m.random.IntN(200)) * time.Millisecond) }},
		{often(40), func(p *process) { p.watch(1 + m.random.IntN(3)) }},
		{often(60), (*process).fetch},
		{often(25), (*process).append},
		{often(25), (*process).propose},
		{often(15), (*process).control},
		{often(15), (*process).sync},
		{often(10), (*process).claim},
		{maybe(15), (*process).ship},
		{maybe(4), (*process).tier},
		{often(6), (*process).register},
		{often(4), func(*process) { m.startAny() }},
		{often(3), func(*process) { m.expireLease() }},
		{maybe(6), func(*process) { m.lose() }},
		{maybe(2), func(p *process) { p.end(false) }},
		{maybe(2), func(p *process) { p.end(true) }},
		{maybe(2), func(*process) { m.strikeLeader() }},
		{maybe(2), func(p *process) { p.pausedUntil = m.later() }},
		{maybe(3), func(p *process) { p.deafUntil = m.later() }},
		{maybe(1), (*process).leave},
		{maybe(1), (*process).resign},
		{maybe(1), func(p *process) { m.replaceDisk(p.Node) }},
		{maybe(4), (*process).administer},
		{maybe(1), func(*process) { m.changePolicy() }},
	} {
		deck = append(deck, slices.Repeat([]func(*process){a.do}, a.weight)...)
	}
	for range modelSteps {
		if len(m.processes) == 0 {
			m.startAny()
		}
		if p := oneOf(m.random, m.processes...); m.now.Before(p.pausedUntil) {
			m.now = m.now.Add(10 * time.Millisecond)
		} else {
			oneOf(m.random, deck...)(p)
		}
		m.checkHolders()
	}
	m.heal()
}

func (m *model) later() time.Time {
	return m.now.Add(time.Duration(m.random.Int64N(int64(3 * modelLag))))
}

// deliver favours what was sent last, so that a few things are very late.
func (m *model) deliver() {
	if n := len(m.inFlight); n > 0 {
		if i := n - 1 - m.random.IntN(oneOf(m.random, 2, 2, 4, 16)); i >= 0 && (n > 2 || m.random.IntN(3) == 0) {
			m.take(i)()
		}
	}
}

func (m *model) lose() {
	if len(m.inFlight) > 0 {
		m.take(m.random.IntN(len(m.inFlight)))
	}
}

// owner returns the newest process of a node, or nil.
func (m *model) owner(node int32) *process {
	for _, p := range slices.Backward(m.processes) {
		if p.Node == node && !p.replaced {
			return p
		}
	}
	return nil
}

// startAny starts a node that is down, mostly on the disk that it had last.
func (m *model) startAny() {
	for _, node := range m.random.Perm(int(m.nodes)) {
		if m.owner(int32(node)) != nil {
			continue
		}
		idle := without(m.disks, func(d *disk) bool {
			return d.node != int32(node) || slices.ContainsFunc(m.processes, func(p *process) bool { return p.disk == d })
		})
		switch {
		case len(idle) == 0:
			m.start(m.newDisk(int32(node)))
		case m.random.IntN(10) == 0:
			m.start(oneOf(m.random, idle...))
		default:
			m.start(idle[len(idle)-1])
		}
		return
	}
}

// replaceDisk starts a node on an empty disk. Its last process may run on.
func (m *model) replaceDisk(node int32) {
	if old := m.owner(node); old != nil {
		if old.replaced = true; m.random.IntN(3) > 0 {
			old.end(true)
		}
	}
	m.start(m.newDisk(node))
}

// expireLease ends a membership: mostly that of a process that has stopped renewing it.
func (m *model) expireLease() {
	for _, member := range m.latest().members {
		p := m.owner(member.Node)
		if p == nil || m.now.Before(p.pausedUntil) || m.now.Before(p.deafUntil) || m.random.IntN(100) == 0 {
			m.setMember(member.Node)
			return
		}
	}
}

// strikeLeader makes failovers follow each other closely.
func (m *model) strikeLeader() {
	p := m.owner(m.latest().assignment.Leader)
	if p == nil {
		return
	}
	if m.random.IntN(2) == 0 {
		p.end(m.random.IntN(2) == 0)
	} else {
		p.deafUntil = m.later()
	}
	m.setMember(p.Node)
}

func (m *model) changePolicy() {
	if m.random.IntN(2) == 0 {
		m.policy.Factor = 1 + m.random.IntN(3)
	} else {
		m.policy.MinInSync = 1 + m.random.IntN(3)
	}
	m.say("the policy is %+v", m.policy)
}

// heal stops the faults, and expects every replica to come back in sync under the preferred leader.
func (m *model) heal() {
	m.say("the faults stop")
	for _, p := range slices.Clone(m.processes) {
		if p.pausedUntil, p.deafUntil = m.now, m.now; p.replaced || p.leaving {
			p.end(false)
		}
	}
	for range m.nodes {
		m.startAny()
	}
	round := func(acts ...func(*process)) {
		m.now = m.now.Add(100 * time.Millisecond)
		for _, p := range m.processes {
			p.register()
			p.watch(len(m.revisions))
			for _, act := range acts {
				act(p)
				for len(m.inFlight) > 0 {
					m.take(0)()
					m.checkHolders()
				}
			}
		}
	}
	idle := []func(*process){(*process).rebalance, (*process).claim, (*process).fetch, (*process).sync, (*process).propose}
	// Appends go on meanwhile: a follower has to catch up with a log that grows.
	for calm, rounds := 0, 0; calm < 10; rounds++ {
		version := m.latest().assignment.Version
		round(append(idle, (*process).append)...)
		a := m.latest().assignment
		if calm++; a.Version != version || a.UnderReplicated() || a.Target != nil || a.Recover || a.Leader != a.Replicas[0] {
			calm = 0
		}
		if rounds > healRounds {
			m.fail("no healing: %+v under %+v", a, m.policy)
		}
	}
	for range 30 {
		round(idle...)
	}
	m.checkIdentical()
}
