package kafka

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/settings"
)

// partitionsSetting is in our table of settings, but is no config to Kafka.
const partitionsSetting = "partitions"

// minInSyncReplicas is described even if unset, because tools fail without it.
var minInSyncReplicas = settings.Value{
	Name: "min.insync.replicas", Value: "1", Kind: settings.Int, Doc: "A node holds the only replica.",
}

// brokerNames maps a topic setting to the broker config that holds its default in Kafka.
var brokerNames = map[string]string{
	partitionsSetting:        "num.partitions",
	"cleanup.policy":         "log.cleanup.policy",
	"compression.type":       "compression.type",
	"local.retention.bytes":  "log.local.retention.bytes",
	"local.retention.ms":     "log.local.retention.ms",
	"max.message.bytes":      "message.max.bytes",
	"message.timestamp.type": "log.message.timestamp.type",
	"retention.bytes":        "log.retention.bytes",
	"retention.ms":           "log.retention.ms",
	"segment.bytes":          "log.segment.bytes",
	"segment.ms":             "log.roll.ms",
}

// resource is something that has configs.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (c *conn) describeConfigs(request *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	response := kmsg.NewPtrDescribeConfigsResponse()
	resources, _ := distinct(request.Resources, func(r kmsg.DescribeConfigsRequestResource) resource {
		return resource{r.ResourceType, r.ResourceName}
	})
	for _, r := range resources {
		values, readOnly, err := c.configsOf(resource{r.ResourceType, r.ResourceName})
		result := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		result.ErrorCode, result.ErrorMessage = describeError(err)
		for _, v := range values {
			if len(r.ConfigNames) == 0 || slices.Contains(r.ConfigNames, v.Name) {
				result.Configs = append(result.Configs, describeConfig(request, v, readOnly))
			}
		}
		response.Resources = append(response.Resources, result)
	}
	return response
}

func (c *conn) configsOf(r resource) (values []settings.Value, readOnly bool, err error) {
	switch {
	case r.kind == kmsg.ConfigResourceTypeTopic:
		topic, err := c.describedTopic(topicRef{name: r.name})
		if err != nil {
			return nil, false, err
		}
		return topicConfigs(topic.Settings, topic.Overrides), topic.Declared || topic.Internal, nil
	case !c.user.CanCluster(auth.Read):
		return nil, false, kerr.ClusterAuthorizationFailed
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return nil, false, refuse(kerr.InvalidRequest, "only topics and the broker have configs")
	case r.name == "": // what has been set for all brokers at run time
		return nil, true, nil
	case r.name != strconv.Itoa(brokerID):
		return nil, false, refuse(kerr.InvalidRequest, "the only broker is %d, not %s", brokerID, r.name)
	default:
		return brokerConfigs(c.engine.Defaults(), c.engine.AutoCreates()), true, nil
	}
}

func topicConfigs(t settings.Topic, overrides settings.Overrides) []settings.Value {
	values := slices.DeleteFunc(t.Describe(overrides), func(v settings.Value) bool { return v.Name == partitionsSetting })
	if _, set := overrides[minInSyncReplicas.Name]; !set {
		values = append(values, minInSyncReplicas)
	}
	return values
}

func brokerConfigs(defaults settings.Topic, autoCreate bool) []settings.Value {
	values := []settings.Value{
		{Name: "auto.create.topics.enable", Value: strconv.FormatBool(autoCreate), Kind: settings.Boolean, Doc: "A missing topic is created on first use."},
		{Name: "broker.id", Value: strconv.Itoa(brokerID), Kind: settings.Int, Doc: "The id of the only broker."},
		{Name: "default.replication.factor", Value: "1", Kind: settings.Int, Doc: minInSyncReplicas.Doc},
		{Name: "delete.topic.enable", Value: "true", Kind: settings.Boolean, Doc: "Topics can be deleted."},
		minInSyncReplicas,
	}
	for _, v := range defaults.Describe(nil) {
		if v.Name = brokerNames[v.Name]; v.Name != "" {
			values = append(values, v)
		}
	}
	return values
}

func describeConfig(request *kmsg.DescribeConfigsRequest, v settings.Value, readOnly bool) kmsg.DescribeConfigsResponseResourceConfig {
	config := kmsg.DescribeConfigsResponseResourceConfig{
		Name: v.Name, Value: &v.Value, ReadOnly: readOnly,
		IsDefault: !v.Overridden, Source: configSource(v), ConfigType: kmsg.ConfigType(v.Kind),
	}
	if request.IncludeSynonyms {
		config.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
			{Name: v.Name, Value: &v.Value, Source: config.Source},
		}
	}
	if request.IncludeDocumentation {
		config.Documentation = &v.Doc
	}
	return config
}

func configSource(v settings.Value) kmsg.ConfigSource {
	if v.Overridden {
		return kmsg.ConfigSourceDynamicTopicConfig
	}
	return kmsg.ConfigSourceDefaultConfig
}
