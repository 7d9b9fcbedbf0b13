package kafka

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/settings"
)

// These are in our table of settings, but are no configs to Kafka. Tools that
// keep a topic's configs in line with a file would delete them if they saw them.
const (
	partitionsSetting = "partitions"
	factorSetting     = "replication.factor"
)

// brokerNames maps a topic setting to the broker config that holds its default in Kafka.
var brokerNames = map[string]string{
	partitionsSetting:                "num.partitions",
	factorSetting:                    "default.replication.factor",
	"cleanup.policy":                 "log.cleanup.policy",
	"compression.type":               "compression.type",
	"local.retention.bytes":          "log.local.retention.bytes",
	"local.retention.ms":             "log.local.retention.ms",
	"max.message.bytes":              "message.max.bytes",
	"message.timestamp.type":         "log.message.timestamp.type",
	"min.insync.replicas":            "min.insync.replicas",
	"replica.lag.time.max.ms":        "replica.lag.time.max.ms",
	"retention.bytes":                "log.retention.bytes",
	"retention.ms":                   "log.retention.ms",
	"segment.bytes":                  "log.segment.bytes",
	"segment.ms":                     "log.roll.ms",
	"unclean.leader.election.enable": "unclean.leader.election.enable",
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
		return nil, false, refuse(kerr.InvalidRequest, "only topics and brokers have configs")
	case r.name == "": // what has been set for all brokers at run time
		return nil, true, nil
	case r.name != strconv.Itoa(int(c.engine.NodeID())):
		return nil, false, refuse(kerr.InvalidRequest, "this is broker %d, not %s", c.engine.NodeID(), r.name)
	default:
		return c.brokerConfigs(), true, nil
	}
}

func topicConfigs(t settings.Topic, overrides settings.Overrides) []settings.Value {
	return slices.DeleteFunc(t.Describe(overrides), func(v settings.Value) bool {
		return v.Name == partitionsSetting || v.Name == factorSetting
	})
}

func (s *Server) brokerConfigs() []settings.Value {
	values := []settings.Value{
		{Name: "auto.create.topics.enable", Value: strconv.FormatBool(s.engine.AutoCreates()), Kind: settings.Boolean, Doc: "A missing topic is created on first use."},
		{Name: "broker.id", Value: strconv.Itoa(int(s.engine.NodeID())), Kind: settings.Int, Doc: "The id of this node."},
		{Name: "delete.topic.enable", Value: "true", Kind: settings.Boolean, Doc: "Topics can be deleted."},
	}
	if self, _ := s.members().Find(s.engine.NodeID()); self.Rack != "" {
		values = append(values, settings.Value{Name: "broker.rack", Value: self.Rack, Kind: settings.String, Doc: "A partition's replicas are spread over racks."})
	}
	for _, v := range s.engine.Defaults().Describe(nil) {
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
