package kafka

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/engine"
)

func findCoordinator(c *client, group string) *kmsg.FindCoordinatorResponse {
	return c.do(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group}).(*kmsg.FindCoordinatorResponse)
}

func TestOneNodeCoordinatesAGroup(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		f.create("t", []int32{0, 1, 2})
		found := findCoordinator(f.dial(0), "g")
		expectCode(t, found.ErrorCode, nil)
		equal(t, "address", found.Host, fmt.Sprintf("node-%d.test", found.NodeID))
		synctest.Wait()
		for id := range int32(3) {
			c, want, groups := f.dial(id), kerr.NotCoordinator, 0
			if id == found.NodeID {
				want, groups = nil, 1
			}
			equal(t, "coordinator", findCoordinator(c, "g").NodeID, found.NodeID)
			expectCode(t, c.do(commitOf("g", "t")).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode, want)
			expectCode(t, c.do(&kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).(*kmsg.OffsetFetchResponse).ErrorCode, want)
			expectCode(t, c.do(&kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).(*kmsg.DescribeGroupsResponse).Groups[0].ErrorCode, want)
			equal(t, "groups", len(c.do(&kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).Groups), groups)
			expectCode(t, c.do(&kmsg.OffsetDeleteRequest{Group: "g"}).(*kmsg.OffsetDeleteResponse).ErrorCode, want)
			expectCode(t, c.do(&kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).(*kmsg.DeleteGroupsResponse).Groups[0].ErrorCode, want)
		}

		// The empty name belongs to the first partition, which is left without a leader.
		c := f.dial(0)
		expectCode(t, c.move(moveOf(engine.OffsetsTopic, 2)), nil)
		f.awaitPartition(0, engine.OffsetsTopic, func(p partitionState) bool { return len(p.Replicas) == 1 })
		f.kill(2)
		f.awaitPartition(0, engine.OffsetsTopic, ledBy(-1))
		expectCode(t, findCoordinator(c, "").ErrorCode, kerr.CoordinatorNotAvailable)
	})
}

func TestFranzGoOutlivesItsCoordinatorAndLeader(t *testing.T) {
	t.Parallel()
	const half = 100
	f, ctx := startFleet(t), testContext(t)
	victim := findCoordinator(f.dial(0), "g").NodeID
	survivor := (victim + 1) % 3
	f.create("t", []int32{victim, survivor, (victim + 2) % 3})
	assignments := make(chan struct{}, 16)
	cl, err := kgo.NewClient(
		kgo.SeedBrokers(f.nodes[survivor].addr()), kgo.DefaultProduceTopic("t"), kgo.ConsumeTopics("t"),
		kgo.ConsumerGroup("g"), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(100*time.Millisecond),
		kgo.MetadataMinAge(50*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.RequestRetries(1000), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assignments <- struct{}{} }),
	)
	check(t, err)
	defer cl.Close()

	var want, got []string
	for round := range 2 {
		var records []*kgo.Record
		for i := range half {
			want = append(want, fmt.Sprint(round, "/", i))
			records = append(records, kgo.StringRecord(want[len(want)-1]))
		}
		check(t, cl.ProduceSync(ctx, records...).FirstErr())
		select {
		case <-assignments:
		case <-ctx.Done():
			t.Fatal("the member did not join")
		}
		for len(got) < len(want) {
			fetches := cl.PollFetches(ctx) // It also reports the lost session.
			check(t, ctx.Err())
			fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
		}
		equal(t, "values", got, want)
		check(t, cl.CommitUncommittedOffsets(ctx))
		if round == 0 {
			f.kill(victim)
		}
	}
	successor := f.dial(findCoordinator(f.dial(survivor), "g").NodeID)
	commits := successor.do(&kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).(*kmsg.OffsetFetchResponse)
	equal(t, "committed offset", commits.Topics[0].Partitions[0].Offset, 2*half)
}
