package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

// repairCluster holds every node's lease while it mends the store. A node that
// starts meanwhile takes its own back, which ends the repair.
func (s *store) repairCluster(ctx context.Context) (err error) {
	c := s.cluster
	ids, err := manifest.ListNodes(ctx, s.client)
	if err != nil {
		return err
	}
	ids = slices.AppendSeq(ids, maps.Keys(c.namedTails))
	if len(ids) == 0 {
		ids = []int32{0} // for rebuilt manifests to name
	}
	slices.Sort(ids)
	idle, err := manifest.AwaitIdle(ctx, s.repairer(), slices.Compact(ids))
	if err != nil {
		return err
	}
	s.quiet, s.lease.members = true, map[int32]*member{}
	var leases []*manifest.Lease
	for _, record := range idle {
		m, err := s.readMember(ctx, record.ID)
		if err != nil {
			return err
		}
		lease, err := record.Borrow(ctx, m.node, m.damage != nil)
		if err != nil {
			return err
		}
		if m.damage != nil {
			s.did(nodeKey(record.ID), "rebuilt from a listing of the node's tails")
		}
		m.node = lease.Node()
		s.lease.members[record.ID], leases = &m, append(leases, lease)
	}
	return s.hold(ctx, leases, s.mendCluster, func(node manifest.Node) []manifest.Tail { return s.lease.members[node.ID].soundTails() })
}

func (s *store) mendCluster(ctx context.Context) (err error) {
	defer s.openPages()()
	for _, m := range s.lease.members {
		if m.objects, err = s.readTail(ctx, m.node, false); err != nil {
			return err
		}
	}
	if err := errors.Join(s.listTopics(ctx), s.mendSharedCatalog(ctx)); err != nil {
		return err
	}
	only := maps.Clone(s.lease.deep)
	for id, runs := range s.tail.runs {
		if slices.ContainsFunc(runs, func(r tailRun) bool { return slices.Contains(s.tail.damaged, r.key) }) {
			only[id] = true
		}
	}
	if err := s.eachPartition(ctx, "repairing", only, (*partition).repair); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(s.lease.members)) {
		if slices.ContainsFunc(s.lease.members[id].objects, unsound) {
			s.did(nodeKey(id), "its damaged and missing tail objects are retired; leaders ship again whatever their disks hold of them")
		}
	}
	return s.setTailAside(ctx)
}

// mendSharedCatalog writes the journal's catalog under its own revision, so that
// a member whose journal is newer keeps that, and a repair there replaces this one.
func (s *store) mendSharedCatalog(ctx context.Context) error {
	stored, err := manifest.ReadCatalog(ctx, s.client)
	if err != nil && !isDamage(err) {
		return err
	}
	if err := s.surveySharedCatalog(ctx, stored); err != nil {
		return err
	}
	if s.checkCatalogAge(); !s.cluster.staleCatalog {
		return nil
	}
	if err := s.mayMendCatalog(); err != nil {
		return err
	}
	message := fmt.Sprintf("written from the journal, at revision %d; before any node starts, run this on the other members, whose journals may be newer", s.catalog.Revision)
	if s.cluster.incomplete {
		if s.catalog, err = s.refound(); err != nil {
			return err
		}
		message = fmt.Sprintf("written anew, as store %s; start on empty disks and an empty etcd", s.catalog.Store)
	}
	err = manifest.MendCatalog(ctx, s.client, 0, func(now manifest.Catalog) (manifest.Catalog, error) {
		if now.Store != stored.Store || now.Revision != stored.Revision {
			return now, fmt.Errorf("%s has changed meanwhile: %w", catalogKey, manifest.ErrSuperseded)
		}
		return s.catalog, nil
	})
	if err == nil {
		s.did(catalogKey, message)
	}
	return err
}

func unsound(o tiering.TailObject) bool {
	return o.Err != nil || slices.ContainsFunc(o.Runs, func(r tiering.TailRun) bool { return r.Damaged })
}

// soundTails returns the member's tails without the objects that would keep a leader from recovering.
func (m *member) soundTails() (tails []manifest.Tail) {
	if !slices.ContainsFunc(m.objects, unsound) {
		return m.node.Tails
	}
	for _, t := range m.node.Tails {
		t.Kept, t.Sealed = nil, t.Epoch < m.node.Epoch
		for _, o := range m.objects {
			if o.Epoch != t.Epoch {
				continue
			}
			if t.Floor = max(t.Floor, o.Sequence+1); !unsound(o) && len(o.Runs) > 0 {
				t.Kept = append(t.Kept, o.Sequence)
			}
		}
		if !t.Sealed || len(t.Kept) > 0 {
			tails = append(tails, t)
		}
	}
	return tails
}
