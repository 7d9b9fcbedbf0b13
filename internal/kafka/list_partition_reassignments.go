package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// listPartitionReassignments finds none, as one broker has nowhere to move a
// partition to. kafka-topics --describe asks.
func (c *conn) listPartitionReassignments(*kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	if !c.user.CanCluster(auth.Read) {
		response.ErrorCode, response.ErrorMessage = describeError(kerr.ClusterAuthorizationFailed)
	}
	return response
}
