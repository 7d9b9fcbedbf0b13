package kafka

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
)

func TestCreateReplicatedTopics(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		c := f.dial(2)
		for _, test := range []struct {
			request *kmsg.CreateTopicsRequest
			want    *kerr.Error
			factor  int16
		}{
			{creationOf("default", 2, -1), nil, 3},
			{creationOf("pair", 2, 2), nil, 2},
			{placedCreationOf("placed", []int32{2, 1}, []int32{2, 0}), nil, 2},
			{creationOf("x", 1, 4), kerr.InvalidReplicationFactor, -1},
			{placedCreationOf("x", []int32{0, 3}), kerr.InvalidReplicaAssignment, -1},
			{placedCreationOf("x", []int32{0, 0}), kerr.InvalidReplicaAssignment, -1},
			{placedCreationOf("x", []int32{0, 1}, []int32{2}), kerr.InvalidReplicaAssignment, -1},
			{placedCreationOf("x", nil), kerr.InvalidReplicaAssignment, -1},
		} {
			got := created(c.do(test.request))
			expectCode(t, got.ErrorCode, test.want)
			equal(t, got.Topic+": factor", got.ReplicationFactor, test.factor)
			for _, p := range partitionsOf(c, got.Topic) {
				equal(t, got.Topic+": replicas", len(p.Replicas), int(test.factor))
			}
		}
		equal(t, "topics", topicNames(c.do(metadataOf(12))), []string{"default", "pair", "placed"})

		grow := func(replicas ...int32) int16 {
			request := growthOf("placed", 3)
			request.Topics[0].Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: replicas}}
			return c.do(request).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode
		}
		expectCode(t, grow(1), kerr.InvalidReplicaAssignment)
		expectCode(t, grow(1, 0), nil)
		for n, want := range [][]int32{{2, 1}, {2, 0}, {1, 0}} {
			p := partitionsOf(c, "placed")[n]
			equal(t, "leader and replicas", append([]int32{p.Leader}, p.Replicas...), append(want[:1:1], want...))
		}

		c.do(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "pair"}}})
		topic, err := f.nodes[2].engine.Topic("pair")
		check(t, err)
		equal(t, "factor after its configs were replaced", topic.Settings.ReplicationFactor, 2)

		f.kill(0)
		f.awaitPartition(2, "default", func(p partitionState) bool { return len(p.OfflineReplicas) > 0 })
		expectCode(t, c.do(growthOf("default", 3)).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode, kerr.InvalidReplicationFactor)
	})
}

func TestReassignment(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{0})
		c := f.dial(1)
		f.dial(0).append("t", 0, batchOf(t, "a"))
		moving := func(topics ...kmsg.ListPartitionReassignmentsRequestTopic) []kmsg.ListPartitionReassignmentsResponseTopic {
			return c.do(&kmsg.ListPartitionReassignmentsRequest{Topics: topics}).(*kmsg.ListPartitionReassignmentsResponse).Topics
		}
		sameFactor, empty, absent := moveOf("t", 1, 2), moveOf("t", []int32{}...), moveOf("t", 1)
		sameFactor.AllowReplicationFactorChange, absent.Topics[0].Partitions[0].Partition = false, 1
		for request, want := range map[*kmsg.AlterPartitionAssignmentsRequest]*kerr.Error{
			moveOf("t"): kerr.NoReassignmentInProgress, moveOf("t", 7): kerr.InvalidReplicaAssignment,
			moveOf("t", 1, 1): kerr.InvalidReplicaAssignment, empty: kerr.InvalidReplicaAssignment,
			moveOf("x", 1): kerr.UnknownTopicOrPartition, absent: kerr.UnknownTopicOrPartition,
			sameFactor: kerr.InvalidReplicationFactor,
		} {
			expectCode(t, c.move(request), want)
		}

		f.kill(2) // It is still a member, but cannot catch up.
		expectCode(t, c.move(moveOf("t", 2)), nil)
		equal(t, "moves", moving()[0].Partitions, []kmsg.ListPartitionReassignmentsResponseTopicPartition{{
			Replicas: []int32{2, 0}, AddingReplicas: []int32{2}, RemovingReplicas: []int32{0},
		}})
		equal(t, "moves of another partition", len(moving(kmsg.ListPartitionReassignmentsRequestTopic{Topic: "t", Partitions: []int32{1}})), 0)
		expectCode(t, c.move(moveOf("t")), nil)
		eventually(t, "the cancellation", func() bool { return len(moving()) == 0 })
		equal(t, "replicas", partitionsOf(c, "t")[0].Replicas, []int32{0})

		expectCode(t, c.move(moveOf("t", 1)), nil)
		f.awaitPartition(1, "t", func(p partitionState) bool { return slices.Equal(p.Replicas, []int32{1}) })
		equal(t, "values", valuesIn(t, fetched(c.do(waiting(patience, fetchOf("t", 0))))[0].RecordBatches), []string{"a"})
	})
}

