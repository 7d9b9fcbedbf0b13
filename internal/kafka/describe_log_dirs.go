package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

// describeLogDirs reports the hot tier. The directories share one disk limit,
// so each is said to have an equal part of it.
func (c *conn) describeLogDirs(request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	response := kmsg.NewPtrDescribeLogDirsResponse()
	if !c.user.CanCluster(auth.Read) {
		response.ErrorCode = kerr.ClusterAuthorizationFailed.Code
		return response
	}
	asked := make(map[string][]int32)
	for _, t := range request.Topics {
		asked[t.Topic] = append(asked[t.Topic], t.Partitions...)
	}
	for _, partitions := range asked {
		slices.Sort(partitions)
	}

	status := c.engine.Status()
	for _, path := range status.DataDirs {
		dirs := int64(len(status.DataDirs))
		dir := kmsg.DescribeLogDirsResponseDir{
			Dir: path, TotalBytes: status.DiskLimit / dirs, UsableBytes: max(0, status.DiskLimit-status.DiskBytes) / dirs,
		}
		for _, topic := range c.engine.Topics() {
			partitions := partitionsIn(path, topic, func(n int32) bool {
				_, named := slices.BinarySearch(asked[topic.Name], n)
				return named || request.Topics == nil
			})
			if len(partitions) > 0 {
				dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: topic.Name, Partitions: partitions})
			}
		}
		response.Dirs = append(response.Dirs, dir)
	}
	return response
}

func partitionsIn(dir string, topic *engine.Topic, wanted func(int32) bool) []kmsg.DescribeLogDirsResponseDirTopicPartition {
	var partitions []kmsg.DescribeLogDirsResponseDirTopicPartition
	for i, log := range topic.Partitions {
		if n := int32(i); wanted(n) && topic.DataDir(n) == dir {
			partitions = append(partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: n, Size: log.Status().LocalBytes})
		}
	}
	return partitions
}
