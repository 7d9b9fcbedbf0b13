package itest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// steadyCluster moves no leader by itself, even on a machine that stalls for seconds.
const steadyCluster = "cluster: {session: 30s, rebalance: never}"

func TestClusterWithKafkaTools(t *testing.T) {
	t.Parallel()
	testbed.Installed(t, "jars/kafka")
	const topic = "moved"
	nodes := testbed.NewCluster(t, testbed.StartEtcd(t), clusterNodes, steadyCluster, testbed.NewBucket(t).Config("minio"),
		"topic_defaults: {replication.factor: 2}")
	nodes.Start()
	view, b := viewCluster(t, nodes), dialBroker(t, nodes[0].Kafka)
	view.awaitMembers()
	b.createTopic(topic, 3)
	stored := b.append(topic, "before", 90, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	expectOutput(t, b.tool("topics --describe --topic "+topic, ""), `PartitionCount: 3\s+ReplicationFactor: 2`,
		`Leader: 0\s+Replicas: 0,[12]\s+Isr: \d,\d`, `Leader: 1\s+Replicas: 1,[02]\s+Isr: \d,\d`, `Leader: 2\s+Replicas: 2,[01]\s+Isr: \d,\d`)

	// Node 0 is emptied.
	topics := writeTemp(t, fmt.Sprintf(`{"version": 1, "topics": [{"topic": %q}]}`, topic))
	generated := b.tool("reassign-partitions --generate --broker-list 1,2 --topics-to-move-json-file "+topics, "")
	_, proposed, _ := strings.Cut(generated, "Proposed partition reassignment configuration")
	plan := " --reassignment-json-file " + writeTemp(t, proposed)
	expectOutput(t, b.tool("reassign-partitions --execute"+plan, ""), `^Successfully started partition reassignments`)
	for node := range int32(clusterNodes) {
		view.await(node, topic, func(p partitionState) bool { return len(p.ISR) == 2 && !slices.Contains(p.Replicas, 0) })
	}
	expectOutput(t, b.tool("reassign-partitions --verify"+plan, ""), `moved-0 is completed`, `moved-1 is completed`, `moved-2 is completed`)
	testbed.Eventually(t, func() error {
		left, err := filepath.Glob(filepath.Join(nodes[0].DataDir, topic+"-*"))
		if len(left) > 0 {
			return fmt.Errorf("node 0 still holds %v", left)
		}
		return err
	})

	// A restart leaves the preferred leader of partition 0 a follower, until an election.
	var preferred int32
	view.await(0, topic, func(p partitionState) bool {
		if p.Partition == 0 {
			preferred = p.Replicas[0]
		}
		return true
	})
	nodes[preferred].Stop()
	nodes[preferred].Start()
	for node := range int32(clusterNodes) {
		view.await(node, topic, func(p partitionState) bool { return len(p.ISR) == 2 && p.Leader >= 0 && p.Leader != preferred })
	}
	expectOutput(t, b.tool("leader-election --election-type preferred --all-topic-partitions", ""),
		`^Successfully completed leader election \(PREFERRED\) for partitions .*moved-0`)
	view.await(0, topic, func(p partitionState) bool { return p.Leader == p.Replicas[0] })
	b.expectLog(topic, stored, b.append(topic, "after", 90, kgo.RecordPartitioner(kgo.RoundRobinPartitioner())))
}

func TestClusterGrowsFromANodeAndComesBackFromTheBucket(t *testing.T) {
	t.Parallel()
	const topic, group, password = "orders", "billing", "battery-staple"
	ca, bucket := authtest.NewAuthority(t), testbed.NewBucket(t).Config("aws")
	etcd := testbed.StartSecureEtcd(t, ca, password)
	nodes := testbed.Cluster{testbed.StartNode(t, bucket), testbed.NewNode(t, bucket), testbed.NewNode(t, bucket)}
	b := dialBroker(t, nodes[0].Kafka)
	b.createTopic(topic, 1, "segment.bytes=16384")
	var stored []entry
	for range 4 {
		stored = append(stored, b.append(topic, fmt.Sprint("alone", len(stored)), 50, franzGoCodec("none"))...)
	}
	b.commitOffset(group, topic, 120)
	nodes[0].Stop()

	for id, n := range nodes {
		peer := ca.Issue(t, fmt.Sprint("node-", id))
		n.Configure(steadyCluster, fmt.Sprintf("cluster: {tls: {cert_file: %q, key_file: %q, ca_file: %q}}", peer.CertFile, peer.KeyFile, ca.CertFile))
		n.Join(etcd, id)
		n.Start()
	}
	view := viewCluster(t, nodes)
	view.awaitInSync()
	b.expectCommitted(group, topic, 120)
	stored = append(stored, b.append(topic, "grown", 50)...)

	// The command line speaks HTTP, to a node that has to ask the leader.
	leader := view.awaitLeader(0, topic, 0, -1)
	cli := func(input string, args ...string) string {
		cmd := testbed.Command(t, append(args, "--addr", nodes[(leader+1)%clusterNodes].HTTP)...)
		cmd.Stdin = strings.NewReader(input)
		return testbed.Run(t, cmd)
	}
	cli("forwarded\n", "produce", topic, "--key", "http")
	stored = append(stored, entry{0, int64(len(stored)), message{"http", "forwarded"}})
	if got, want := cli("", "consume", topic, "--from", "249"), stored[249].value+"\nforwarded\n"; got != want {
		t.Fatalf("consumed %q, want %q", got, want)
	}
	expectOutput(t, cli("", "status"), `^cluster\s+3 members, controller 0, etcd answers$`, fmt.Sprintf(`^orders-0\s+%d\s+\d+\s+\d,\d,\d\s+\d,\d,\d\s+[^(\s]`, leader))
	b.expectLog(topic, stored)
	b.commitOffset(group, topic, 230)
	cli("", "flush")

	nodes.Kill()
	etcd.Kill()
	etcd = testbed.StartSecureEtcd(t, ca, password)
	for id, n := range nodes {
		if strings.Contains(n.Log(), password) {
			t.Errorf("the log of node %d shows the password", id)
		}
		n.Wipe()
		n.Join(etcd, id)
	}
	nodes.Start()
	view.awaitInSync()
	b = dialBroker(t, nodes[2].Kafka)
	b.expectCommitted(group, topic, 230)
	stored = append(stored, b.append(topic, "rebuilt", 50)...)
	b.expectLog(topic, stored)
	expectEntries(t, franzGo{}.consume(t, b.addr, topic, group, len(stored)-230), stored[230:])
}
