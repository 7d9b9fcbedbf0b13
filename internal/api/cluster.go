package api

import "github.com/tierlog/tierlog/internal/replication"

// NoNode stands where there is no leader or no controller.
const NoNode = replication.NoNode

// Cluster is the cluster as the node that answers sees it.
type Cluster struct {
	// Node is the one that answers.
	Node       int32 `json:"node"`
	Controller int32 `json:"controller"`
	// EtcdError is set while that node is out of touch with etcd. The rest may then be stale.
	EtcdError string   `json:"etcd_error,omitempty"`
	Members   []Member `json:"members"`
	Census
}

// Census counts the partitions that are in trouble. The first two figures leave out the leaderless.
type Census struct {
	UnderReplicated int `json:"under_replicated"`
	UnderMinInSync  int `json:"under_min_in_sync"`
	Leaderless      int `json:"leaderless"`
}

// Count adds a partition.
func (c *Census) Count(a replication.Assignment) {
	switch {
	case a.Leader == NoNode:
		c.Leaderless++
	case a.UnderMin():
		c.UnderMinInSync++
		c.UnderReplicated++
	case a.UnderReplicated():
		c.UnderReplicated++
	}
}

// Member is a running node.
type Member struct {
	Node    int32  `json:"node"`
	Rack    string `json:"rack,omitempty"`
	Kafka   string `json:"kafka"`
	Leaving bool   `json:"leaving"`
	// Leaders counts the partitions that it leads.
	Leaders int `json:"leaders"`
	// Vitals is nil if it did not answer, and Error then says why.
	Vitals *Vitals `json:"vitals,omitempty"`
	Error  string  `json:"error,omitempty"`
}

// Vitals is what a member reports of itself.
type Vitals struct {
	Version     string     `json:"version"`
	UploadLagMs int64      `json:"upload_lag_ms"`
	Disk        DiskStatus `json:"disk"`
	BucketError string     `json:"bucket_error,omitempty"`
	EtcdError   string     `json:"etcd_error,omitempty"`
}

// Replication says which nodes hold a partition.
type Replication struct {
	Leader int32 `json:"leader"`
	Epoch  int32 `json:"epoch"`
	// Replicas begin with the preferred leader, and include those that a reassignment adds.
	Replicas        []int32 `json:"replicas"`
	InSync          []int32 `json:"in_sync"`
	MinInSync       int     `json:"min_in_sync"`
	UnderReplicated bool    `json:"under_replicated"`
}
