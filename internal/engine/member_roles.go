package engine

import (
	"path/filepath"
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
	// FirstEpoch exceeds the leader epochs from before the cluster's keys in etcd.
	FirstEpoch int32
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

// part is a partition of a snapshot that is still being made.
type part struct {
	t *Topic
	n int32
}

// cast brings the partitions of topics in line with the view. It replaces the
// topics that change with copies.
func (m *member) cast(topics []*Topic, place func() string) {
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
			if t.dataDirs[n] != "" && !m.holds(a) {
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
	if err := m.clear(leftOver); err != nil {
		e.Stop(err)
	}
}

// clear removes the directories of partitions that other nodes hold.
func (m *member) clear(leftOver []part) error {
	e, removed := m.e, false
	for _, p := range leftOver {
		dataDir, name := p.t.dataDirs[p.n], PartitionName(p.t.Name, p.n)
		// Until the others are all in sync, an operator may have use for the copy.
		keep := p.t.assignments[p.n].UnderReplicated()
		if !keep {
			// An empty etcd knew nothing of this copy, which may be the only one of some records.
			o := p.t.logOptions(p.n, tiering.OnDisk)
			o.Role = &replication.Role{Self: m.self, Assignment: p.t.assignments[p.n]}
			if err := e.manager.OpenLog(o).SetAsideIfOlder(m.view.FirstEpoch); err != nil {
				e.o.Logger.Warn("the directory of a partition that has moved away is kept", "partition", name, "error", err)
				keep = true
			}
		}
		if !keep {
			if err := e.disks.discard(dataDir, name); err != nil {
				return err
			}
			p.t.dataDirs[p.n], removed = "", true
		}
		if err := e.manager.CountIdle(filepath.Join(dataDir, name)); err != nil {
			return err
		}
	}
	if !removed {
		return nil
	}
	return e.disks.emptyTrash()
}

func (m *member) holds(a replication.Assignment) bool {
	return slices.Contains(a.Holders(), m.self.Node)
}
