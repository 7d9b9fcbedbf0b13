package replication

import (
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/record"
)

// entry is a record. Its offset is its index.
type entry struct {
	epoch int32
	value uint64
}

// bucket is a partition's manifest, segment objects and tails.
type bucket struct {
	// log is what they hold between them. Segment objects end at tiered, and the
	// epochs below expired are forgotten.
	log             []entry
	tiered, expired int
	// claim is the epoch that may change the manifest. The tails of the epochs below sealed take no more.
	claim, sealed int32
}

type disk struct {
	node int32
	id   uint64
	// log is really held only from start. What lies below stands for what the bucket has there.
	log           []entry
	start, synced int
	// torn is set from a power loss, in a topic that does not promise to survive
	// one, until the disk is in sync again.
	torn bool
	// replaced is set once its node has run on another.
	replaced bool
}

func (m *model) newDisk(node int32) *disk {
	m.disks = append(m.disks, &disk{node: node, id: m.next()})
	return m.disks[len(m.disks)-1]
}

func (d *disk) truncate(end int) {
	d.log, d.synced, d.start = slices.Clip(d.log[:end]), min(d.synced, end), min(d.start, end)
}

// epochs returns the history from an offset on.
func (d *disk) epochs(from int) (all record.Epochs) {
	for i := from; i < len(d.log); i++ {
		if i == from || d.log[i].epoch != d.log[i-1].epoch {
			all = append(all, record.EpochStart{Epoch: d.log[i].epoch, Offset: int64(i)})
		}
	}
	return all
}

// process is one run of a node.
type process struct {
	Replica
	m    *model
	disk *disk
	// A paused process does nothing. A deaf one is cut off from the store.
	pausedUntil, deafUntil   time.Time
	ended, replaced, leaving bool

	// seen is the index of the revision that it knows.
	seen int
	view revision

	// leader is set once the log is loaded.
	leader          *Leader
	claimed         bool
	tiered, expired int

	aligned bool
	// awaited is the fetch whose answer it will take.
	awaited uint64
	askedAt time.Time
}

func (m *model) start(d *disk) {
	p := &process{Replica: Replica{d.node, d.id, m.next()}, m: m, disk: d, seen: len(m.revisions), view: revision{assignment: Unassigned()}}
	for _, other := range m.disks {
		other.replaced = other.replaced || other.node == d.node && other != d
	}
	m.processes = append(m.processes, p)
	m.setMember(p.Node, p.member())
}

func (p *process) String() string { return fmt.Sprint(p.Replica) }

func (p *process) member() Member { return Member{Replica: p.Replica, Leaving: p.leaving} }

func (p *process) deaf() bool { return p.m.now.Before(p.deafUntil) }

func (p *process) end(powerLoss bool) {
	m, d := p.m, p.disk
	p.ended = true
	m.processes = without(m.processes, func(other *process) bool { return other == p })
	if powerLoss {
		d.truncate(d.synced + m.random.IntN(len(d.log)-d.synced+1))
		d.torn = !m.durable
	}
	m.say("%v ends with %d records, power lost: %t", p, len(d.log), powerLoss)
}

// register gets a new lease for the same run.
func (p *process) register() {
	if _, ok := p.m.latest().members.Find(p.Node); !ok && !p.replaced && !p.deaf() {
		p.m.setMember(p.Node, p.member())
	}
}

func (p *process) leave() {
	if p.m.latest().members.running(p.Replica) {
		p.leaving = true
		p.m.setMember(p.Node, p.member())
	}
}

// watch moves the view on, past some revisions that the process never acts on.
func (p *process) watch(revisions int) {
	if p.deaf() {
		return
	}
	old := p.view.assignment
	p.seen = min(p.seen+revisions, len(p.m.revisions)-1)
	p.view = p.m.revisions[p.seen]
	a := p.view.assignment
	if a.Epoch != old.Epoch || a.Leader != old.Leader || !slices.Contains(a.Holders(), p.Node) {
		p.leader, p.claimed, p.aligned, p.awaited = nil, false, false, 0
	}
	switch {
	case a.Version > 0 && !slices.Contains(a.Holders(), p.Node):
		p.disk.truncate(0)
	case p.leader != nil:
		p.leader.Observe(a, p.m.now)
		p.commit()
	case a.LedBy(p.Replica) && !a.Recover:
		p.lead()
	}
	if p.leaving && a.Leader != p.Node {
		p.end(false)
		if p.m.latest().members.running(p.Replica) {
			p.m.setMember(p.Node)
		}
	}
}

func (p *process) lead() {
	p.m.say("%v leads epoch %d from %d", p, p.view.assignment.Epoch, len(p.disk.log))
	p.leader, p.tiered, p.expired = NewLeader(p.Replica, p.view.assignment, int64(len(p.disk.log)), p.m.now), p.disk.start, 0
	p.leader.MaxLag = modelLag
}

// claim takes the manifest. A leader that must recover also seals the tails, and takes the bucket's word.
func (p *process) claim() {
	a, b, d := p.view.assignment, &p.m.bucket, p.disk
	if !a.LedBy(p.Replica) || p.claimed || b.claim > a.Epoch {
		return
	}
	b.claim, p.claimed = a.Epoch, true
	if p.leader == nil {
		b.sealed = a.Epoch
		same := b.expired
		for same < min(len(d.log), len(b.log)) && d.log[same] == b.log[same] {
			same++
		}
		if same < len(b.log) || len(d.log) < len(b.log) || same == b.expired && same > 0 && d.log[same-1] != b.log[same-1] {
			d.log = slices.Clone(b.log)
			d.start, d.synced = min(d.start, len(d.log)), len(d.log)
		}
		p.lead()
	}
	p.tiered, p.expired = b.tiered, b.expired
}

