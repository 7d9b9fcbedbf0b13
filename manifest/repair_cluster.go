package manifest

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/remote"
)

// ListNodes returns, in order, the ids of the nodes that have a record or a tail.
func ListNodes(ctx context.Context, c *remote.Client) (ids []int32, _ error) {
	for prefix, pattern := range map[string]string{"nodes/": "nodes/%d.json", "tail/": "tail/%d-"} {
		objects, err := c.List(ctx, prefix)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			var id int32
			if _, err := fmt.Sscanf(o.Key, pattern, &id); err == nil && id >= 0 && (prefix == "tail/" || o.Key == nodeKey(id)) {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// Idle is the record, sound or not, of a cluster's node that was seen to be stopped.
type Idle struct {
	ID       int32
	repairer Repairer
	data     []byte
	version  remote.Version
}

// AwaitIdle returns once no process can be holding any of the nodes' records.
// It writes nothing, and fails with ErrHeld as soon as it sees one renewed.
func AwaitIdle(ctx context.Context, r Repairer, ids []int32) ([]Idle, error) {
	idle := make([]Idle, len(ids))
	g, ctx := errgroup.WithContext(ctx)
	for i, id := range ids {
		g.Go(func() error {
			data, version, err := r.awaitSilence(ctx, id)
			if idle[i] = (Idle{id, r, data, version}); err != nil {
				return fmt.Errorf("node %d: %w", id, err)
			}
			return nil
		})
	}
	return idle, g.Wait()
}

// Borrow takes the lease with the successor of node, which is the stored record
// or, with rebuilt, one that replaces it. The old bytes are then set aside. It
// fails with ErrSuperseded if the node has started since it was seen to be idle.
func (i Idle) Borrow(ctx context.Context, node Node, rebuilt bool) (*Lease, error) {
	c := i.repairer.Client
	if rebuilt && i.version != "" {
		if err := copyAside(ctx, c, nodeKey(i.ID), i.data); err != nil {
			return nil, err
		}
	}
	node.Epoch++
	node.Owner, node.Released = i.repairer.Owner, false
	node.Tails = append(slices.Clone(node.Tails), Tail{Epoch: node.Epoch})
	lease := &Lease{Slot: NoSlot, claimed: node, client: c, version: i.version}
	return lease, lease.swap(ctx, node)
}

// WriterEpoch returns the epoch of the last claim, which in a cluster is a leader epoch.
func (v *View) WriterEpoch() int64 { return v.doc.Epoch }
