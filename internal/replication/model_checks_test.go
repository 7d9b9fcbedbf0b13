package replication

import "slices"

// agree reports whether two logs are the same wherever both have records that have not expired.
func (m *model) agree(x, y []entry) bool {
	end := min(len(x), len(y))
	from := min(m.bucket.expired, end)
	return slices.Equal(x[from:end], y[from:end])
}

func (m *model) holds(log, wanted []entry) bool {
	return (len(log) >= len(wanted) || len(wanted) <= m.bucket.expired) && m.agree(log, wanted)
}

// extend adds a leader's records to a log that must never change.
func (m *model) extend(name string, log []entry, by *process, more []entry) []entry {
	if !m.agree(log, more) {
		m.fail("%v changes what is in %s", by, name)
	}
	if len(more) > len(log) {
		m.say("%v takes %s to %d", by, name, len(more))
		log = append(log, more[len(log):]...)
	}
	return log
}

// promise notes a commit. One that a deposed leader makes after an election that
// was allowed to lose records is lost with them.
func (m *model) promise(by *process, log []entry) {
	if by.view.assignment.Epoch >= m.pardoned {
		m.committed = m.extend("the commits", m.committed, by, log)
	}
}

func (m *model) diskOf(r Replica) *disk {
	return m.disks[slices.IndexFunc(m.disks, func(d *disk) bool { return d.id == r.Disk })]
}

// checkHolders checks the package's invariant.
func (m *model) checkHolders() {
	a := m.latest().assignment
	for _, keepers := range [][]Replica{a.InSync, a.Eligible} {
		for _, r := range keepers {
			d := m.diskOf(r)
			if p := m.owner(r.Node); p != nil && p.Replica == r && !a.Recover && slices.Contains(a.InSync, r) {
				if d.torn = false; !m.holds(d.log, m.bucket.log) {
					m.fail("%v is in sync, but lacks some of the bucket's %d records", r, len(m.bucket.log))
				}
			}
			if !d.torn && !m.holds(d.log, m.committed) {
				m.fail("%v lacks some of the %d committed records: %+v", r, len(m.committed), a)
			}
		}
	}
}

// checkChange checks that no holder is given up without cause, so that the
// invariant is never kept by having no holders.
func (m *model) checkChange(old, a Assignment, why cause) {
	before, after := slices.Concat(old.InSync, old.Eligible), slices.Concat(a.InSync, a.Eligible)
	for i, r := range after {
		if !slices.Contains(a.Holders(), r.Node) || slices.ContainsFunc(after[:i], func(other Replica) bool { return other.Node == r.Node }) {
			m.fail("node %d is no replica, or is counted twice: %+v", r.Node, a)
		}
	}
	leader, ok := a.inSync(a.Leader)
	if a.Epoch < old.Epoch || a.Leader != NoNode && (!ok || a.Epoch == old.Epoch && !old.LedBy(leader)) {
		m.fail("a leader is out of sync, or has no epoch of its own: %+v", a)
	}
	survivors := without(before, func(r Replica) bool { return m.diskOf(r).replaced })
	if ok && a.Epoch > old.Epoch && a.Recover {
		kept := slices.ContainsFunc(before, func(r Replica) bool { return r.Disk == leader.Disk })
		if !kept && len(survivors) > 0 && why != unclean {
			m.fail("%v leads, although the disks of %v survive", leader, survivors)
		}
		if !kept || m.diskOf(leader).torn {
			m.say("the election may lose records")
			m.committed, m.pardoned = nil, a.Epoch
			return
		}
	}
	wanted := min(len(survivors), a.MinInSync)
	if why == resignation {
		wanted = min(wanted, max(1, len(survivors)-1))
	}
	if len(after) < wanted {
		m.fail("too few holders are left of %v: %+v", survivors, a)
	}
}

func (m *model) checkIdentical() {
	a := m.latest().assignment
	log := m.owner(a.Leader).disk.log
	if len(m.committed) != len(log) {
		m.fail("%d of %d records are committed", len(m.committed), len(log))
	}
	if !a.Manual && len(a.Replicas) != m.policy.Factor {
		m.fail("the replicas are %v under %+v", a.Replicas, m.policy)
	}
	for _, node := range a.Replicas {
		if other := m.owner(node).disk.log; len(other) != len(log) || !m.agree(other, log) {
			m.fail("node %d differs from the leader", node)
		}
	}
}
