package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

// OffsetDelete removes a group's commits for topics that none of its members reads.
func (c *Coordinator) OffsetDelete(ctx context.Context, from Caller, req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	topics, err := c.deleteOffsets(ctx, from, req)
	resp := req.ResponseKind().(*kmsg.OffsetDeleteResponse)
	if resp.ErrorCode = code(err); err == nil {
		resp.Topics = topics
	}
	return resp
}

func (c *Coordinator) deleteOffsets(ctx context.Context, from Caller, req *kmsg.OffsetDeleteRequest) ([]kmsg.OffsetDeleteResponseTopic, *kerr.Error) {
	if !from.User.CanGroup(auth.Admin, req.Group) {
		return nil, kerr.GroupAuthorizationFailed
	}
	if req.Group == "" {
		return nil, kerr.InvalidGroupID
	}
	if _, err := c.Describe(ctx, req.Group); err != nil {
		return nil, c.translate(err)
	}
	var consumes func(topic string) bool
	err := c.peek(req.Group, func(g *group, _ time.Time) *kerr.Error {
		if len(g.members) > 0 && g.protocolType != consumerProtocol {
			return kerr.NonEmptyGroup
		}
		consumes = g.consumes()
		return nil
	})
	if err != nil {
		return nil, err
	}

	var topics []kmsg.OffsetDeleteResponseTopic
	doomed := map[topicPartition]bool{}
	for _, t := range req.Topics {
		answer := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			var err *kerr.Error
			switch {
			case !from.User.CanTopic(auth.Read, t.Topic):
				err = kerr.TopicAuthorizationFailed
			case c.engine.Offsets().Check(engine.Commit{Topic: t.Topic, Partition: p.Partition}) != nil:
				err = kerr.UnknownTopicOrPartition
			case consumes(t.Topic):
				err = kerr.GroupSubscribedToTopic
			default:
				doomed[topicPartition{t.Topic, p.Partition}] = true
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code(err)})
		}
		topics = append(topics, answer)
	}
	return topics, c.translate(c.engine.Offsets().DeleteSome(ctx, req.Group, func(topic string, partition int32) bool {
		return doomed[topicPartition{topic, partition}]
	}))
}
