package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

// describeLogDirs reports this node's replicas in the hot tier. The directories
// share one disk limit, so each is said to have an equal part of it.
func (c *conn) describeLogDirs(request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	response := kmsg.NewPtrDescribeLogDirsResponse()
	if !c.user.CanCluster(auth.Read) {
		response.ErrorCode = kerr.ClusterAuthorizationFailed.Code
		return response
	}
	asked := selectPartitions(request.Topics, func(t kmsg.DescribeLogDirsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })

	status := c.engine.Status()
	for _, path := range status.DataDirs {
		dirs := int64(len(status.DataDirs))
		dir := kmsg.DescribeLogDirsResponseDir{
			Dir: path, TotalBytes: status.DiskLimit / dirs, UsableBytes: max(0, status.DiskLimit-status.DiskBytes) / dirs,
		}
		for _, topic := range c.engine.Topics() {
			partitions := partitionsIn(path, topic, asked)
			if len(partitions) > 0 {
				dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: topic.Name, Partitions: partitions})
			}
		}
		response.Dirs = append(response.Dirs, dir)
	}
	return response
}

func partitionsIn(dir string, topic *engine.Topic, asked selection) []kmsg.DescribeLogDirsResponseDirTopicPartition {
	var partitions []kmsg.DescribeLogDirsResponseDirTopicPartition
	for i, log := range topic.Partitions {
		if n := int32(i); asked.has(topic.Name, n) && topic.DataDir(n) == dir {
			partitions = append(partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: n, Size: log.Status().LocalBytes})
		}
	}
	return partitions
}
