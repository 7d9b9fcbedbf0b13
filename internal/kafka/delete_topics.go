package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

func (c *conn) deleteTopics(request *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	named := request.Topics // from v6; TopicNames before
	for i := range request.TopicNames {
		named = append(named, kmsg.DeleteTopicsRequestTopic{Topic: &request.TopicNames[i]})
	}
	named, repeated := distinct(named, deletionRef)

	response := kmsg.NewPtrDeleteTopicsResponse()
	for _, t := range named {
		result := kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		var err error
		switch {
		case (t.Topic == nil) == (t.TopicID == [16]byte{}):
			err = refuse(kerr.InvalidRequest, "give either a topic's name or its id")
		case repeated[deletionRef(t)]:
			err = errRepeated
		default:
			err = c.deleteTopic(deletionRef(t), &result)
		}
		result.ErrorCode, result.ErrorMessage = describeError(err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func deletionRef(t kmsg.DeleteTopicsRequestTopic) topicRef {
	if t.Topic == nil {
		return topicRef{id: t.TopicID, byID: true}
	}
	return topicRef{name: *t.Topic}
}

func (c *conn) deleteTopic(ref topicRef, result *kmsg.DeleteTopicsResponseTopic) error {
	topic, err := c.topicFor(auth.Admin, ref)
	if err != nil {
		return err
	}
	result.Topic, result.TopicID = &topic.Name, topic.ID
	if !ref.byID {
		return c.engine.DeleteTopic(topic.Name)
	}
	if err = c.engine.DeleteTopicByID(topic.ID); errors.Is(err, engine.ErrUnknownTopic) {
		return kerr.UnknownTopicID
	}
	return err
}
