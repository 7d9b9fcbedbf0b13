package engine

import (
	"errors"
	"slices"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/tiering"
)

// View is the state of a cluster at one moment. Nothing in it is ever changed.
type View struct {
	Members     replication.Members
	Assignments map[tiering.Partition]replication.Assignment
	// CatalogRevision is the newest that a node has announced.
	CatalogRevision int64
}

// Members returns the running nodes of the cluster, or nil on a single node.
func (e *Engine) Members() replication.Members { return e.topics.Load().view.Members }

// Assign gives each partition of a member the role that a view has for it.
func (e *Engine) Assign(v View) error {
	e.catalog.lock <- struct{}{}
	defer func() { <-e.catalog.lock }()
	if e.Err() != nil {
		return tiering.ErrClosed
	}
	e.member.view = v
	return e.member.apply()
}

// Stop ends the node for a reason of its cluster's. It must still be closed.
func (e *Engine) Stop(cause error) { e.manager.Stop(cause) }

// cast brings the partitions of topics in line with the view. It replaces the
// topics that change with copies.
func (m *member) cast(topics []*Topic, place func() string) {
	type part struct {
		t *Topic
		n int32
	}
	var recast, leftOver []part
	var closing []*tiering.Log
	for i, old := range topics {
		t := old
		for n, was := range old.assignments {
			a, ok := m.view.Assignments[tiering.Partition{Topic: t.ID, Number: int32(n)}]
			if !ok {
				a = replication.Unassigned()
			}
			if a.Version == was.Version && a.Epoch == was.Epoch {
				continue
			}
			if t == old {
				t = new(*old)
				t.copyPartitions(old)
				topics[i] = t
			}
			t.assignments[n] = a
			if a.Epoch != was.Epoch || a.LedBy(m.self) != was.LedBy(m.self) || m.holds(a) != m.holds(was) {
				recast, closing = append(recast, part{t, int32(n)}), append(closing, t.Partitions[n])
			} else if leading := t.Partitions[n].Leading(); leading != nil {
				leading.Observe(a)
			}
			// Until the others are all in sync, an operator may have use for the copy.
			if t.dataDirs[n] != "" && !m.holds(a) && !a.UnderReplicated() {
				leftOver = append(leftOver, part{t, int32(n)})
			}
		}
	}
	e := m.e
	if len(closing) > 0 {
		if err := e.manager.CloseLogs(closing); err != nil {
			e.o.Logger.Warn("a partition did not close cleanly for its new role", "error", err)
		}
	}
	for _, p := range recast {
		a := p.t.assignments[p.n]
		if m.holds(a) && p.t.dataDirs[p.n] == "" {
			p.t.dataDirs[p.n] = place()
		}
		o := p.t.logOptions(p.n, tiering.OnDisk)
		o.Role, o.Previous = &replication.Role{Self: m.self, Assignment: a}, p.t.Partitions[p.n]
		p.t.Partitions[p.n] = e.manager.OpenLog(o)
	}
	var errs []error
	for _, p := range leftOver {
		dataDir, name := p.t.dataDirs[p.n], partitionName(p.t.Name, p.n)
		if slices.Contains(p.t.assignments[p.n].Absent, m.self.Node) {
			if err := e.disks.setAside(dataDir, name, "a partition that went on without this node"); err != nil {
				errs = append(errs, err)
				continue
			}
		}
		errs = append(errs, e.discard(dataDir, name))
		p.t.dataDirs[p.n] = ""
	}
	if len(errs) > 0 {
		if err := errors.Join(append(errs, e.disks.emptyTrash())...); err != nil {
			e.Stop(err)
		}
	}
}

func (m *member) holds(a replication.Assignment) bool {
	return slices.Contains(a.Holders(), m.self.Node)
}
