package kafka

import (
	"fmt"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
)

// lease is how long a killed node stays a member.
const lease = 3 * time.Second

// fleet is a server on each node of a real cluster of three.
type fleet struct {
	t       *testing.T
	cluster *clustertest.Cluster
	nodes   [3]*node
}

// inCluster runs a test in a bubble, with connections in memory.
func inCluster(t *testing.T, test func(*testing.T, *fleet), configure ...func(*node)) {
	synctest.Test(t, func(t *testing.T) { test(t, startFleet(t, append(configure, piped)...)) })
}

func startFleet(t *testing.T, configure ...func(*node)) *fleet {
	open, err := auth.New()
	check(t, err)
	f := &fleet{t: t}
	for id := range f.nodes {
		n := &node{t: t, serverO: Options{Auth: open}}
		for _, change := range configure {
			change(n)
		}
		n.listen()
		f.nodes[id] = n
	}
	f.cluster = clustertest.Start(t, len(f.nodes), func(o *cluster.Options) {
		o.Session, o.Rebalance, o.Rack, o.Kafka = lease, 0, fmt.Sprint("rack-", o.NodeID), fmt.Sprintf("node-%d.test:9092", o.NodeID)
		o.Engine.DataDirs = append(o.Engine.DataDirs, f.nodes[o.NodeID].engineO.DataDirs...)
		if address, ok := f.nodes[o.NodeID].listener.Addr().(*net.TCPAddr); ok {
			o.Kafka = address.String()
		}
	})
	for id := range int32(len(f.nodes)) {
		f.serve(id)
	}
	return f
}

func (f *fleet) serve(id int32) {
	n := f.nodes[id]
	n.serverO.Cluster, n.engine = f.cluster.Node(id), f.cluster.Node(id).Engine()
	n.stop = sync.OnceFunc(n.serve())
	f.t.Cleanup(n.stop)
}

func (f *fleet) dial(id int32) *client { return f.nodes[id].dial() }

func (f *fleet) kill(ids ...int32) {
	for _, id := range ids {
		f.cluster.Kill(id)
		f.nodes[id].stop()
	}
}

// revive starts a killed node again. It needs connections in memory.
func (f *fleet) revive(id int32) {
	f.cluster.Start(id)
	f.nodes[id].listen()
	f.serve(id)
}

// create makes a topic with a partition for each list of replicas.
func (f *fleet) create(name string, placement ...[]int32) {
	f.t.Helper()
	expectCode(f.t, created(f.dial(0).do(placedCreationOf(name, placement...))).ErrorCode, nil)
	f.cluster.AwaitInSync()
	for id := range int32(len(f.nodes)) {
		f.awaitPartition(id, name, func(p partitionState) bool { return p.Leader == placement[0][0] })
	}
}

type partitionState = kmsg.MetadataResponseTopicPartition

// awaitPartition returns what a node says of a topic's first partition, once that is as wanted.
func (f *fleet) awaitPartition(id int32, topic string, wanted func(partitionState) bool) (p partitionState) {
	f.t.Helper()
	c := f.dial(id)
	defer c.Close()
	eventually(f.t, "a change of "+topic, func() bool {
		partitions := partitionsOf(c, topic)
		if len(partitions) == 0 {
			return false
		}
		p = partitions[0]
		return wanted(p)
	})
	return p
}

func ledBy(id int32) func(partitionState) bool {
	return func(p partitionState) bool { return p.Leader == id }
}

func partitionsOf(c *client, topic string) []partitionState {
	return c.do(metadataOf(12, topic)).(*kmsg.MetadataResponse).Topics[0].Partitions
}

func placedCreationOf(name string, placement ...[]int32) *kmsg.CreateTopicsRequest {
	request := creationOf(name, -1, -1)
	for n, replicas := range placement {
		request.Topics[0].ReplicaAssignment = append(request.Topics[0].ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(n), Replicas: replicas})
	}
	return request
}

func created(response kmsg.Response) kmsg.CreateTopicsResponseTopic {
	return response.(*kmsg.CreateTopicsResponse).Topics[0]
}

// moveOf reassigns a topic's first partition, or with no replicas cancels its move.
func moveOf(topic string, replicas ...int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{Version: 1, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
	}}}
}

func (c *client) move(request *kmsg.AlterPartitionAssignmentsRequest) int16 {
	return c.do(request).(*kmsg.AlterPartitionAssignmentsResponse).Topics[0].Partitions[0].ErrorCode
}

func electionOf(kind int8, topic string, partition int32) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}}
}

func (c *client) elect(kind int8, topic string, partition int32) int16 {
	return c.do(electionOf(kind, topic, partition)).(*kmsg.ElectLeadersResponse).Topics[0].Partitions[0].ErrorCode
}

// lead hands a topic's first partition to the first of replicas, as an operator would.
func (f *fleet) lead(topic string, replicas ...int32) {
	f.t.Helper()
	c := f.dial(replicas[0])
	expectCode(f.t, c.move(moveOf(topic, replicas...)), nil)
	expectCode(f.t, c.elect(preferredElection, topic, 0), nil)
	for _, id := range replicas {
		f.awaitPartition(id, topic, ledBy(replicas[0]))
	}
}
