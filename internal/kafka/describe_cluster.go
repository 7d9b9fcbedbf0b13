package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The kinds of endpoint that a client can ask for.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

// describeCluster needs no right: it says no more than Metadata says to everyone.
func (c *conn) describeCluster(request *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	response := kmsg.NewPtrDescribeClusterResponse()
	if request.EndpointType != brokerEndpoints {
		kind := kerr.UnsupportedEndpointType
		if request.EndpointType == controllerEndpoints {
			kind = kerr.MismatchedEndpointType
		}
		response.ErrorCode, response.ErrorMessage = describeError(refuse(kind, "tierlog has only broker endpoints"))
		return response
	}
	response.ClusterID, response.ControllerID = c.clusterID(), c.controller()
	for _, b := range c.brokers(c.members()) {
		response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.id, Host: b.host, Port: b.port, Rack: b.rack})
	}
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = clusterOperations(c.user)
	}
	return response
}
