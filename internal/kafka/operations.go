package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// topicOperations spells a user's rights on a topic that it sees as a bit set
// of Kafka's ACL operations.
func topicOperations(user *auth.User, topic string) int32 {
	const (
		see   = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs
		admin = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationDelete |
			1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationAlterConfigs
	)
	return see |
		operationsIf(user.CanTopic(auth.Read, topic), 1<<kmsg.ACLOperationRead) |
		operationsIf(user.CanTopic(auth.Append, topic), 1<<kmsg.ACLOperationWrite) |
		operationsIf(user.CanTopic(auth.Admin, topic), admin)
}

// clusterOperations does the same for the cluster as a whole.
func clusterOperations(user *auth.User) int32 {
	return operationsIf(user.CanCluster(auth.Read), 1<<kmsg.ACLOperationDescribe|1<<kmsg.ACLOperationDescribeConfigs) |
		operationsIf(user.CanCluster(auth.Append), 1<<kmsg.ACLOperationIdempotentWrite) |
		operationsIf(user.CanCluster(auth.Admin), 1<<kmsg.ACLOperationCreate|1<<kmsg.ACLOperationAlter)
}

func operationsIf(allowed bool, operations int32) int32 {
	if allowed {
		return operations
	}
	return 0
}
