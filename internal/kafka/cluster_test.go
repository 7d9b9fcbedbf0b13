package kafka

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchFrom asks for a topic's first partition in the first version that has leader hints.
func (f *fleet) fetchFrom(id int32, topic string, offset int64) *kmsg.FetchRequest {
	found, err := f.nodes[id].engine.Topic(topic)
	check(f.t, err)
	request := at(fetchLeaderHint, fetchOf(topic, offset))
	request.Topics[0].TopicID = found.ID
	return request
}

func epochEndOf(topic string, current, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: current, LeaderEpoch: epoch}},
	}}}
}

func epochEnd(response kmsg.Response) kmsg.OffsetForLeaderEpochResponseTopicPartition {
	return response.(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions[0]
}

func TestEveryNodeDescribesTheCluster(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{2, 0}, []int32{1, 2})
		f.create("lone", []int32{2})
		for id := range int32(3) {
			c := f.dial(id)
			metadata := c.do(metadataOf(12, "t")).(*kmsg.MetadataResponse)
			description := c.do(at(2, kmsg.NewPtrDescribeClusterRequest())).(*kmsg.DescribeClusterResponse)
			equal(t, "brokers", [2]int{len(metadata.Brokers), len(description.Brokers)}, [2]int{3, 3})
			for i, b := range metadata.Brokers {
				d, want := description.Brokers[i], fmt.Sprintf("%[1]d node-%[1]d.test 9092 rack-%[1]d\n", i)
				equal(t, "broker", fmt.Sprintln(b.NodeID, b.Host, b.Port, *b.Rack), want)
				equal(t, "described broker", fmt.Sprintln(d.NodeID, d.Host, d.Port, *d.Rack), want)
			}
			controller := f.cluster.Node(0).Controller()
			equal(t, "controller", [2]int32{metadata.ControllerID, description.ControllerID}, [2]int32{controller, controller})
			for n, want := range [][]int32{{2, 0}, {1, 2}} {
				p := metadata.Topics[0].Partitions[n]
				equal(t, "leader", p.Leader, want[0])
				equal(t, "replicas", p.Replicas, want)
				equal(t, "in sync", slices.Sorted(slices.Values(p.ISR)), slices.Sorted(slices.Values(want)))
			}
			configs := described(c, kmsg.ConfigResourceTypeBroker, fmt.Sprint(id))
			equal(t, "configs", []string{configs["broker.id"], configs["broker.rack"], configs["default.replication.factor"]},
				[]string{fmt.Sprint(id), fmt.Sprint("rack-", id), "3"})
			dirs := c.do(&kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: "lone", Partitions: []int32{0}}}})
			equal(t, "holds a replica", len(dirs.(*kmsg.DescribeLogDirsResponse).Dirs[0].Topics) > 0, id == 2)
		}

		before := partitionsOf(f.dial(0), "t")[0]
		f.kill(2)
		after := f.awaitPartition(1, "t", ledBy(0))
		equal(t, "epoch", after.LeaderEpoch, before.LeaderEpoch+1)
		equal(t, "in sync and offline", [][]int32{after.ISR, after.OfflineReplicas}, [][]int32{{0}, {2}})
		expectCode(t, f.awaitPartition(1, "lone", ledBy(-1)).ErrorCode, kerr.LeaderNotAvailable)
		equal(t, "brokers", len(f.dial(1).do(metadataOf(12)).(*kmsg.MetadataResponse).Brokers), 2)
	})
}

func TestOtherNodesPointToTheLeader(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{1, 0})
		epoch := partitionsOf(f.dial(1), "t")[0].LeaderEpoch
		for _, id := range []int32{0, 2} { // a follower, and a node without a replica
			c := f.dial(id)
			produce := c.do(produceOf("t", 0, batchOf(t, "a"))).(*kmsg.ProduceResponse)
			expectCode(t, produced(produce).ErrorCode, kerr.NotLeaderForPartition)
			equal(t, "leader", produced(produce).CurrentLeader, kmsg.ProduceResponseTopicPartitionCurrentLeader{LeaderID: 1, LeaderEpoch: epoch})
			equal(t, "address", produce.Brokers[0].Host, "node-1.test")
			old := c.do(at(produceLeaderHint-1, produceOf("t", 0, batchOf(t, "a")))).(*kmsg.ProduceResponse)
			expectCode(t, produced(old).ErrorCode, kerr.NotLeaderForPartition)
			equal(t, "addresses for an older client", len(old.Brokers), 0)

			fetch := c.do(f.fetchFrom(id, "t", 0)).(*kmsg.FetchResponse)
			expectCode(t, fetched(fetch)[0].ErrorCode, kerr.NotLeaderForPartition)
			equal(t, "leader", fetched(fetch)[0].CurrentLeader, kmsg.FetchResponseTopicPartitionCurrentLeader{LeaderID: 1, LeaderEpoch: epoch})
			equal(t, "rack", *fetch.Brokers[0].Rack, "rack-1")

			expectCode(t, listed(c.do(listOffsetsOf("t", latestOffset))).ErrorCode, kerr.NotLeaderForPartition)
			expectCode(t, epochEnd(c.do(epochEndOf("t", epoch, epoch))).ErrorCode, kerr.NotLeaderForPartition)
			expectCode(t, trimTo(c, "t", 0).ErrorCode, kerr.NotLeaderForPartition)
		}
	})
}

