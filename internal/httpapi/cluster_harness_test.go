package httpapi

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/group"
)

// A testCluster is a server on each of three real nodes.
type testCluster struct {
	*clustertest.Cluster
	t     *testing.T
	nodes []*testNode
	peers []*http.Server
	// intercept, if set, stands between the tunnels and every node's handler.
	intercept atomic.Pointer[interceptor]
}

type interceptor func(node int32, next http.Handler, w http.ResponseWriter, r *http.Request)

func newCluster(t *testing.T, o Options, tweaks ...func(*cluster.Options)) *testCluster {
	t.Helper()
	t.Parallel()
	c := &testCluster{Cluster: clustertest.Start(t, 3, func(o *cluster.Options) {
		// The clock is real, and a stall must not end a running node's lease.
		o.Session = time.Hour
		for _, tweak := range tweaks {
			tweak(o)
		}
	}), t: t}
	for id := range int32(3) {
		node, n := c.Node(id), newStandby(t, o)
		n.engine = node.Engine()
		groups := group.NewCoordinator(n.engine, n.opts.Logger)
		n.Ready(n.engine, groups, node)
		next := n.Peers()
		peers := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if intercept := c.intercept.Load(); intercept != nil {
				(*intercept)(id, next, w, r)
				return
			}
			next.ServeHTTP(w, r)
		})}
		go func() { _ = peers.Serve(node.Tunnels()) }() // until it is closed
		t.Cleanup(func() {
			n.Stop()
			peers.Close()
			groups.Close()
		})
		c.nodes, c.peers = append(c.nodes, n), append(c.peers, peers)
	}
	return c
}

func (c *testCluster) between(i interceptor) { c.intercept.Store(&i) }

// create makes a topic, waits until every node knows it, and returns its partitions' leaders.
func (c *testCluster) create(topic, settings string, headers ...string) (leaders []int32) {
	c.t.Helper()
	created := decode[api.Topic](c.nodes[0].do("PUT /v1/topics/"+topic, settings, headers...).is(201))
	c.AwaitInSync()
	for _, p := range created.Partitions {
		leaders = append(leaders, p.Replication.Leader)
	}
	return leaders
}

// other returns a node that is not the one given.
func (c *testCluster) other(node int32) *testNode { return c.nodes[(node+1)%3] }

func (c *testCluster) kill(node int32) {
	c.t.Helper()
	c.peers[node].Close()
	c.hang(node)
}

// hang ends a node but leaves its tunnels open. It stays a member for another second.
func (c *testCluster) hang(node int32) {
	c.t.Helper()
	ctx, store := c.t.Context(), c.Etcd.Connect(nil)
	entries, _, err := store.Load(ctx)
	seat := slices.IndexFunc(entries, func(e cluster.Entry) bool { return e.Key == fmt.Sprint("members/", node) })
	if seat < 0 {
		c.t.Fatalf("node %d is no member: %v", node, err)
	}
	c.Kill(node)
	time.AfterFunc(time.Second, func() { _ = store.Revoke(ctx, entries[seat].Lease) }) // it fails only once the test is over
}
