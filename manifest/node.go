package manifest

import (
	"context"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/remote"
)

func nodeKey(id int32) string { return fmt.Sprintf("nodes/%d.json", id) }

const (
	// firstLeaderEpoch is not 0, which some Kafka clients send for "none".
	firstLeaderEpoch = 1
	// leaderEpochBlock is how many leader epochs each claim reserves: one for the
	// claiming process, the rest for starts of the same disk without the bucket.
	leaderEpochBlock = 100
)

// Node is the record of the process that writes as one node of a store, and of
// that node's tails, which hold what is not yet in segment objects. Its slices
// are never changed in place.
type Node struct {
	// ID is 0 unless the node is a Member of a cluster.
	ID     int32 `json:"id,omitempty"`
	Member bool  `json:"member,omitempty"`
	// Epoch rises with every claim.
	Epoch int64 `json:"epoch"`
	// Claim is the token of the process that raised Epoch. Its disk keeps a copy.
	Claim string `json:"claim"`
	// Owner names that process for people.
	Owner    string `json:"owner"`
	Released bool   `json:"released,omitempty"`
	// LeaderEpoch is the first of the block that the claim reserved.
	LeaderEpoch int32 `json:"leader_epoch"`
	// Tenure is the leader epoch at which the owner's disk took over from
	// another. It stays while the same disk restarts.
	Tenure int32 `json:"tenure"`
	// Tails are in epoch order, and the last is the owner's.
	Tails []Tail `json:"tails"`
}

// Tail says which objects of one writer's tail are live: those in Kept and,
// unless the tail is sealed, the unbroken run that begins at Floor.
type Tail struct {
	Epoch  int64   `json:"epoch"`
	Floor  int64   `json:"floor"`
	Kept   []int64 `json:"kept,omitempty"`
	Sealed bool    `json:"sealed,omitempty"`
}

// ReadNode returns a node's record, or remote.ErrNotFound.
func ReadNode(ctx context.Context, c *remote.Client, id int32) (Node, error) {
	node, _, err := readDocument[Node](ctx, c, nodeKey(id))
	return node, err
}

// Retired reports whether the record says that a tail object is no longer needed.
func (n Node) Retired(epoch, sequence int64) bool {
	i := slices.IndexFunc(n.Tails, func(t Tail) bool { return t.Epoch == epoch })
	if i < 0 {
		return epoch < n.Epoch
	}
	return sequence < n.Tails[i].Floor && !slices.Contains(n.Tails[i].Kept, sequence)
}

// successor returns the record with which a process claims n. The zero Node
// stands for a store that nobody has claimed.
func (n Node) successor(claim, owner string, sameDisk bool) Node {
	next := Node{Epoch: n.Epoch + 1, Claim: claim, Owner: owner, LeaderEpoch: firstLeaderEpoch, Tenure: n.Tenure}
	if n.Epoch > 0 {
		next.LeaderEpoch = n.LeaderEpoch + leaderEpochBlock
	}
	if !sameDisk {
		next.Tenure = next.LeaderEpoch
	}
	next.Tails = append(slices.Clone(n.Tails), Tail{Epoch: next.Epoch})
	return next
}
