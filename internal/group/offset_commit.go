package group

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

// OffsetCommit stores the acceptable commits together, and answers once they are durable.
func (c *Coordinator) OffsetCommit(ctx context.Context, from Caller, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
	permitted := from.User.CanGroup(auth.Read, req.Group)
	var commits []engine.Commit
	var undecided []*int16 // The error codes that a failure of the whole commit replaces.
	for _, t := range req.Topics {
		topic, topicErr := c.topicName(from, req.Version >= 10, t.Topic, t.TopicID)
		if !permitted {
			topicErr = kerr.GroupAuthorizationFailed
		}
		answers := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			commit := engine.Commit{Topic: topic, Partition: p.Partition, Offset: p.Offset, Epoch: p.LeaderEpoch, Metadata: text(p.Metadata)}
			if p.LeaderEpoch == 0 {
				commit.Epoch = -1 // Epochs begin at 1, and some clients leave the field unset.
			}
			err := topicErr
			if err == nil {
				err = c.translate(c.engine.Offsets().Check(commit))
			}
			answers[i].Partition, answers[i].ErrorCode = p.Partition, code(err)
			if err == nil {
				commits = append(commits, commit)
			}
			if err == nil || err == kerr.OffsetMetadataTooLarge {
				undecided = append(undecided, &answers[i].ErrorCode)
			}
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: answers})
	}
	if len(undecided) == 0 {
		return resp
	}
	if err := c.translate(c.commit(ctx, req, commits)); err != nil {
		for _, answer := range undecided {
			*answer = err.Code
		}
	}
	return resp
}

func (c *Coordinator) commit(ctx context.Context, req *kmsg.OffsetCommitRequest, commits []engine.Commit) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if req.Generation < 0 { // From a client that uses the group only to store offsets.
		if err := c.engine.Offsets().Commit(ctx, req.Group, commits...); !errors.Is(err, engine.ErrGroupActive) {
			return err
		}
	}
	check := func() error {
		err := c.peek(req.Group, func(g *group, now time.Time) *kerr.Error {
			return g.mayCommit(now, identity{req.MemberID, text(req.InstanceID)}, req.Generation)
		})
		if err != nil {
			return err
		}
		return nil
	}
	return c.engine.Offsets().CommitAsMember(ctx, req.Group, check, commits...)
}
