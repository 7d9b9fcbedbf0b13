package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

func (c *conn) deleteRecords(request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response := kmsg.NewPtrDeleteRecordsResponse()
	work := c.newPartitionWork(request.TimeoutMillis)
	defer work.wait()
	for _, t := range request.Topics {
		topic, topicErr := c.topicFor(auth.Admin, topicRef{name: t.Topic})
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			work.start(func(ctx context.Context) {
				result, err := &results[i], topicErr
				result.Partition = p.Partition
				if err == nil {
					result.LowWatermark, err = trim(ctx, topic, p)
				}
				if err != nil {
					result.ErrorCode, result.LowWatermark = errorCode(err), noOffset
				}
			})
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: results})
	}
	return response
}

// trim returns the partition's new log start.
func trim(ctx context.Context, topic *engine.Topic, p kmsg.DeleteRecordsRequestTopicPartition) (int64, error) {
	log, err := topic.Partition(p.Partition)
	switch {
	case err != nil:
		return 0, err
	case topic.Internal:
		return 0, engine.ErrInternalTopic
	case topic.Settings.Compact && !topic.Settings.Delete:
		return 0, kerr.PolicyViolation
	case p.Offset == latestOffset:
		bounds, err := log.Bounds(ctx)
		if err != nil {
			return 0, err
		}
		return log.Trim(ctx, bounds.End)
	case p.Offset < 0:
		return 0, kerr.OffsetOutOfRange
	default:
		return log.Trim(ctx, p.Offset)
	}
}
