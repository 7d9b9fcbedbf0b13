package kafka

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/settings"
)

// alterConfigs replaces a topic's overrides, but keeps its replication factor unless that is given.
func (c *conn) alterConfigs(request *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	response := kmsg.NewPtrAlterConfigsResponse()
	key := func(r kmsg.AlterConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	resources, repeated := distinct(request.Resources, key)
	for _, r := range resources {
		err := errRepeated
		if !repeated[key(r)] {
			err = c.alter(key(r), request.ValidateOnly, func(o settings.Overrides) error { return replaceConfigs(o, r.Configs) })
		}
		result := kmsg.AlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		result.ErrorCode, result.ErrorMessage = describeError(err)
		response.Resources = append(response.Resources, result)
	}
	return response
}

func replaceConfigs(o settings.Overrides, configs []kmsg.AlterConfigsRequestResourceConfig) error {
	maps.DeleteFunc(o, func(name, _ string) bool { return name != factorSetting })
	given := map[string]bool{}
	for _, config := range configs {
		if given[config.Name] {
			return refuse(kerr.InvalidRequest, "%s is given more than once", config.Name)
		}
		given[config.Name] = true
		if config.Value == nil {
			return refuse(kerr.InvalidRequest, "%s has no value", config.Name)
		}
		if err := setConfig(o, config.Name, *config.Value); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) alter(r resource, dryRun bool, edit func(settings.Overrides) error) error {
	if err := c.mayAlter(r); err != nil {
		return err
	}
	if r.kind != kmsg.ConfigResourceTypeTopic {
		return refuse(kerr.InvalidRequest, "only topics can be altered; the rest is set in tierlog's config file")
	}
	_, err := c.engine.AlterTopic(r.name, edit, dryRun)
	return err
}

func (c *conn) mayAlter(r resource) error {
	switch ofTopic := r.kind == kmsg.ConfigResourceTypeTopic; {
	case ofTopic && !c.user.CanTopic(auth.Admin, r.name):
		return kerr.TopicAuthorizationFailed
	case !ofTopic && !c.user.CanCluster(auth.Admin):
		return kerr.ClusterAuthorizationFailed
	}
	return nil
}

func setConfig(o settings.Overrides, name, value string) error {
	if name == partitionsSetting {
		return refuse(kerr.InvalidConfig, "%s is not a config: give it as the topic's partition count", name)
	}
	o[name] = value
	return nil
}
