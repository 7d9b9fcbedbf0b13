package kafka

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/tiering"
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
	members := c.members()
	for _, b := range c.brokers(members) {
		response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: b.id, Host: b.host, Port: b.port, Rack: b.rack})
	}
	response.ClusterID = new(c.clusterID())
	response.ControllerID = c.controller()
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = clusterOperations(c.user)
	}

	// Version 0 has no null array, and asks for everything with an empty one.
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for _, topic := range c.engine.Topics() {
			if c.user.SeesTopic(topic.Name) {
				response.Topics = append(response.Topics, c.topicMetadata(request, topic, members))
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
			if errors.Is(err, tiering.ErrUnavailable) { // the others would wait in vain too
				creations, err = maxAutoCreations, kerr.LeaderNotAvailable
			}
		}
		if err == nil {
			response.Topics = append(response.Topics, c.topicMetadata(request, topic, members))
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

func (c *conn) topicMetadata(request *kmsg.MetadataRequest, topic *engine.Topic, members replication.Members) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic, t.TopicID, t.IsInternal = &topic.Name, topic.ID, topic.Internal
	if request.IncludeTopicAuthorizedOperations {
		t.AuthorizedOperations = topicOperations(c.user, topic.Name)
	}
	t.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for n := range t.Partitions {
		t.Partitions[n] = partitionMetadata(int32(n), topic.Assignment(int32(n)), members)
	}
	return t
}

// partitionMetadata names no leader that is missing from the response's brokers.
func partitionMetadata(n int32, a replication.Assignment, members replication.Members) kmsg.MetadataResponseTopicPartition {
	p := kmsg.MetadataResponseTopicPartition{Partition: n, Leader: a.Leader, LeaderEpoch: a.Epoch, Replicas: a.Holders()}
	if p.ISR = p.Replicas; !slices.EqualFunc(a.InSync, p.ISR, func(r replication.Replica, node int32) bool { return r.Node == node }) {
		p.ISR = a.InSyncNodes()
	}
	for _, node := range p.Replicas {
		if _, running := members.Find(node); !running {
			p.OfflineReplicas = append(p.OfflineReplicas, node)
		}
	}
	if _, running := members.Find(a.Leader); !running {
		p.Leader, p.ErrorCode = replication.NoNode, kerr.LeaderNotAvailable.Code
	}
	return p
}
