package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
)

// The kinds of election.
const (
	preferredElection = 0
	uncleanElection   = 1
)

// election is one partition's part of an ElectLeaders request.
type election struct {
	name      string
	topic     *engine.Topic
	partition int32
	err       error
}

// electLeaders answers once the leaders have changed. A null list of topics
// means every partition that needs an election.
func (c *conn) electLeaders(request *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	response := kmsg.NewPtrElectLeadersResponse()
	var refusal error
	switch {
	case !c.user.CanCluster(auth.Admin):
		refusal = kerr.ClusterAuthorizationFailed
	case request.ElectionType != preferredElection && request.ElectionType != uncleanElection:
		refusal = refuse(kerr.InvalidRequest, "there is no election of type %d", request.ElectionType)
	}
	response.ErrorCode = errorCode(refusal)

	var elections []election
	if request.Topics == nil && refusal == nil {
		for _, topic := range c.engine.Topics() {
			for n := range int32(len(topic.Partitions)) {
				elections = append(elections, election{name: topic.Name, topic: topic, partition: n})
			}
		}
	}
	asked := selectPartitions(request.Topics, func(t kmsg.ElectLeadersRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		topic, err := c.engine.Topic(name)
		if refusal != nil {
			err = refusal // for each partition too, since version 0 has no other place for it
		}
		for _, n := range asked[name] {
			elections = append(elections, election{name, topic, n, err})
		}
	}
	c.hold(elections, request)

	for _, e := range elections {
		if request.Topics == nil && errors.Is(e.err, replication.ErrElectionNotNeeded) {
			continue
		}
		if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != e.name {
			response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: e.name})
		}
		result := kmsg.ElectLeadersResponseTopicPartition{Partition: e.partition}
		result.ErrorCode, result.ErrorMessage = describeError(e.err)
		last := &response.Topics[len(response.Topics)-1]
		last.Partitions = append(last.Partitions, result)
	}
	return response
}

// hold runs the elections that have no error yet. It asks for all handovers
// before it waits for any, so that they overlap.
func (c *conn) hold(elections []election, request *kmsg.ElectLeadersRequest) {
	edit := replication.Assignment.ElectPreferred
	if request.ElectionType == uncleanElection {
		edit = replication.Assignment.ElectUnclean
	}
	work := c.newPartitionWork(request.TimeoutMillis)
	defer work.wait()
	each := func(step func(context.Context, *election) error) {
		for i := range elections {
			if e := &elections[i]; e.err == nil {
				work.start(func(ctx context.Context) { e.err = step(ctx, e) })
			}
		}
		work.catchUp()
	}
	each(func(ctx context.Context, e *election) error {
		return c.opts.Cluster.Change(ctx, e.topic, e.partition, edit)
	})
	if request.ElectionType == preferredElection {
		each(func(ctx context.Context, e *election) error {
			a, err := c.awaitAssignment(ctx, e.topic, e.partition, handedOver)
			if err == nil && a.Leader != intendedReplicas(a)[0] {
				return replication.ErrPreferredUnavailable
			}
			return err
		})
	}
}
