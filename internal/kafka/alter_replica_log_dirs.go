package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// alterReplicaLogDirs moves nothing, and succeeds for a replica that is already
// where it is wanted. The plan that kafka-reassign-partitions prints for a
// rollback names each replica's directory.
func (c *conn) alterReplicaLogDirs(request *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	response := kmsg.NewPtrAlterReplicaLogDirsResponse()
	dirs := c.engine.Status().DataDirs
	for _, dir := range request.Dirs {
		for _, t := range dir.Topics {
			result := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, n := range t.Partitions {
				var err error
				switch {
				case !c.user.CanCluster(auth.Admin):
					err = kerr.ClusterAuthorizationFailed
				case !slices.Contains(dirs, dir.Dir):
					err = kerr.LogDirNotFound
				default:
					err = c.checkLogDir(t.Topic, n, dir.Dir)
				}
				result.Partitions = append(result.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: n, ErrorCode: errorCode(err)})
			}
			response.Topics = append(response.Topics, result)
		}
	}
	return response
}

func (s *Server) checkLogDir(name string, partition int32, dir string) error {
	topic, err := s.engine.Topic(name)
	if err == nil {
		_, err = topic.Partition(partition)
	}
	switch {
	case err != nil || topic.DataDir(partition) == "":
		return kerr.ReplicaNotAvailable // The tool asks again, as the replica may be on its way.
	case topic.DataDir(partition) != dir:
		return kerr.PolicyViolation
	}
	return nil
}
