package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/replication"
)

// reassignmentsKeepFactor is the version from which a request can forbid a
// change in the number of replicas.
const reassignmentsKeepFactor = 1

// alterPartitionReassignments starts or cancels moves, and does not wait for them.
func (c *conn) alterPartitionReassignments(request *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	anyFactor := request.AllowReplicationFactorChange || request.Version < reassignmentsKeepFactor
	response.AllowReplicationFactorChange = anyFactor
	if !c.user.CanCluster(auth.Admin) {
		response.ErrorCode, response.ErrorMessage = describeError(kerr.ClusterAuthorizationFailed)
		return response
	}
	work := c.newPartitionWork(request.TimeoutMillis)
	defer work.wait()
	for _, t := range request.Topics {
		topic, topicErr := c.engine.Topic(t.Topic)
		_, repeated := distinct(t.Partitions, func(p kmsg.AlterPartitionAssignmentsRequestTopicPartition) int32 { return p.Partition })
		results := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			work.start(func(ctx context.Context) {
				err := topicErr
				if err == nil && repeated[p.Partition] {
					err = errRepeated
				}
				if err == nil {
					err = c.opts.Cluster.Change(ctx, topic, p.Partition, reassignment(p.Replicas, anyFactor))
				}
				results[i].Partition = p.Partition
				results[i].ErrorCode, results[i].ErrorMessage = describeError(err)
			})
		}
		response.Topics = append(response.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: results})
	}
	return response
}

// reassignment moves a partition to target, or with nil cancels its move.
func reassignment(target []int32, anyFactor bool) assignmentEdit {
	return func(a replication.Assignment, ms replication.Members) (replication.Assignment, error) {
		if err := checkReplicaCount(target); err != nil {
			return a, err
		}
		if factor := len(intendedReplicas(a)); !anyFactor && len(target) > 0 && len(target) != factor {
			return a, refuse(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d", factor, len(target))
		}
		return a.Reassign(target, ms)
	}
}
