package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/settings"
)

func creationOf(name string, partitions int32, replicas int16, configs ...string) *kmsg.CreateTopicsRequest {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
}

func trimOf(topic string, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}},
	}}}
}

func trimTo(c *client, topic string, offset int64) kmsg.DeleteRecordsResponseTopicPartition {
	return c.do(trimOf(topic, offset)).(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0]
}

func describeOf(kind kmsg.ConfigResourceType, name string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{
		Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}},
	}
}

func described(c *client, kind kmsg.ConfigResourceType, name string) map[string]string {
	values := map[string]string{}
	for _, config := range c.do(describeOf(kind, name)).(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
		values[config.Name] = *config.Value
	}
	return values
}

func changeOf(topic string, op kmsg.IncrementalAlterConfigOp, name, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, Configs: []configChange{{Name: name, Op: op, Value: &value}},
	}}}
}

func growthOf(topic string, count int32) *kmsg.CreatePartitionsRequest {
	return &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count}}}
}

func topicNames(response kmsg.Response) []string {
	var names []string
	for _, topic := range response.(*kmsg.MetadataResponse).Topics {
		names = append(names, *topic.Topic)
	}
	return names
}

func TestCreateTopics(t *testing.T) {
	n := startNode(t)
	c := n.dial()
	assigned := func(name string, replicas ...int32) *kmsg.CreateTopicsRequest {
		request := creationOf(name, -1, -1)
		request.Topics[0].ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{
			{Partition: 1, Replicas: replicas}, {Partition: 0, Replicas: replicas},
		}
		return request
	}
	dry, twice := creationOf("dry", 2, 1), creationOf("twice", 1, 1)
	dry.ValidateOnly, twice.Topics = true, append(twice.Topics, twice.Topics[0])
	for _, test := range []struct {
		request    *kmsg.CreateTopicsRequest
		want       *kerr.Error
		partitions int32
	}{
		{creationOf("a", 3, 1, "retention.ms=1000", "preallocate=true"), nil, 3},
		{creationOf("b", -1, -1), nil, 1},
		{assigned("c", 0), nil, 2},
		{dry, nil, 2},
		{twice, kerr.InvalidRequest, -1},
		{creationOf("a", 1, 3), kerr.TopicAlreadyExists, -1},
		{creationOf("x", 1, 3), kerr.InvalidReplicationFactor, -1},
		{creationOf("x", 0, 1), kerr.InvalidPartitions, -1},
		{creationOf("x", 1<<30, 1), kerr.InvalidPartitions, -1},
		{creationOf("../x", 1, 1), kerr.InvalidTopicException, -1},
		{creationOf("x", 1, 1, "retention.mz=1"), kerr.InvalidConfig, -1},
		{creationOf("x", 1, 1, "min.insync.replicas=2"), kerr.InvalidConfig, -1},
		{creationOf("x", -1, 1, "partitions=2"), kerr.InvalidConfig, -1},
		{assigned("x", 0, 1), kerr.InvalidReplicaAssignment, -1},
	} {
		got := c.do(test.request).(*kmsg.CreateTopicsResponse).Topics[0]
		expectCode(t, got.ErrorCode, test.want)
		equal(t, got.Topic+": partitions", got.NumPartitions, test.partitions)
		equal(t, got.Topic+": has a message", got.ErrorMessage != nil, test.want != nil)
	}
	equal(t, "topics", topicNames(c.do(metadataOf(12))), []string{"a", "b", "c"})
}

