package replication

import (
	"cmp"
	"slices"
)

// NoNode stands where there is no leader or no successor.
const NoNode = -1

// Replica is one run of a node, on one disk. What a node is known to hold is
// not known of its next run, which may have lost the page cache or the disk.
type Replica struct {
	Node int32  `json:"node"`
	Disk uint64 `json:"disk"`
	Run  uint64 `json:"run"`
}

// Member is a running node.
type Member struct {
	Replica
	Rack string `json:"rack,omitempty"`
	// Kafka is the address that clients are told, and Peer the one for other nodes.
	Kafka string `json:"kafka"`
	Peer  string `json:"peer"`
	// Proof is the SHA-256 of the secret that the node shows to its peers.
	Proof []byte `json:"proof"`
	// Leaving is set while the node stops.
	Leaving bool `json:"leaving,omitempty"`
}

// Members are the running nodes, by id.
type Members []Member

// Find returns the member with an id.
func (ms Members) Find(node int32) (Member, bool) {
	i, found := slices.BinarySearchFunc(ms, node, func(m Member, node int32) int { return cmp.Compare(m.Node, node) })
	if !found {
		return Member{}, false
	}
	return ms[i], true
}

// running reports whether that very run is a member.
func (ms Members) running(r Replica) bool {
	m, ok := ms.Find(r.Node)
	return ok && m.Replica == r
}

// staying reports whether a node is a member, and not about to stop.
func (ms Members) staying(node int32) bool {
	m, ok := ms.Find(node)
	return ok && !m.Leaving
}

// lostDisk reports whether a replica's node is running on another disk.
func (ms Members) lostDisk(r Replica) bool {
	m, ok := ms.Find(r.Node)
	return ok && m.Disk != r.Disk
}