func (p *process) append() {
	if p.leader == nil || p.leader.Yielding(p.m.now) {
		return
	}
	p.disk.log = append(p.disk.log, entry{p.view.assignment.Epoch, p.m.next()})
	p.leader.Appended(int64(len(p.disk.log)))
	p.commit()
}

func (p *process) sync() {
	if p.disk.synced = len(p.disk.log); p.leader != nil {
		p.commit()
	}
}

// commit acknowledges what the leader may.
func (p *process) commit() {
	end := int(p.leader.Committed())
	if p.m.durable {
		end = min(end, p.disk.synced)
	}
	p.m.promise(p, p.disk.log[:end])
}

func (p *process) ship() {
	if b := &p.m.bucket; p.claimed && p.view.assignment.Epoch >= b.sealed {
		b.log = p.m.extend("the bucket", b.log, p, p.disk.log[:min(int(p.leader.Held()), p.disk.synced)])
	}
}

// tier turns what was shipped into segment objects, evicts, and may expire.
func (p *process) tier() {
	if b := &p.m.bucket; p.claimed && b.claim == p.view.assignment.Epoch {
		p.ship()
		b.tiered = max(b.tiered, min(len(b.log), int(p.leader.Held()), p.disk.synced))
		if p.m.random.IntN(3) == 0 {
			b.expired = b.tiered
		}
		p.tiered, p.expired, p.disk.start = b.tiered, b.expired, b.tiered
	}
}

func (p *process) propose() {
	if p.leader == nil {
		return
	}
	if a, due := p.leader.Propose(p.view.members, p.m.now); due && !p.deaf() {
		p.m.write(a, routine)
	}
	p.commit()
}

func (p *process) resign() {
	if p.leader != nil && p.m.random.IntN(4) == 0 {
		p.m.write(p.view.assignment.Resign(), resignation)
	}
}

// control acts as the controller, which any process may believe itself to be.
func (p *process) control()   { p.steer(p.m.random.IntN(20) == 0) }
func (p *process) rebalance() { p.steer(true) }

func (p *process) steer(rebalance bool) {
	a, why := p.view.assignment, routine
	if a.Version == 0 {
		return
	}
	c := NewController(p.view.members, slices.Values([]Assignment{a}))
	if c.Rebalance = rebalance; p.m.policy.Unclean {
		why = unclean
	}
	if next := c.Next(a, p.m.policy); !next.Equal(a) {
		p.m.write(next, why)
	}
}

func (p *process) administer() {
	a, ms, r := p.view.assignment, p.view.members, p.m.random
	why := routine
	var err error
	switch r.IntN(8) {
	case 0:
		a, err = a.ElectPreferred(ms)
	case 1:
		a, err = a.ElectUnclean(ms)
		why = unclean
	case 2, 3:
		a, err = a.Reassign(nil, ms)
	default:
		var target []int32
		for _, node := range r.Perm(int(p.m.nodes))[:1+r.IntN(3)] {
			target = append(target, int32(node))
		}
		a, err = a.Reassign(target, ms)
	}
	if err == nil {
		p.m.write(a, why)
	}
}

// fetch sends a follower's position to the node that it takes for the leader.
func (p *process) fetch() {
	m, a := p.m, p.view.assignment
	if a.Leader == NoNode || a.Leader == p.Node || !slices.Contains(a.Holders(), p.Node) || p.awaited != 0 && m.now.Sub(p.askedAt) < time.Second {
		return
	}
	if m.durable {
		p.sync()
	}
	id, end, aligned := m.next(), len(p.disk.log), p.aligned
	p.awaited, p.askedAt = id, m.now
	m.inFlight = append(m.inFlight, func() {
		take := func() {}
		for _, l := range m.processes {
			if l.leader != nil && l.view.assignment.Epoch == a.Epoch && !m.now.Before(l.pausedUntil) {
				take = l.answer(p, end, aligned)
			}
		}
		m.inFlight = append(m.inFlight, func() {
			if p.awaited == id && !p.ended {
				p.awaited = 0
				take()
			}
		})
	})
}

// answer serves a fetch, and returns what the follower does with the answer.
func (p *process) answer(f *process, end int, aligned bool) func() {
	log, restart := p.disk.log, max(p.tiered, p.disk.start)
	if aligned && end >= p.disk.start {
		p.leader.Report(f.Replica, int64(end), 0, p.m.now)
		p.commit()
		batch := log[end:min(len(log), end+1+p.m.random.IntN(12))]
		return func() { f.take(batch, restart) }
	}
	own := record.Epochs{{Epoch: p.view.assignment.Epoch, Offset: int64(len(log))}}
	h := History{Epochs: p.disk.epochs(p.expired).Extend(own), End: int64(len(log)), Restart: int64(restart)}
	return func() { f.align(h) }
}

func (p *process) take(batch []entry, tiered int) {
	d := p.disk
	if len(batch) > 0 && len(d.log) > d.start && batch[0].epoch < d.log[len(d.log)-1].epoch {
		p.m.fail("%v: the epoch falls at offset %d", p, len(d.log))
	}
	d.log = append(d.log, batch...)
	if tiered <= d.synced && p.m.random.IntN(4) == 0 {
		d.start = max(d.start, tiered)
	}
}

func (p *process) align(h History) {
	d := p.disk
	keep, restart := h.Align(d.epochs(0), int64(len(d.log)))
	p.m.say("%v has %d records, keeps %d, restarts at %d: %t", p, len(d.log), keep, h.Restart, restart)
	if d.truncate(int(keep)); restart {
		d.log = slices.Clone(p.m.bucket.log[:h.Restart])
		d.start, d.synced = len(d.log), len(d.log)
	}
	p.aligned = true
}
