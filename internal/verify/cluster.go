package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// A cluster's store has a record and tails for each node, and no disk that
// speaks for it: a member's is one replica, which may be behind or cut off. So
// that disk counts only where its leader epochs are the bucket's, and is never changed.

// errRefused says that a repair could do harm, and has left the store alone.
var errRefused = errors.New("no member's journal here has all that the bucket shows. Run this on each member's disk, which finds the newest; " +
	"if every disk is gone, use --disks-lost on an empty one")

// clusterSurvey is what a pass learns of a cluster's store.
type clusterSurvey struct {
	// ids are those of the nodes that have left a trace.
	ids []int32
	// staleCatalog says that store.json must be replaced, and incomplete that the best
	// catalog at hand is behind the bucket too.
	staleCatalog, incomplete bool

	// The partitions add to these, under the store's mu.
	namedTails map[int32]int64
	lastEpoch  int64
	tombstones map[manifest.TopicID]bool
}

// member is a node's record and its live tail objects.
type member struct {
	node manifest.Node
	// damage is what is wrong with the record. node is then the best guess at it.
	damage  error
	objects []tiering.TailObject
}

// detectCluster looks for any sign that the store is a cluster's, since any one may be what is lost.
func (s *store) detectCluster(ctx context.Context) error {
	ids, err := manifest.ListNodes(ctx, s.client)
	if err != nil {
		return err
	}
	catalog, catalogErr := manifest.ReadCatalog(ctx, s.client)
	first, nodeErr := manifest.ReadNode(ctx, s.client, 0)
	for _, err := range []error{catalogErr, nodeErr} {
		if err != nil && !isDamage(err) {
			return err
		}
	}
	if catalog.Clustered() || first.Member || len(ids) > 0 && (slices.Max(ids) > 0 || s.ownsDisk() && s.disk.journal.Disk != 0) {
		s.cluster = &clusterSurvey{ids: ids, namedTails: map[int32]int64{}, tombstones: map[manifest.TopicID]bool{}}
	}
	return nil
}

func (s *store) checkCluster(ctx context.Context, only map[tiering.Partition]bool) error {
	c := s.cluster
	s.quiet = true
	for _, id := range c.ids {
		m, err := s.readMember(ctx, id)
		if err == nil {
			_, err = s.readTail(ctx, m.node, m.damage == nil)
		}
		if err != nil {
			return err
		}
		if s.quiet = s.quiet && m.node.Released; m.damage != nil {
			s.damage(nodeKey(id), explain(nodeKey(id), m.damage))
		}
	}
	if err := s.listTopics(ctx); err != nil {
		return err
	}
	// The catalog comes last, so that it names every topic that the rest does.
	stored, err := manifest.ReadCatalog(ctx, s.client)
	if isDamage(err) {
		s.damage(catalogKey, explain(catalogKey, err))
	} else if err != nil {
		return err
	}
	if err := s.surveySharedCatalog(ctx, stored); err != nil {
		return err
	}
	if err := s.eachPartition(ctx, "checking", only, (*partition).check); err != nil {
		return err
	}
	s.checkCatalogAge()
	return s.checkNamedNodes(ctx)
}

// readMember reads a node's record, or makes one from a listing of its tails.
func (s *store) readMember(ctx context.Context, id int32) (m member, _ error) {
	// The listing comes first: a record reaches an epoch before any object does.
	tails, err := tiering.ListTails(ctx, s.client, id)
	if err != nil {
		return m, err
	}
	var listed int64
	if len(tails) > 0 {
		listed = tails[len(tails)-1].Epoch
	}
	switch m.node, m.damage = manifest.ReadNode(ctx, s.client, id); {
	case m.damage != nil && !isDamage(m.damage):
		return m, m.damage
	case m.damage != nil:
	case m.node.ID != id:
		m.damage = fmt.Errorf("it is the record of node %d", m.node.ID)
	case m.node.Epoch < listed:
		m.damage = fmt.Errorf("it went back to epoch %d, but the node has a tail of epoch %d", m.node.Epoch, listed)
	default:
		return m, nil
	}
	// One more allows for a run that has written nothing but its record.
	m.node = manifest.Node{ID: id, Member: true, Epoch: max(listed, s.cluster.namedTails[id]) + 1, Tails: tails}
	return m, nil
}

