package kafka

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
)

// serverDefault, as a partition count or replication factor, leaves it to us.
const serverDefault = -1

var errRepeated = refuse(kerr.InvalidRequest, "the request names this more than once")

func (c *conn) createTopics(request *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	response := kmsg.NewPtrCreateTopicsResponse()
	topics, repeated := distinct(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	for _, t := range topics {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic = t.Topic
		var topic *engine.Topic
		err := errRepeated
		if !repeated[t.Topic] {
			topic, err = c.createTopic(t, request.ValidateOnly)
		}
		result.ErrorCode, result.ErrorMessage = describeError(err)
		if err == nil {
			result.NumPartitions, result.ReplicationFactor = topic.Settings.Partitions, 1
			if !request.ValidateOnly {
				result.TopicID = topic.ID
			}
			for _, v := range topicConfigs(topic.Settings, topic.Overrides) {
				result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{
					Name: v.Name, Value: &v.Value, Source: int8(configSource(v)),
				})
			}
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (c *conn) createTopic(t kmsg.CreateTopicsRequestTopic, dryRun bool) (*engine.Topic, error) {
	if !c.user.CanTopic(auth.Admin, t.Topic) {
		return nil, kerr.TopicAuthorizationFailed
	}
	// Tools that create a topic "if it does not exist" count on this error
	// coming first.
	if _, err := c.engine.Topic(t.Topic); err == nil {
		return nil, refuse(kerr.TopicAlreadyExists, "topic %q already exists", t.Topic)
	}
	if err := settings.CheckTopicName(t.Topic); err != nil {
		return nil, err
	}
	overrides := settings.Overrides{}
	for _, config := range t.Configs {
		if config.Value == nil {
			return nil, refuse(kerr.InvalidConfig, "%s has no value", config.Name)
		}
		if err := setConfig(overrides, config.Name, *config.Value); err != nil {
			return nil, err
		}
	}
	partitions, err := partitionCount(t)
	if err != nil {
		return nil, err
	}
	if partitions != serverDefault {
		overrides[partitionsSetting] = strconv.Itoa(partitions)
	}
	return c.engine.CreateTopic(t.Topic, overrides, dryRun)
}

// partitionCount checks that one broker can hold the replicas asked for.
func partitionCount(t kmsg.CreateTopicsRequestTopic) (int, error) {
	if len(t.ReplicaAssignment) == 0 {
		switch factor := t.ReplicationFactor; {
		case factor == 0 || factor < serverDefault:
			return 0, refuse(kerr.InvalidReplicationFactor, "the replication factor must be 1, or -1 for the default")
		case t.NumPartitions != serverDefault && (t.NumPartitions < 1 || t.NumPartitions > settings.MaxPartitions):
			return 0, refuse(kerr.InvalidPartitions, "a topic has 1 to %d partitions, not %d", settings.MaxPartitions, t.NumPartitions)
		case factor > 1:
			return 0, refuse(kerr.InvalidReplicationFactor, "a replication factor of %d needs more than the 1 broker that there is", factor)
		}
		return int(t.NumPartitions), nil
	}
	if t.NumPartitions != serverDefault || t.ReplicationFactor != serverDefault {
		return 0, refuse(kerr.InvalidRequest, "with a replica assignment, the partition count and replication factor must be -1")
	}
	assigned := make([]bool, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assigned) || assigned[a.Partition] {
			return 0, refuse(kerr.InvalidReplicaAssignment, "assigned partitions must count from 0, each once")
		}
		assigned[a.Partition] = true
		if err := checkReplicas(a.Replicas); err != nil {
			return 0, err
		}
	}
	return len(assigned), nil
}

func checkReplicas(replicas []int32) error {
	if !slices.Equal(replicas, []int32{brokerID}) {
		return refuse(kerr.InvalidReplicaAssignment, "the only broker is %d, so the replicas cannot be %v", brokerID, replicas)
	}
	return nil
}
