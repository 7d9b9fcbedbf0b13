package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// listPartitionReassignments leaves out what does not exist, as Kafka does. A
// single node has none to list, but kafka-topics --describe asks.
func (c *conn) listPartitionReassignments(request *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	if !c.user.CanCluster(auth.Read) {
		response.ErrorCode, response.ErrorMessage = describeError(kerr.ClusterAuthorizationFailed)
		return response
	}
	asked := selectPartitions(request.Topics, func(t kmsg.ListPartitionReassignmentsRequestTopic) (string, []int32) {
		return t.Topic, t.Partitions
	})
	for _, topic := range c.engine.Topics() {
		var moving []kmsg.ListPartitionReassignmentsResponseTopicPartition
		for n := range int32(len(topic.Partitions)) {
			if a := topic.Assignment(n); !moved(a) && asked.has(topic.Name, n) {
				moving = append(moving, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: n, Replicas: slices.Concat(a.Target, a.Removing()), AddingReplicas: a.Adding(), RemovingReplicas: a.Removing(),
				})
			}
		}
		if len(moving) > 0 {
			response.Topics = append(response.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic.Name, Partitions: moving})
		}
	}
	return response
}
