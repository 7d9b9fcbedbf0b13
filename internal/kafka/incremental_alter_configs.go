package kafka

import (
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
)

type configChange = kmsg.IncrementalAlterConfigsRequestResourceConfig

// throttles are the configs of brokers and topics with which Kafka slows reassignments.
var throttles = []string{
	"leader.replication.throttled.rate", "follower.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second",
	"leader.replication.throttled.replicas", "follower.replication.throttled.replicas",
}

func (c *conn) incrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	response := kmsg.NewPtrIncrementalAlterConfigsResponse()
	key := func(r kmsg.IncrementalAlterConfigsRequestResource) resource {
		return resource{r.ResourceType, r.ResourceName}
	}
	resources, repeated := distinct(request.Resources, key)
	for _, r := range resources {
		err := errRepeated
		if !repeated[key(r)] {
			err = c.change(key(r), request.ValidateOnly, r.Configs)
		}
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		result.ErrorCode, result.ErrorMessage = describeError(err)
		response.Resources = append(response.Resources, result)
	}
	return response
}

func (c *conn) change(r resource, dryRun bool, changes []configChange) error {
	if err := c.mayAlter(r); err != nil {
		return err
	}
	if r.kind == kmsg.ConfigResourceTypeBroker && slices.ContainsFunc(changes, setsThrottle) {
		return refuse(kerr.InvalidRequest, "tierlog does not throttle reassignments, which copy only what is not yet in segment objects")
	}
	// kafka-reassign-partitions ends by clearing the throttles of every broker
	// and topic concerned, also of those that cannot be altered.
	onlyClears := len(changes) > 0 && !slices.ContainsFunc(changes, func(c configChange) bool { return !clearsThrottle(c) })
	if onlyClears && r.kind == kmsg.ConfigResourceTypeBroker {
		return nil
	}
	err := c.alter(r, dryRun, func(o settings.Overrides) error { return changeConfigs(o, c.engine.Defaults(), changes) })
	if onlyClears && (errors.Is(err, engine.ErrDeclared) || errors.Is(err, engine.ErrInternalTopic)) {
		return nil
	}
	return err
}

func setsThrottle(c configChange) bool {
	return c.Op != kmsg.IncrementalAlterConfigOpDelete && slices.Contains(throttles, c.Name)
}

func clearsThrottle(c configChange) bool {
	return c.Op == kmsg.IncrementalAlterConfigOpDelete && slices.Contains(throttles, c.Name)
}

func changeConfigs(o settings.Overrides, defaults settings.Topic, changes []configChange) error {
	if first, _ := distinct(changes, func(c configChange) string { return c.Name }); len(first) < len(changes) {
		return refuse(kerr.InvalidRequest, "a config is changed more than once")
	}
	for _, change := range changes {
		var err error
		switch {
		case change.Op == kmsg.IncrementalAlterConfigOpDelete:
			delete(o, change.Name)
		case change.Value == nil:
			err = refuse(kerr.InvalidRequest, "%s has no value", change.Name)
		case change.Op == kmsg.IncrementalAlterConfigOpSet:
			err = setConfig(o, change.Name, *change.Value)
		case change.Op == kmsg.IncrementalAlterConfigOpAppend || change.Op == kmsg.IncrementalAlterConfigOpSubtract:
			err = changeList(o, defaults, change)
		default:
			err = refuse(kerr.InvalidRequest, "%s has the unknown operation %d", change.Name, change.Op)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// changeList adds items to a list, or takes them out. It starts from the
// default if the topic has no value of its own.
func changeList(o settings.Overrides, defaults settings.Topic, change configChange) error {
	current, err := defaults.With(o)
	if err != nil {
		return err
	}
	values := current.Describe(o)
	i := slices.IndexFunc(values, func(v settings.Value) bool { return v.Name == change.Name })
	if i < 0 || values[i].Kind != settings.List {
		return refuse(kerr.InvalidConfig, "%s is not a list", change.Name)
	}
	items, given := splitList(values[i].Value), splitList(*change.Value)
	if change.Op == kmsg.IncrementalAlterConfigOpAppend {
		items, _ = distinct(append(items, given...), func(item string) string { return item })
	} else {
		items = slices.DeleteFunc(items, func(item string) bool { return slices.Contains(given, item) })
	}
	o[change.Name] = strings.Join(items, ",")
	return nil
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}
