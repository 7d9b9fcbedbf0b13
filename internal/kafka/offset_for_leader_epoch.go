package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *conn) offsetForLeaderEpoch(request *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	work := c.newPartitionWork(0)
	defer work.wait()
	for _, t := range request.Topics {
		topic, topicErr := c.visibleTopic(t.Topic)
		results := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			work.start(func(ctx context.Context) {
				result, err := &results[i], topicErr
				result.Partition = p.Partition
				var led leadership
				if err == nil {
					led, err = ledPartition(topic, p.Partition, p.CurrentLeaderEpoch)
				}
				if err == nil {
					result.LeaderEpoch, result.EndOffset, err = led.endOfEpoch(ctx, p.LeaderEpoch)
				}
				if err != nil {
					result.ErrorCode, result.LeaderEpoch, result.EndOffset = errorCode(err), noEpoch, noOffset
				}
			})
		}
		response.Topics = append(response.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: results})
	}
	return response
}
