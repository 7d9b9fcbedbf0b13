package manifest

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/remote"
)

var (
	// ErrClustered means that a single node was pointed at a cluster's store.
	ErrClustered = errors.New("the store belongs to a cluster; set cluster.etcd")
	// ErrNotReleased means that a cluster was pointed at the store of a single
	// node which may hold records that the bucket lacks.
	ErrNotReleased = errors.New("the store belongs to a single node; stop that cleanly first")
)

// Clustered reports whether the catalog is a cluster's.
func (c Catalog) Clustered() bool { return c.LeaderEpochEnd > 0 }

// OpenClusterStore returns a cluster's catalog as it is now, and a Store for one
// Commit, which fails with ErrSuperseded if another node's came first. It starts
// a catalog under an empty prefix, and takes over that of a node that has stopped.
func OpenClusterStore(ctx context.Context, c *remote.Client) (*Store, Catalog, error) {
	for {
		doc, version, err := readDocument[catalogDocument](ctx, c, catalogKey)
		if errors.Is(err, remote.ErrNotFound) {
			doc.Store, err = NewTopicID(), expectNothing(ctx, c, "topics/", catalogKey)
		}
		if err != nil {
			return nil, Catalog{}, err
		}
		s := &Store{client: c, epoch: doc.Epoch, version: version}
		if doc.Clustered() {
			return s, doc.Catalog, nil
		}
		single, err := ReadNode(ctx, c, 0)
		if err != nil && !errors.Is(err, remote.ErrNotFound) {
			return nil, Catalog{}, err
		}
		if err == nil && !single.Released && !single.Member {
			return nil, Catalog{}, fmt.Errorf("%w: %s has not released it", ErrNotReleased, single.Owner)
		}
		doc.Revision++
		doc.LeaderEpochEnd = single.LeaderEpoch + leaderEpochBlock
		if err := s.Commit(ctx, doc.Catalog); !errors.Is(err, ErrSuperseded) {
			return s, doc.Catalog, err
		}
	}
}

// Seize claims the record of a cluster's node at once. It is etcd that keeps two
// processes from using one id; an earlier one is fenced like any other writer.
func Seize(ctx context.Context, c *remote.Client, id int32, owner string) (*Lease, error) {
	for {
		node, version, err := readDocument[Node](ctx, c, nodeKey(id))
		if errors.Is(err, remote.ErrNotFound) {
			err = expectNothing(ctx, c, fmt.Sprintf("tail/%d-", id), nodeKey(id))
		}
		if err != nil {
			return nil, err
		}
		node.ID, node.Member, node.Owner, node.Released = id, true, owner, false
		node.Epoch++
		node.Tails = append(node.Tails, Tail{Epoch: node.Epoch})
		l := &Lease{Slot: NoSlot, claimed: node, client: c, version: version}
		if err := l.swap(ctx, node); !errors.Is(err, ErrSuperseded) {
			return l, err
		}
	}
}

// HeldNodes returns the version of each node record that has not been released.
// That of a running node changes three times in each lease.
func HeldNodes(ctx context.Context, c *remote.Client) (map[int32]remote.Version, error) {
	objects, err := c.List(ctx, "nodes/")
	if err != nil {
		return nil, err
	}
	held := map[int32]remote.Version{}
	for _, o := range objects {
		node, version, err := readDocument[Node](ctx, c, o.Key)
		if err != nil && !errors.Is(err, ErrCorrupt) {
			return nil, err
		}
		if err == nil && !node.Released {
			held[node.ID] = version
		}
	}
	return held, nil
}

// Advance is a renewal that raises the epoch, for tails that end with a new one.
func (l *Lease) Advance(ctx context.Context, tails []Tail) error {
	node := l.node
	node.Epoch, node.Tails = tails[len(tails)-1].Epoch, tails
	return l.swap(ctx, node)
}
