package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

// OffsetFetch returns commits. A null list of topics means all that the caller may read.
func (c *Coordinator) OffsetFetch(ctx context.Context, from Caller, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if req.Version < 8 {
		return c.fetchSingle(ctx, from, req)
	}
	resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
	groups := once[string]{}
	for _, g := range req.Groups {
		if groups.first(g.Group) {
			topics, err := c.fetch(ctx, from, g, req.Version >= 10)
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, Topics: topics, ErrorCode: code(err)})
		}
	}
	return resp
}

// fetchSingle serves the versions that name one group.
func (c *Coordinator) fetchSingle(ctx context.Context, from Caller, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil || req.Version < 2 {
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	topics, err := c.fetch(ctx, from, asked, false)
	if err != nil && req.Version < 2 { // These have no error code for the whole request.
		for _, t := range asked.Topics {
			topics = append(topics, withoutCommits(t, err))
		}
	}
	resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
	resp.ErrorCode = code(err)
	for _, t := range topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (c *Coordinator) fetch(ctx context.Context, from Caller, asked kmsg.OffsetFetchRequestGroup, byID bool) ([]kmsg.OffsetFetchResponseGroupTopic, *kerr.Error) {
	if !from.User.CanGroup(auth.Read, asked.Group) {
		return nil, kerr.GroupAuthorizationFailed
	}
	if asked.Topics == nil {
		return c.fetchAll(ctx, from, asked.Group)
	}
	var topics []kmsg.OffsetFetchResponseGroupTopic
	answers := map[topicPartition]*kmsg.OffsetFetchResponseGroupTopicPartition{}
	for _, t := range asked.Topics {
		name, err := c.topicName(from, byID, t.Topic, t.TopicID)
		if err != nil {
			topics = append(topics, withoutCommits(t, err))
			continue
		}
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		answer.Partitions = make([]kmsg.OffsetFetchResponseGroupTopicPartition, 0, len(t.Partitions))
		for _, p := range t.Partitions {
			if key := (topicPartition{name, p}); answers[key] == nil {
				answer.Partitions = append(answer.Partitions, noCommit(p, nil))
				answers[key] = &answer.Partitions[len(answer.Partitions)-1]
			}
		}
		topics = append(topics, answer)
	}
	commits, err := c.engine.Offsets().FetchSome(ctx, asked.Group, func(topic string, partition int32) bool {
		return answers[topicPartition{topic, partition}] != nil
	})
	if err != nil {
		return nil, c.translate(err)
	}
	for _, commit := range commits {
		*answers[topicPartition{commit.Topic, commit.Partition}] = fetched(commit)
	}
	return topics, nil
}

func (c *Coordinator) fetchAll(ctx context.Context, from Caller, group string) ([]kmsg.OffsetFetchResponseGroupTopic, *kerr.Error) {
	commits, err := c.engine.Offsets().FetchSome(ctx, group, func(topic string, _ int32) bool {
		return from.User.CanTopic(auth.Read, topic)
	})
	if err != nil {
		return nil, c.translate(err)
	}
	var topics []kmsg.OffsetFetchResponseGroupTopic
	for _, commit := range commits {
		if len(topics) == 0 || topics[len(topics)-1].Topic != commit.Topic {
			topic, err := c.engine.Topic(commit.Topic)
			if err != nil {
				continue // It was deleted a moment ago.
			}
			topics = append(topics, kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Name, TopicID: topic.ID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, fetched(commit))
	}
	return topics, nil
}

// fetched withholds an epoch that the client did not commit, as Kafka has none
// to give. Some clients would send it back with all their later offsets.
func fetched(commit engine.Commit) kmsg.OffsetFetchResponseGroupTopicPartition {
	if commit.EpochInferred {
		commit.Epoch = -1
	}
	return kmsg.OffsetFetchResponseGroupTopicPartition{Partition: commit.Partition, Offset: commit.Offset, LeaderEpoch: commit.Epoch, Metadata: &commit.Metadata}
}

func noCommit(partition int32, err *kerr.Error) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code(err)}
}

func withoutCommits(t kmsg.OffsetFetchRequestGroupTopic, err *kerr.Error) kmsg.OffsetFetchResponseGroupTopic {
	answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
	for _, p := range t.Partitions {
		answer.Partitions = append(answer.Partitions, noCommit(p, err))
	}
	return answer
}
