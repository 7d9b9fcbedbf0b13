package metrics

import (
	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
)

var (
	leaders         = gauge("tierlog_leader_partitions", "Partitions that this node leads.")
	underReplicated = gauge("tierlog_under_replicated_partitions", "Partitions that this node leads with a replica out of sync.")
	underMinInSync  = gauge("tierlog_under_min_in_sync_partitions", "Partitions that this node leads with fewer than min.insync.replicas in sync.")
	leaderless      = gauge("tierlog_leaderless_partitions", "Partitions of the whole cluster that have no leader.")
	members         = gauge("tierlog_cluster_members", "Running nodes.")
	controller      = gauge("tierlog_controller", "1 on the node that is the controller.")
	etcdUp          = gauge("tierlog_etcd_up", "1 while the node is in touch with etcd.")
)

// Cluster is what the metrics need of a *cluster.Node.
type Cluster interface {
	Controller() int32
	Health() error
}

func clusterCollector(e *engine.Engine, cluster Cluster) collector {
	return func(out scrape) {
		var census api.Census
		led := 0
		for _, topic := range e.Topics() {
			for n := range topic.Partitions {
				switch a := topic.Assignment(int32(n)); a.Leader {
				case e.NodeID():
					led++
					census.Count(a)
				case replication.NoNode:
					census.Count(a)
				}
			}
		}
		out.add(leaders, float64(led))
		out.add(underReplicated, float64(census.UnderReplicated))
		out.add(underMinInSync, float64(census.UnderMinInSync))
		out.add(leaderless, float64(census.Leaderless))
		out.add(members, float64(len(e.Members())))
		out.add(controller, oneIf(cluster.Controller() == e.NodeID()))
		out.add(etcdUp, oneIf(cluster.Health() == nil))
	}
}
