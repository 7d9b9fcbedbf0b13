package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tierlog/tierlog/internal/api"
)

func TestStatusOfAnAilingCluster(t *testing.T) {
	status := api.Status{
		Cluster: &api.Cluster{
			Node: 1, Controller: 0, EtcdError: "no lease", Census: api.Census{UnderReplicated: 1, Leaderless: 1},
			Members: []api.Member{
				{Node: 0, Kafka: "a:9092", Error: "node 0 did not answer"},
				{Node: 1, Kafka: "b:9092", Rack: "east", Leaders: 1, Leaving: true, Vitals: &api.Vitals{Version: "v1", BucketError: "denied"}},
			},
		},
		Topics: []api.Topic{{Name: "t", Partitions: []api.Partition{
			{Loaded: true, End: 3, Replication: &api.Replication{Leader: 1, Epoch: 4, Replicas: []int32{2, 0, 1}, InSync: []int32{0, 1}, UnderReplicated: true}},
			{Partition: 1, Replication: &api.Replication{Leader: api.NoNode, Replicas: []int32{2}, UnderReplicated: true}},
		}}},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := json.NewEncoder(w).Encode(status); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	offline(t, "status --addr", server.URL).shows(
		`has every record of the leaders that answer`,
		`cluster +2 members, controller 0, etcd FAILS: no lease`,
		`1 partition UNDER-REPLICATED, 0 of them below min.insync.replicas; 1 without a leader`,
		`\n0 +a:9092 +- +0 +node 0 did not answer\n1 +b:9092 +east +1 +v1 .* stopping; the bucket FAILS: denied`,
		`t-0 +1 +4 +2,0,1 +0,1 \(!\) +- +- +0\.\.2 `, `t-1 +none +0 +2 +- \(!\) +not loaded`,
	)
}
