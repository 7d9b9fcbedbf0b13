package kafka

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/settings"
)

func (c *conn) createPartitions(request *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	response := kmsg.NewPtrCreatePartitionsResponse()
	topics, repeated := distinct(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	for _, t := range topics {
		err := errRepeated
		if !repeated[t.Topic] {
			err = c.growTopic(t, request.ValidateOnly)
		}
		result := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		result.ErrorCode, result.ErrorMessage = describeError(err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (c *conn) growTopic(t kmsg.CreatePartitionsRequestTopic, dryRun bool) error {
	topic, err := c.topicFor(auth.Admin, topicRef{name: t.Topic})
	if err != nil {
		return err
	}
	added := int(t.Count) - len(topic.Partitions)
	if added < 1 || t.Count > settings.MaxPartitions {
		return refuse(kerr.InvalidPartitions, "topic %q has %d partitions; the new count must be above that and at most %d",
			t.Topic, len(topic.Partitions), settings.MaxPartitions)
	}
	if len(t.Assignment) > 0 && len(t.Assignment) != added {
		return refuse(kerr.InvalidReplicaAssignment, "%d partitions are added but %d are assigned", added, len(t.Assignment))
	}
	var placement [][]int32
	for _, a := range t.Assignment {
		placement = append(placement, a.Replicas)
	}
	factor := len(intendedReplicas(topic.Assignment(0)))
	if err := c.checkPlacement(placement, factor); err != nil {
		return err
	}
	if err := c.checkFactor(factor); err != nil {
		return err
	}
	topic, err = c.engine.AlterTopic(t.Topic, func(o settings.Overrides) error {
		// Only now are the node's topics sure to be those of the catalog.
		latest, err := c.engine.Topic(t.Topic)
		if err != nil {
			return err
		}
		if have := len(latest.Partitions); have >= int(t.Count) || len(placement) > 0 && have != len(topic.Partitions) {
			return refuse(kerr.InvalidPartitions, "another request has just given topic %q %d partitions", t.Topic, have)
		}
		o[partitionsSetting] = strconv.Itoa(int(t.Count))
		return nil
	}, dryRun)
	if err != nil || dryRun {
		return err
	}
	return c.place(topic, int(t.Count)-added, placement)
}
