package metrics

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/settings"
)

// A watchedCluster is three nodes and their metrics, in virtual time.
type watchedCluster struct {
	*clustertest.Cluster
	nodes map[int32]*node
}

func withCluster(t *testing.T, test func(*testing.T, watchedCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := watchedCluster{nodes: map[int32]*node{}}
		c.Cluster = clustertest.Start(t, 3, func(o *cluster.Options) {
			c.nodes[o.NodeID] = &node{t: t, metrics: New("v1.2.3")}
			o.Engine.Observer = c.nodes[o.NodeID].metrics.Observer
		})
		for id, n := range c.nodes {
			n.Engine = c.Node(id).Engine()
			n.stop = watch(n.metrics, n.Engine, c.Node(id))
			defer n.stop()
		}
		test(t, c)
	})
}

// sum adds up the series of the running nodes.
func (c watchedCluster) sum(t *testing.T) series {
	all := series{}
	for _, n := range c.nodes {
		for name, value := range scraped(t, n.metrics) {
			all[name] += value
		}
	}
	return all
}

func (c watchedCluster) leader(t *testing.T, name string, partition int32) *node {
	topic, err := c.nodes[0].Topic(name)
	must(t, err)
	return c.nodes[topic.Assignment(partition).Leader]
}

func (c watchedCluster) coordinator(t *testing.T, group string) *node {
	id, _, err := c.nodes[0].Offsets().Coordinator(group)
	must(t, err)
	pass(time.Second)
	return c.nodes[id]
}

func (c watchedCluster) kill(n *node) {
	n.stop()
	c.Kill(n.NodeID())
	delete(c.nodes, n.NodeID())
	pass(time.Minute)
}

func TestClusterFiguresAddUp(t *testing.T) {
	withCluster(t, func(t *testing.T, c watchedCluster) {
		c.nodes[0].create("orders", settings.Overrides{"partitions": "3"})
		c.nodes[0].create("strict", settings.Overrides{"min.insync.replicas": "3"})
		c.nodes[0].create("lone", settings.Overrides{"replication.factor": "1"})
		pass(time.Second)
		c.leader(t, "orders", 0).append("orders", 0, 4)
		c.sum(t).expect(t, series{
			"tierlog_leader_partitions": 5, "tierlog_under_replicated_partitions": 0, "tierlog_leaderless_partitions": 0,
			"tierlog_cluster_members": 3 * 3, "tierlog_controller": 1, "tierlog_etcd_up": 3,
			`tierlog_partitions{topic="orders"}`: 3, `tierlog_appended_records_total{topic="orders"}`: 4,
			`tierlog_unloaded_partitions{topic="lone"}`: 0,
		})
		c.kill(c.leader(t, "lone", 0))
		c.sum(t).expect(t, series{
			"tierlog_leader_partitions": 4, "tierlog_under_replicated_partitions": 4, "tierlog_under_min_in_sync_partitions": 1,
			"tierlog_leaderless_partitions": 2 * 1, "tierlog_cluster_members": 2 * 2, "tierlog_controller": 1,
		})
	})
}

func TestCountersOutlastATermAsLeader(t *testing.T) {
	withCluster(t, func(t *testing.T, c watchedCluster) {
		c.nodes[0].create("orders", nil)
		pass(time.Second)
		leader, want := c.leader(t, "orders", 0), series{`tierlog_appended_records_total{topic="orders"}`: 4}
		leader.append("orders", 0, 4)
		scraped(t, leader.metrics).expect(t, want)
		c.Node(leader.NodeID()).Leave(t.Context())
		pass(time.Second)
		want[`tierlog_partitions{topic="orders"}`] = 0
		scraped(t, leader.metrics).expect(t, want)
	})
}

func TestConsumerLagCoversPartitionsLedElsewhere(t *testing.T) {
	withCluster(t, func(t *testing.T, c watchedCluster) {
		c.nodes[0].create("orders", settings.Overrides{"partitions": "3"})
		coordinator := c.coordinator(t, "billing")
		for partition := range int32(3) {
			c.leader(t, "orders", partition).append("orders", partition, 5)
			coordinator.commit("billing", "orders", partition, int64(partition))
		}
		pass(2 * lagInterval)
		c.sum(t).expect(t, series{`tierlog_consumer_lag_records{group="billing",topic="orders"}`: 5 + 4 + 3})
	})
}

func TestPartialLagIsLeftOut(t *testing.T) {
	lags := lagByTopic(api.Group{Offsets: []api.GroupOffset{
		{Topic: "partial"}, {Topic: "partial", Lag: new(int64(1))}, {Topic: "whole", Lag: new(int64(2))},
	}})
	if len(lags) != 1 || lags["whole"] != 2 {
		t.Errorf("got %v", lags)
	}
}
