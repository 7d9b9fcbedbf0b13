package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/tiering"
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
				var log *tiering.Log
				if err == nil {
					log, err = c.ledPartition(topic, p.Partition, p.CurrentLeaderEpoch)
				}
				if err == nil {
					result.LeaderEpoch, result.EndOffset, err = c.endOfEpoch(ctx, log, p.LeaderEpoch)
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
