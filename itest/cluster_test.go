package itest

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const clusterNodes = 3

// A clusterView asks each node of a cluster what it believes.
type clusterView struct {
	t     *testing.T
	nodes []*kgo.Broker
}

func viewCluster(t *testing.T, c testbed.Cluster) clusterView {
	v := clusterView{t: t}
	for _, n := range c {
		v.nodes = append(v.nodes, dialBroker(t, n.Kafka).client().SeedBrokers()[0])
	}
	return v
}

type partitionState = kmsg.MetadataResponseTopicPartition

func (v clusterView) ask(node int32) (*kmsg.MetadataResponse, error) {
	ctx, cancel := context.WithTimeout(v.t.Context(), testbed.Patience)
	defer cancel()
	return kmsg.NewPtrMetadataRequest().RequestWith(ctx, v.nodes[node])
}

// awaitMembers returns once each node knows of all, so that a new topic is spread over them.
func (v clusterView) awaitMembers() {
	v.t.Helper()
	for node := range int32(len(v.nodes)) {
		testbed.Eventually(v.t, func() error {
			metadata, err := v.ask(node)
			if err == nil && len(metadata.Brokers) < len(v.nodes) {
				return fmt.Errorf("node %d knows of %d nodes", node, len(metadata.Brokers))
			}
			return err
		})
	}
}

// await returns once one node's account of each partition passes a check. An empty topic means all.
func (v clusterView) await(node int32, topic string, check func(partitionState) bool) {
	v.t.Helper()
	testbed.Eventually(v.t, func() error {
		metadata, err := v.ask(node)
		if err != nil {
			return err
		}
		err = fmt.Errorf("node %d has no partition of %q", node, topic)
		for _, t := range metadata.Topics {
			if topic != "" && *t.Topic != topic {
				continue
			}
			for _, p := range t.Partitions {
				if err = nil; !check(p) {
					return fmt.Errorf("node %d says that %s-%d has leader %d in epoch %d, replicas %v, and %v in sync",
						node, *t.Topic, p.Partition, p.Leader, p.LeaderEpoch, p.Replicas, p.ISR)
				}
			}
		}
		return err
	})
}

// awaitLeader returns a partition's leader once a node names one other than the last.
func (v clusterView) awaitLeader(node int32, topic string, partition, last int32) (leader int32) {
	v.t.Helper()
	v.await(node, topic, func(p partitionState) bool {
		if p.Partition != partition {
			return true
		}
		leader = p.Leader
		return leader >= 0 && leader != last
	})
	return leader
}

// awaitInSync returns once each node has said that every partition has a leader and three replicas in sync.
func (v clusterView) awaitInSync() {
	v.t.Helper()
	for node := range int32(len(v.nodes)) {
		v.await(node, "", func(p partitionState) bool { return p.Leader >= 0 && len(p.ISR) == clusterNodes })
	}
}

// commitOffset commits a group's offset in partition 0, and waits out changes of its coordinator.
func (b *broker) commitOffset(group, topic string, at int64) {
	b.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, at, -1)
	testbed.Eventually(b.t, func() error { return b.admin.CommitAllOffsets(patient(b.t), group, offsets) })
}

// expectCommitted fails the test unless the first answer about a group's offset in partition 0 is want.
func (b *broker) expectCommitted(group, topic string, want int64) {
	b.t.Helper()
	var fetched kadm.OffsetResponses
	testbed.Eventually(b.t, func() (err error) {
		fetched, err = b.admin.FetchOffsets(patient(b.t), group)
		return cmp.Or(err, fetched.Error())
	})
	if got, ok := fetched.Lookup(topic, 0); !ok || got.At != want {
		b.t.Fatalf("group %s committed offset %d, and now has %+v", group, want, fetched)
	}
}

// hasty has a client give up on a silent node within a second or so, and try another.
func hasty(options ...kgo.Opt) []kgo.Opt {
	return append(options,
		kgo.RequestTimeoutOverhead(time.Second), kgo.ProduceRequestTimeout(500*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))
}
