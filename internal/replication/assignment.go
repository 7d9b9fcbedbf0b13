package replication

import (
	"slices"
	"time"
)

// Assignment says which nodes hold a partition. Its slices are never changed in place.
type Assignment struct {
	// Replicas begin with the preferred leader.
	Replicas []int32 `json:"replicas"`
	// Target, while a reassignment runs, is what Replicas will become.
	Target []int32 `json:"target,omitempty"`
	// Abandoned are the nodes that an earlier Target added. They may be all that
	// is in sync, so they stay until the reassignment ends.
	Abandoned []int32 `json:"abandoned,omitempty"`
	// Manual is set once an operator has chosen the replicas, which the topic's
	// replication factor then no longer changes.
	Manual bool `json:"manual,omitempty"`

	Leader int32 `json:"leader"`
	// Epoch rises with every election, and whenever a node is removed.
	Epoch int32 `json:"epoch"`
	// Recover tells the leader that the bucket may hold records that it lacks.
	Recover bool `json:"recover,omitempty"`
	// Recovered is the last epoch that began with a recovery, and RecoveredAt when
	// that ended, in Unix milliseconds.
	Recovered   int32 `json:"recovered,omitempty"`
	RecoveredAt int64 `json:"recovered_at,omitempty"`
	// Successor is the node to which the leader is asked to hand over.
	Successor int32 `json:"successor"`

	// InSync replicas hold all that is committed or in the bucket.
	InSync []Replica `json:"in_sync"`
	// Eligible replicas left InSync when it fell below MinInSync. Nothing is
	// committed until it is back, so they still hold all that is.
	Eligible  []Replica `json:"eligible,omitempty"`
	MinInSync int       `json:"min_in_sync"`

	// Version is that of the stored assignment, or 0 if there is none.
	Version int64 `json:"-"`
}

// Unassigned is the assignment of a partition that the controller has yet to place.
func Unassigned() Assignment { return Assignment{Leader: NoNode, Successor: NoNode, Epoch: -1} }

// Alone is the assignment of every partition of a node that is not in a cluster.
func Alone(epoch int32) Assignment {
	return Assignment{Replicas: onlyNode, Epoch: epoch, Successor: NoNode, InSync: onlyReplica, MinInSync: 1}
}

var onlyNode, onlyReplica = []int32{0}, []Replica{{}}

// Holders returns the nodes that keep a copy: Replicas, and those that a reassignment adds.
func (a Assignment) Holders() []int32 {
	if a.Target == nil {
		return a.Replicas
	}
	return slices.Concat(a.Replicas, a.Adding(), a.Abandoned)
}

// Adding returns the nodes that a reassignment adds.
func (a Assignment) Adding() []int32 {
	return without(a.Target, func(node int32) bool { return slices.Contains(a.Replicas, node) })
}

// Removing returns the nodes that a reassignment removes.
func (a Assignment) Removing() []int32 {
	return without(a.Holders(), func(node int32) bool { return a.Target == nil || slices.Contains(a.Target, node) })
}

// InSyncNodes returns the ids of the in-sync replicas.
func (a Assignment) InSyncNodes() []int32 {
	nodes := make([]int32, len(a.InSync))
	for i, r := range a.InSync {
		nodes[i] = r.Node
	}
	return nodes
}

// UnderReplicated reports whether a replica is out of sync, or there is no leader.
func (a Assignment) UnderReplicated() bool {
	return a.Leader == NoNode || slices.ContainsFunc(a.Replicas, a.behind) || a.UnderMin()
}

// UnderMin reports whether too few replicas are in sync for anything to be committed.
func (a Assignment) UnderMin() bool { return len(a.InSync) < a.MinInSync }

// MayHaveLost reports whether an election that ended after a time may have lost
// records of an epoch, which was followed by next.
func (a Assignment) MayHaveLost(epoch, next int32, after time.Time) bool {
	if a.Recover {
		return epoch < a.Epoch && next >= a.Epoch
	}
	return epoch < a.Recovered && next >= a.Recovered && a.RecoveredAt > after.UnixMilli()
}

// LedBy reports whether that very run of a node is the leader.
func (a Assignment) LedBy(r Replica) bool { return a.Leader == r.Node && slices.Contains(a.InSync, r) }

// Equal compares everything but the versions.
func (a Assignment) Equal(b Assignment) bool {
	return a.Leader == b.Leader && a.Epoch == b.Epoch && a.Recover == b.Recover && a.Successor == b.Successor &&
		a.Manual == b.Manual && a.MinInSync == b.MinInSync &&
		slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.Target, b.Target) && slices.Equal(a.Abandoned, b.Abandoned) &&
		slices.Equal(a.InSync, b.InSync) && slices.Equal(a.Eligible, b.Eligible)
}

func (a Assignment) inSync(node int32) (Replica, bool) {
	if i := slices.IndexFunc(a.InSync, func(r Replica) bool { return r.Node == node }); i >= 0 {
		return a.InSync[i], true
	}
	return Replica{}, false
}

func (a Assignment) behind(node int32) bool {
	_, ok := a.inSync(node)
	return !ok
}

// canSucceed reports whether a node could take over from the leader, losing nothing.
func (a Assignment) canSucceed(node int32, ms Members) bool {
	r, ok := a.inSync(node)
	return ok && node != a.Leader && ms.running(r) && ms.staying(node)
}

// CanHandOver reports whether any node could take over from the leader.
func (a Assignment) CanHandOver(ms Members) bool {
	return slices.ContainsFunc(a.InSync, func(r Replica) bool { return a.canSucceed(r.Node, ms) })
}

// demote moves replicas from InSync to Eligible.
func (a *Assignment) demote(out func(Replica) bool) {
	a.Eligible = slices.Concat(a.Eligible, without(a.InSync, func(r Replica) bool { return !out(r) }))
	a.InSync = without(a.InSync, out)
}

// promote puts a replica in InSync, in place of any earlier run of its node.
func (a *Assignment) promote(r Replica) {
	a.forget(func(other Replica) bool { return other.Node == r.Node })
	a.InSync = append(a.InSync, r)
}

// forget drops replicas that can no longer be counted on.
func (a *Assignment) forget(gone func(Replica) bool) {
	a.InSync, a.Eligible = without(a.InSync, gone), without(a.Eligible, gone)
}

// settle ends every change. Once commits can go on, Eligible replicas will miss them.
func (a *Assignment) settle(ms Members) {
	if !a.UnderMin() {
		a.Eligible = nil
	}
	if a.Leader == NoNode || !a.canSucceed(a.Successor, ms) {
		a.Successor = NoNode
	}
}

// without returns a new slice.
func without[T any](all []T, drop func(T) bool) (kept []T) {
	for _, item := range all {
		if !drop(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
