package replication

import (
	"errors"
	"fmt"
	"slices"
)

// The reasons for which an operator's request is refused.
var (
	ErrBadReplicas          = errors.New("invalid list of replicas")
	ErrNoReassignment       = errors.New("no reassignment is in progress")
	ErrElectionNotNeeded    = errors.New("no election is needed")
	ErrPreferredUnavailable = errors.New("the preferred leader is not in sync")
	ErrNoCandidate          = errors.New("no replica is running")
)

// CheckReplicas fails unless nodes are distinct members, and at least one.
func (ms Members) CheckReplicas(nodes []int32) error { return ms.checkReplicas(nodes, nil) }

func (ms Members) checkReplicas(nodes, kept []int32) error {
	if len(nodes) == 0 {
		return fmt.Errorf("%w: it is empty", ErrBadReplicas)
	}
	for i, node := range nodes {
		if _, ok := ms.Find(node); !ok && !slices.Contains(kept, node) {
			return fmt.Errorf("%w: node %d is not running", ErrBadReplicas, node)
		}
		if slices.Contains(nodes[:i], node) {
			return fmt.Errorf("%w: node %d is named twice", ErrBadReplicas, node)
		}
	}
	return nil
}

// Reassign starts to move a partition to other nodes. With nil it calls off the
// move that is in progress.
func (a Assignment) Reassign(target []int32, ms Members) (Assignment, error) {
	if len(a.Replicas) == 0 {
		return a, ErrNoCandidate
	}
	if target == nil {
		if a.Target == nil {
			return a, ErrNoReassignment
		}
		target = a.Replicas
	}
	if err := ms.checkReplicas(target, a.Holders()); err != nil {
		return a, err
	}
	a.Abandoned = without(slices.Concat(a.Adding(), a.Abandoned), func(node int32) bool { return slices.Contains(target, node) })
	a.Target, a.Manual = slices.Clone(target), true
	return a, nil
}

// ElectPreferred asks the leader to hand over to the first replica.
func (a Assignment) ElectPreferred(ms Members) (Assignment, error) {
	if a.Leader == NoNode {
		return a, ErrPreferredUnavailable
	}
	switch preferred := a.goal()[0]; {
	case a.Leader == preferred:
		return a, ErrElectionNotNeeded
	case !a.canSucceed(preferred, ms):
		return a, ErrPreferredUnavailable
	default:
		a.Successor = preferred
		return a, nil
	}
}

// ElectUnclean gives a partition without a leader any running replica as one.
// Committed records that neither it nor the bucket holds are lost.
func (a Assignment) ElectUnclean(ms Members) (Assignment, error) {
	if a.Leader != NoNode {
		return a, ErrElectionNotNeeded
	}
	a.forget(ms.lostDisk)
	if a.elect(ms, true, nil); a.Leader == NoNode {
		return a, ErrNoCandidate
	}
	a.demote(func(r Replica) bool { return !ms.running(r) })
	a.settle(ms)
	return a, nil
}

// Resign gives up the lead of a replica that cannot be trusted with the log. If
// no other holds all that is committed it stays eligible, so that one failed
// write does not hand the partition to a replica that is behind.
func (a Assignment) Resign() Assignment {
	leader := a.Leader
	leads := func(r Replica) bool { return r.Node == leader }
	if len(a.InSync)+len(a.Eligible) > 1 {
		a.forget(leads)
	} else {
		a.demote(leads)
	}
	a.Leader, a.Successor = NoNode, NoNode
	return a
}