func logDirOf(topic, dir string) *kmsg.AlterReplicaLogDirsRequest {
	return &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{0}}},
	}}}
}

func TestAReplicaStaysInItsDirectory(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{0})
		ask := func(id int32, topic, dir string) int16 {
			return f.dial(id).do(logDirOf(topic, dir)).(*kmsg.AlterReplicaLogDirsResponse).Topics[0].Partitions[0].ErrorCode
		}
		expectCode(t, ask(0, "t", "/data"), nil)
		expectCode(t, ask(0, "t", "/more"), kerr.PolicyViolation)
		expectCode(t, ask(0, "t", "/elsewhere"), kerr.LogDirNotFound)
		expectCode(t, ask(1, "t", "/data"), kerr.ReplicaNotAvailable)
		expectCode(t, ask(0, "x", "/data"), kerr.ReplicaNotAvailable)
	}, func(n *node) { n.engineO.DataDirs = []string{"/more"} })
}

func TestElectLeaders(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{0, 1}, []int32{2, 1})
		c := f.dial(2)
		expectCode(t, c.elect(preferredElection, "t", 0), kerr.ElectionNotNeeded)
		expectCode(t, c.elect(uncleanElection, "t", 0), kerr.ElectionNotNeeded)
		expectCode(t, c.elect(preferredElection, "t", 2), kerr.UnknownTopicOrPartition)
		expectCode(t, c.elect(preferredElection, "x", 0), kerr.UnknownTopicOrPartition)
		expectCode(t, c.elect(2, "t", 0), kerr.InvalidRequest)

		f.kill(0)
		f.awaitPartition(2, "t", ledBy(1))
		expectCode(t, c.elect(preferredElection, "t", 0), kerr.PreferredLeaderNotAvailable)
		f.revive(0)
		f.awaitPartition(2, "t", func(p partitionState) bool { return len(p.ISR) == 2 })
		all := c.do(&kmsg.ElectLeadersRequest{Version: 2}).(*kmsg.ElectLeadersResponse)
		equal(t, "elections", all.Topics, []kmsg.ElectLeadersResponseTopic{{Topic: "t", Partitions: []kmsg.ElectLeadersResponseTopicPartition{{}}}})
		equal(t, "leader", partitionsOf(c, "t")[0].Leader, 0)

		f.kill(1)
		f.awaitPartition(2, "t", func(p partitionState) bool { return len(p.ISR) == 1 })
		f.kill(0)
		f.awaitPartition(2, "t", ledBy(-1))
		synctest.Wait() // for the controller to act on it
		expectCode(t, c.elect(uncleanElection, "t", 0), kerr.EligibleLeadersNotAvailable)
		f.revive(1)
		f.awaitPartition(2, "t", func(p partitionState) bool { return len(p.OfflineReplicas) == 1 })
		expectCode(t, c.elect(uncleanElection, "t", 0), nil)
		equal(t, "leader", partitionsOf(c, "t")[0].Leader, 1)
	})
}

func TestThrottlesCanBeClearedButNotSet(t *testing.T) {
	n := startNode(t, func(n *node) { n.engineO.Topics = map[string]settings.Overrides{"declared": nil} })
	const ofTopic, ofBroker = "leader.replication.throttled.replicas", "leader.replication.throttled.rate"
	n.createTopic("t", settings.Overrides{ofTopic: "0:0"})
	_, err := n.engine.EnsureTopic(engine.OffsetsTopic)
	check(t, err)
	c := n.dial()
	change := func(resource string, op kmsg.IncrementalAlterConfigOp, name string) int16 {
		request := changeOf(resource, op, name, "1")
		if resource == "0" {
			request.Resources[0].ResourceType = kmsg.ConfigResourceTypeBroker
		}
		return c.do(request).(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode
	}
	for _, topic := range []string{"t", "declared", engine.OffsetsTopic} {
		expectCode(t, change(topic, kmsg.IncrementalAlterConfigOpDelete, ofTopic), nil)
		equal(t, "throttle", described(c, kmsg.ConfigResourceTypeTopic, topic)[ofTopic], "")
	}
	expectCode(t, change("0", kmsg.IncrementalAlterConfigOpDelete, ofBroker), nil)
	expectCode(t, change("0", kmsg.IncrementalAlterConfigOpSet, ofBroker), kerr.InvalidRequest)
	expectCode(t, change("0", kmsg.IncrementalAlterConfigOpDelete, "log.retention.ms"), kerr.InvalidRequest)
	expectCode(t, change("declared", kmsg.IncrementalAlterConfigOpDelete, "retention.ms"), kerr.PolicyViolation)
}
