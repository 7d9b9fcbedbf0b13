package testbed

import (
	"fmt"
	"testing"
)

// A Cluster is its nodes, in the order of their ids.
type Cluster []*Node

// NewCluster prepares nodes as [NewNode] does, and has them [Node.Join]. The configuration must
// name their bucket.
func NewCluster(tb testing.TB, etcd *Etcd, nodes int, config ...string) Cluster {
	tb.Helper()
	c := make(Cluster, nodes)
	for id := range c {
		c[id] = NewNode(tb, config...)
		c[id].Join(etcd, id)
	}
	return c
}

// Join makes the node's next Launch that of a cluster's member.
func (n *Node) Join(etcd *Etcd, id int) {
	n.tb.Helper()
	n.peer = FreeAddr(n.tb)
	n.Configure(etcd.login, fmt.Sprintf("cluster: {etcd: [%q], node_id: %d, listen: %q}", etcd.url(etcd.Addr), id, n.peer))
}

// Start launches the nodes together, and waits until all are ready.
func (c Cluster) Start() {
	for _, n := range c {
		n.Launch()
	}
	for _, n := range c {
		n.Await(n.Ready)
	}
}

// Kill kills every node.
func (c Cluster) Kill() {
	for _, n := range c {
		n.Kill()
	}
}

// Seeds returns the nodes' Kafka addresses.
func (c Cluster) Seeds() []string {
	seeds := make([]string, len(c))
	for id, n := range c {
		seeds[id] = n.Kafka
	}
	return seeds
}