func TestEachPartitionHasItsOwnEpoch(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{0, 1, 2}, []int32{1, 2, 0})
		f.dial(0).append("t", 0, batchOf(t, "a", "b"))
		c := f.dial(1)
		before := partitionsOf(c, "t")
		old := before[0].LeaderEpoch

		parked, poll := f.dial(0), waiting(time.Minute, f.fetchFrom(0, "t", 2))
		parked.send(poll)
		synctest.Wait()
		began := time.Now()
		f.lead("t", 1, 0, 2)
		ended := fetched(parked.receive(poll))[0]
		expectCode(t, ended.ErrorCode, kerr.NotLeaderForPartition)
		equal(t, "the poll ended early", time.Since(began) < time.Minute, true)

		c.append("t", 0, batchOf(t, "c"))
		equal(t, "the other partition's epoch", partitionsOf(c, "t")[1].LeaderEpoch, before[1].LeaderEpoch)
		for epoch, want := range map[int32]*kerr.Error{old: kerr.FencedLeaderEpoch, old + 1: nil, old + 2: kerr.UnknownLeaderEpoch} {
			fetch, list := f.fetchFrom(1, "t", 0), listOffsetsOf("t", latestOffset)
			fetch.Topics[0].Partitions[0].CurrentLeaderEpoch, list.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch, epoch
			expectCode(t, fetched(c.do(fetch))[0].ErrorCode, want)
			expectCode(t, listed(c.do(list)).ErrorCode, want)
			expectCode(t, epochEnd(c.do(epochEndOf("t", epoch, old))).ErrorCode, want)
		}
		equal(t, "end of the old epoch", epochEnd(c.do(epochEndOf("t", old+1, old))).EndOffset, 2)
		equal(t, "log start", trimTo(c, "t", 1).LowWatermark, 1)
	})
}

func TestTooFewReplicas(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{0, 1, 2})
		c, writer, pending := f.dial(0), f.dial(0), produceOf("t", 0, batchOf(t, "b"))
		c.append("t", 0, batchOf(t, "a"))
		f.kill(1, 2)
		writer.send(pending)
		synctest.Wait()

		// A client that claims to be a follower neither sees the record nor confirms it.
		for _, replica := range []int32{1, 2, -2} {
			for offset, want := range [][]string{{"a"}, nil, nil} {
				old, current := fetchOf("t", int64(offset)), f.fetchFrom(0, "t", int64(offset))
				old.ReplicaID, current.ReplicaState.ID = replica, replica
				for _, request := range []kmsg.Request{old, current} {
					got := fetched(c.do(request))[0]
					expectCode(t, got.ErrorCode, nil)
					equal(t, "values", valuesIn(t, got.RecordBatches), want)
					equal(t, "high watermark", got.HighWatermark, 1)
				}
			}
			list := listOffsetsOf("t", latestOffset)
			list.ReplicaID = replica
			equal(t, "latest offset", listed(c.do(list)).Offset, 1)
		}

		expectCode(t, produced(writer.receive(pending)).ErrorCode, kerr.NotEnoughReplicasAfterAppend)
		request := produceOf("t", 0, batchOf(t, "c"))
		expectCode(t, produced(c.do(request)).ErrorCode, kerr.NotEnoughReplicas)
		request.Acks = acksOne
		equal(t, "offset with acks=1", produced(c.do(request)).BaseOffset, 2)
	})
}

func TestANewLeaderKeepsAConsumersPosition(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{0, 1, 2})
		f.dial(0).append("t", 0, batchOf(t, "a", "b"))
		old := partitionsOf(f.dial(0), "t")[0].LeaderEpoch
		// The new leader waits for a follower that is in sync, but dead.
		f.kill(0)
		time.Sleep(lease / 2)
		f.kill(2)
		equal(t, "in sync", len(f.awaitPartition(1, "t", ledBy(1)).ISR), 2)

		c := f.dial(1)
		for _, last := range []int32{noEpoch, old} {
			request := f.fetchFrom(1, "t", 2)
			request.Topics[0].Partitions[0].LastFetchedEpoch = last
			got := fetched(c.do(request))[0]
			expectCode(t, got.ErrorCode, nil)
			equal(t, "divergence", got.DivergingEpoch.EndOffset, noOffset)
		}
		f.revive(0)
		for _, got := range []kmsg.Response{c.do(listOffsetsOf("t", latestOffset)), c.do(listOffsetsOf("t", greatestTimestamp))} {
			expectCode(t, listed(got).ErrorCode, nil)
		}
		equal(t, "latest offset", listed(c.do(listOffsetsOf("t", latestOffset))).Offset, 2)
		equal(t, "end of the old epoch", epochEnd(c.do(epochEndOf("t", old+1, old))).EndOffset, 2)
	})
}

func TestABatchDoesNotOvertakeOneThatCameTooEarly(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		c := f.dial(1)
		send := func(c *client, producer int64, sequence int32, want *kerr.Error) {
			t.Helper()
			batch := edited(t, batchOf(t, fmt.Sprint(producer, "/", sequence)), func(b *kmsg.RecordBatch) {
				b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, 0, sequence
			})
			expectCode(t, produced(c.do(produceOf("t", 0, batch))).ErrorCode, want)
		}
		send(c, 7, 0, kerr.UnknownTopicOrPartition)
		f.create("t", []int32{0, 1})
		send(c, 8, 0, kerr.NotLeaderForPartition)
		send(f.dial(0), 8, 0, nil)
		send(c, 9, 0, kerr.NotLeaderForPartition)
		f.lead("t", 1, 0)

		send(c, 7, 1, kerr.UnknownTopicOrPartition)
		send(c, 7, 2, kerr.UnknownTopicOrPartition)
		for sequence := range int32(3) {
			send(c, 7, sequence, nil)
		}
		send(c, 8, 1, nil) // Its predecessor went to the old leader.
		send(c, 9, 1, kerr.OutOfOrderSequenceNumber)
		equal(t, "values", valuesIn(t, fetched(c.do(fetchOf("t", 0)))[0].RecordBatches), []string{"8/0", "7/0", "7/1", "7/2", "8/1"})
	})
}