func TestGrowTrimAndDelete(t *testing.T) {
	n := startNode(t, func(n *node) { n.engineO.Topics = map[string]settings.Overrides{"declared": nil} })
	topic, c := n.createTopic("t", nil), n.dial()
	n.createTopic("compacted", settings.Overrides{"cleanup.policy": "compact"})
	n.createTopic("protected", settings.Overrides{"deletion.protection": "true"})
	c.append("protected", 0, batchOf(t, "a"))
	c.append("t", 0, batchOf(t, "a", "b", "c"))

	grow := func(count int32) int16 {
		return c.do(growthOf("t", count)).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode
	}
	expectCode(t, grow(3), nil)
	expectCode(t, grow(3), kerr.InvalidPartitions)
	c.append("t", 2, batchOf(t, "a"))

	equal(t, "log start", trimTo(c, "t", 1).LowWatermark, 1)
	equal(t, "log start", trimTo(c, "t", 0).LowWatermark, 1)
	equal(t, "log start", trimTo(c, "t", latestOffset).LowWatermark, 3)
	expectCode(t, trimTo(c, "t", 4).ErrorCode, kerr.OffsetOutOfRange)
	expectCode(t, trimTo(c, "compacted", 0).ErrorCode, kerr.PolicyViolation)
	expectCode(t, trimTo(c, "protected", 1).ErrorCode, kerr.PolicyViolation)

	byID := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: topic.ID}}}
	expectCode(t, c.do(byID).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode, nil)
	expectCode(t, c.do(byID).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode, kerr.UnknownTopicID)
	byName := c.do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"compacted", "t", "protected", "declared"}})
	for i, want := range []*kerr.Error{nil, kerr.UnknownTopicOrPartition, kerr.PolicyViolation, kerr.PolicyViolation} {
		expectCode(t, byName.(*kmsg.DeleteTopicsResponse).Topics[i].ErrorCode, want)
	}
	equal(t, "topics", topicNames(c.do(metadataOf(12))), []string{"declared", "protected"})
}

func TestDescribedConfigsCanBeWrittenBack(t *testing.T) {
	n := startNode(t)
	n.createTopic("from", settings.Overrides{"retention.ms": "2h", "segment.bytes": "1MiB", "partitions": "2"})
	n.createTopic("to", settings.Overrides{"preallocate": "true"})
	c := n.dial()
	values := described(c, kmsg.ConfigResourceTypeTopic, "from")
	equal(t, "retention.ms", values["retention.ms"], "7200000")
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "to"}
	for name, value := range values {
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	response := c.do(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}})
	expectCode(t, response.(*kmsg.AlterConfigsResponse).Resources[0].ErrorCode, nil)
	equal(t, "configs", described(c, kmsg.ConfigResourceTypeTopic, "to"), values)
	equal(t, "broker default", described(c, kmsg.ConfigResourceTypeBroker, "0")["log.retention.ms"], "604800000")
}