// checkNamedNodes finds the nodes of which only manifests know. A leader cannot recover without their records.
func (s *store) checkNamedNodes(ctx context.Context) error {
	c := s.cluster
	for _, id := range slices.Sorted(maps.Keys(c.namedTails)) {
		if slices.Contains(c.ids, id) {
			continue
		}
		if _, err := manifest.ReadNode(ctx, s.client, id); isDamage(err) {
			s.damage(nodeKey(id), explain(nodeKey(id), err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// surveySharedCatalog picks the newer of the bucket's catalog and the journal's,
// and adds what only the bucket's folders know of, so that it can be checked.
func (s *store) surveySharedCatalog(ctx context.Context, stored manifest.Catalog) error {
	if err := s.matchDisk(stored); err != nil {
		return err
	}
	c, journal, lost := s.cluster, s.disk.journal.Catalog, stored.Store == manifest.TopicID{}
	s.catalog, c.staleCatalog = stored, !stored.Clustered()
	if s.ownsDisk() && journal.Clustered() && (c.staleCatalog || journal.Revision > stored.Revision) {
		s.catalog, c.staleCatalog = journal, true
	}
	if c.staleCatalog && !lost {
		s.damage(catalogKey, fmt.Sprintf("it has gone back to revision %d, which the cluster has passed", stored.Revision))
	}
	s.catalog.Topics = slices.Clone(s.catalog.Topics)
	added, err := s.addUnlisted(ctx)
	c.incomplete = added || !s.catalog.Clustered()
	c.staleCatalog = c.staleCatalog || added
	return err
}

// checkCatalogAge compares the catalog with what the manifests have shown. A
// running cluster may have moved on since it was read.
func (s *store) checkCatalogAge() {
	c := s.cluster
	if c.incomplete || !c.staleCatalog && !s.quiet {
		return
	}
	for _, t := range s.catalog.Topics {
		if c.tombstones[t.ID] {
			c.staleCatalog, c.incomplete = true, true
			s.damage(catalogKey, "it has topic "+t.Name+", which has been deleted")
		}
	}
	if end := s.catalog.LeaderEpochEnd; c.lastEpoch >= int64(end) {
		c.staleCatalog, c.incomplete = true, true
		s.damage(catalogKey, fmt.Sprintf("its leader epochs end at %d, but epoch %d has been used", end, c.lastEpoch))
	}
}

// mayMendCatalog fails if the catalog that a repair would write is not one that
// the cluster has had. Members delete what a catalog leaves out, and go by its
// settings, so none is made up while their disks may return.
func (s *store) mayMendCatalog() error {
	if s.cluster.incomplete && (!s.DisksLost || s.ownsDisk()) {
		return errRefused
	}
	return nil
}

// refound returns the catalog under a new store id, which keeps the old disks and the old etcd out.
func (s *store) refound() (manifest.Catalog, error) {
	c, next := s.cluster, s.catalog
	// Leaders that never reached the bucket may have used all that was reserved.
	end := max(int64(next.LeaderEpochEnd), c.lastEpoch) + 2*engine.EpochBlock
	if end >= math.MaxInt32 {
		return next, fmt.Errorf("%w: the bucket has an object of epoch %d, which no leader can have reached", manifest.ErrCorrupt, c.lastEpoch)
	}
	next.Store, next.Revision, next.LeaderEpochEnd, next.Topics = manifest.NewTopicID(), next.Revision+1, int32(end), nil
	for _, t := range s.catalog.Topics {
		if c.tombstones[t.ID] {
			next.Deleted = append(next.Deleted, t)
		} else {
			next.Topics = append(next.Topics, t)
		}
	}
	return next, nil
}

// isDamage reports whether a document is missing or corrupt, rather than out of reach or too new.
func isDamage(err error) bool {
	return errors.Is(err, remote.ErrNotFound) || errors.Is(err, manifest.ErrCorrupt)
}
