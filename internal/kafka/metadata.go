package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
)

const (
	// metadataAutoCreateFlag is the version from which a client can decline to
	// have missing topics created.
	metadataAutoCreateFlag = 4
	// maxAutoCreations bounds the topics that one request creates. The client
	// is told to ask again for the rest.
	maxAutoCreations = 100
)

func (c *conn) metadata(request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	response := kmsg.NewPtrMetadataResponse()
	response.Brokers = []kmsg.MetadataResponseBroker{{NodeID: brokerID, Host: c.broker.host, Port: c.broker.port}}
	response.ClusterID = new(c.clusterID())
	response.ControllerID = brokerID
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = clusterOperations(c.user)
	}

	// Version 0 has no null array, and asks for everything with an empty one.
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for _, topic := range c.engine.Topics() {
			if c.user.SeesTopic(topic.Name) {
				response.Topics = append(response.Topics, c.topicMetadata(request, topic))
			}
		}
		return response
	}

	creations := 0
	asked, _ := distinct(request.Topics, metadataRef)
	for _, t := range asked {
		ref := metadataRef(t)
		topic, err := c.describedTopic(ref)
		if errors.Is(err, engine.ErrUnknownTopic) && c.mayAutoCreate(request, ref.name) {
			if creations++; creations <= maxAutoCreations {
				topic, err = c.engine.EnsureTopic(ref.name)
			}
		}
		if err == nil {
			response.Topics = append(response.Topics, c.topicMetadata(request, topic))
			continue
		}
		failed := kmsg.NewMetadataResponseTopic()
		failed.ErrorCode, failed.Topic, failed.TopicID = errorCode(err), t.Topic, ref.id
		response.Topics = append(response.Topics, failed)
	}
	return response
}

// metadataRef prefers the id, since Java sends an empty name beside one.
func metadataRef(t kmsg.MetadataRequestTopic) topicRef {
	if t.Topic == nil || t.TopicID != [16]byte{} {
		return topicRef{id: t.TopicID, byID: true}
	}
	return topicRef{name: *t.Topic}
}

func (c *conn) describedTopic(ref topicRef) (*engine.Topic, error) {
	if ref.byID {
		topic, err := c.engine.TopicByID(ref.id)
		if err != nil {
			return nil, kerr.UnknownTopicID
		}
		ref.name = topic.Name
	}
	topic, err := c.visibleTopic(ref.name)
	if errors.Is(err, engine.ErrUnknownTopic) {
		if illegal := settings.CheckTopicName(ref.name); illegal != nil {
			return nil, illegal
		}
	}
	return topic, err
}

func (c *conn) mayAutoCreate(request *kmsg.MetadataRequest, name string) bool {
	wanted := request.AllowAutoTopicCreation || request.Version < metadataAutoCreateFlag
	return wanted && c.user.CanTopic(auth.Append, name)
}

func (c *conn) topicMetadata(request *kmsg.MetadataRequest, topic *engine.Topic) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic, t.TopicID, t.IsInternal = &topic.Name, topic.ID, topic.Internal
	if request.IncludeTopicAuthorizedOperations {
		t.AuthorizedOperations = topicOperations(c.user, topic.Name)
	}
	epoch, replicas := c.engine.LeaderEpoch(), []int32{brokerID}
	t.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for n := range t.Partitions {
		t.Partitions[n] = kmsg.MetadataResponseTopicPartition{
			Partition: int32(n), Leader: brokerID, LeaderEpoch: epoch, Replicas: replicas, ISR: replicas,
		}
	}
	return t
}
