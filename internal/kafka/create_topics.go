package kafka

import (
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
			result.NumPartitions, result.ReplicationFactor = topic.Settings.Partitions, int16(topic.Settings.ReplicationFactor)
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
	l, err := c.layoutOf(t)
	if err != nil {
		return nil, err
	}
	if l.partitions != serverDefault {
		overrides[partitionsSetting] = strconv.Itoa(l.partitions)
	}
	// On a single node 1 is no choice, and must not hold the topic back once there is a cluster.
	if l.factor != serverDefault && c.opts.Cluster != nil {
		overrides[factorSetting] = strconv.Itoa(l.factor)
	}
	topic, err := c.engine.CreateTopic(t.Topic, overrides, dryRun)
	if err != nil || dryRun {
		return topic, err
	}
	return topic, c.place(topic, 0, l.placement)
}

// layout is what a request says of a new topic's partitions.
type layout struct {
	partitions, factor int       // or serverDefault
	placement          [][]int32 // the replicas of each, if it chose them
}

func (c *conn) layoutOf(t kmsg.CreateTopicsRequestTopic) (layout, error) {
	l := layout{partitions: int(t.NumPartitions), factor: int(t.ReplicationFactor)}
	if len(t.ReplicaAssignment) == 0 {
		switch {
		case l.factor == 0 || l.factor < serverDefault:
			return l, refuse(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, or -1 for the default")
		case l.partitions != serverDefault && (l.partitions < 1 || l.partitions > settings.MaxPartitions):
			return l, refuse(kerr.InvalidPartitions, "a topic has 1 to %d partitions, not %d", settings.MaxPartitions, l.partitions)
		}
		return l, c.checkFactor(l.factor)
	}
	if l.partitions != serverDefault || l.factor != serverDefault {
		return l, refuse(kerr.InvalidRequest, "with a replica assignment, the partition count and replication factor must be -1")
	}
	l.partitions = len(t.ReplicaAssignment)
	l.placement = make([][]int32, l.partitions)
	assigned := make([]bool, l.partitions)
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= l.partitions || assigned[a.Partition] {
			return l, refuse(kerr.InvalidReplicaAssignment, "assigned partitions must count from 0, each once")
		}
		assigned[a.Partition], l.placement[a.Partition] = true, a.Replicas
	}
	l.factor = len(l.placement[0])
	return l, c.checkPlacement(l.placement, l.factor)
}