func TestIncrementalAlterConfigs(t *testing.T) {
	n := startNode(t)
	n.createTopic("t", nil)
	c := n.dial()
	for _, step := range []struct {
		op                 kmsg.IncrementalAlterConfigOp
		name, value, after string
		want               *kerr.Error
	}{
		{kmsg.IncrementalAlterConfigOpSet, "retention.ms", "1d", "86400000", nil},
		{kmsg.IncrementalAlterConfigOpSet, "retention.ms", "soon", "86400000", kerr.InvalidConfig},
		{kmsg.IncrementalAlterConfigOpAppend, "retention.ms", "1", "86400000", kerr.InvalidConfig},
		{9, "retention.ms", "1", "86400000", kerr.InvalidRequest},
		{kmsg.IncrementalAlterConfigOpDelete, "retention.ms", "", "604800000", nil},
		{kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy", "compact, delete", "compact,delete", nil},
		{kmsg.IncrementalAlterConfigOpSubtract, "cleanup.policy", "compact", "delete", nil},
		{kmsg.IncrementalAlterConfigOpSet, "max.message.bytes", "10", "10", nil},
	} {
		response := c.do(changeOf("t", step.op, step.name, step.value)).(*kmsg.IncrementalAlterConfigsResponse)
		expectCode(t, response.Resources[0].ErrorCode, step.want)
		equal(t, step.name, described(c, kmsg.ConfigResourceTypeTopic, "t")[step.name], step.after)
	}
	expectCode(t, produced(c.do(produceOf("t", 0, batchOf(t, "a")))).ErrorCode, kerr.MessageTooLarge)
}

func TestDescribeLogDirs(t *testing.T) {
	n := startNode(t, func(n *node) { n.engineO.DataDirs = append(n.engineO.DataDirs, t.TempDir()) })
	n.createTopic("t", settings.Overrides{"partitions": "3"})
	c := n.dial()
	c.append("t", 1, batchOf(t, strings.Repeat("x", 10_000)))
	sizes := func(topics []kmsg.DescribeLogDirsRequestTopic) map[int32]bool {
		dirs := c.do(&kmsg.DescribeLogDirsRequest{Version: 4, Topics: topics}).(*kmsg.DescribeLogDirsResponse).Dirs
		equal(t, "directories", len(dirs), 2)
		large := map[int32]bool{}
		for _, dir := range dirs {
			if dir.UsableBytes <= 0 || dir.UsableBytes > dir.TotalBytes {
				t.Fatalf("%s has %d of %d bytes free", dir.Dir, dir.UsableBytes, dir.TotalBytes)
			}
			for _, topic := range dir.Topics {
				for _, p := range topic.Partitions {
					large[p.Partition] = p.Size > 10_000
				}
			}
		}
		return large
	}
	equal(t, "all partitions", sizes(nil), map[int32]bool{0: false, 1: true, 2: false})
	equal(t, "one partition", sizes([]kmsg.DescribeLogDirsRequestTopic{{Topic: "t", Partitions: []int32{1, 8}}}), map[int32]bool{1: true})
}

func TestMetadataListsTopicsAtEveryVersion(t *testing.T) {
	n := startNode(t)
	n.createTopic("t", nil)
	c := n.dial()
	for version := range n.server.apis[kmsg.Metadata].max + 1 {
		request := metadataOf(version)
		response := c.do(request).(*kmsg.MetadataResponse)
		equal(t, "topics", topicNames(response), []string{"t"})
		equal(t, "address", fmt.Sprint(response.Brokers[0].Host, ":", response.Brokers[0].Port), n.addr())
		if request.IsFlexible() {
			// librdkafka leaves four bytes where the null array takes one.
			frame := slices.Insert(c.frame(request), sizeBytes+len("kkvvcccc..test."), 0, 0, 0)
			frame[sizeBytes-1] += 3
			c.write(frame)
			equal(t, "topics despite stray bytes", topicNames(c.receive(request)), []string{"t"})
		}
	}
	none := metadataOf(1)
	none.Topics = []kmsg.MetadataRequestTopic{}
	equal(t, "topics", topicNames(c.do(none)), nil)
	equal(t, "topics", topicNames(c.do(metadataOf(1, "t", "t", "t"))), []string{"t"})
}

func TestMetadataCreatesTopicsOnlyIfAllowed(t *testing.T) {
	n := startNode(t)
	ask := func(request *kmsg.MetadataRequest, allow bool) int16 {
		request.AllowAutoTopicCreation = allow
		return n.dial().do(request).(*kmsg.MetadataResponse).Topics[0].ErrorCode
	}
	expectCode(t, ask(metadataOf(12, "a"), false), kerr.UnknownTopicOrPartition)
	expectCode(t, ask(metadataOf(12, "a"), true), nil)
	expectCode(t, ask(metadataOf(1, "b"), false), nil)
	expectCode(t, ask(metadataOf(12, "../c"), true), kerr.InvalidTopicException)
	advertised := func() string {
		return described(n.dial(), kmsg.ConfigResourceTypeBroker, "0")["auto.create.topics.enable"]
	}
	equal(t, "auto.create.topics.enable", advertised(), "true")
	n.engineO.NoAutoCreate = true
	n.restart()
	equal(t, "auto.create.topics.enable", advertised(), "false")
	expectCode(t, ask(metadataOf(12, "d"), true), kerr.UnknownTopicOrPartition)
}

func TestIdentityIsStable(t *testing.T) {
	n := startNode(t, func(n *node) { n.serverO.Advertise = "[::1]:19092" })
	id := [16]byte(n.createTopic("t", nil).ID)
	if id == [16]byte{} {
		t.Fatal("the topic id is zero")
	}
	cluster := n.server.clusterID()
	for _, again := range []func(){n.restart, n.restore} {
		again()
		c, request := n.dial(), metadataOf(12, "")
		request.Topics[0].TopicID = id
		equal(t, "topic with the id", topicNames(c.do(request)), []string{"t"})
		got := c.do(at(2, kmsg.NewPtrDescribeClusterRequest())).(*kmsg.DescribeClusterResponse)
		equal(t, "cluster id", got.ClusterID, cluster)
		equal(t, "brokers", got.Brokers, []kmsg.DescribeClusterResponseBroker{{Host: "::1", Port: 19092}})
	}
}
