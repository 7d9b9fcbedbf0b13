package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// The kinds of coordinator.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// findCoordinatorBatches is the version from which a request has several keys.
const findCoordinatorBatches = 4

func (c *conn) findCoordinator(request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	response := kmsg.NewPtrFindCoordinatorResponse()
	if request.Version < findCoordinatorBatches {
		found := c.coordinatorOf(request.CoordinatorType, request.CoordinatorKey)
		response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
		response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
		return response
	}
	keys, _ := distinct(request.CoordinatorKeys, func(key string) string { return key })
	for _, key := range keys {
		response.Coordinators = append(response.Coordinators, c.coordinatorOf(request.CoordinatorType, key))
	}
	return response
}

func (c *conn) coordinatorOf(kind int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	var err error
	switch {
	case kind == transactionCoordinator:
		err = c.refuseTransactions()
	case kind != groupCoordinator:
		err = refuse(kerr.InvalidRequest, "tierlog coordinates only consumer groups, not share groups")
	case !c.user.CanGroup(auth.Read, key):
		err = kerr.GroupAuthorizationFailed
	default:
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: brokerID, Host: c.broker.host, Port: c.broker.port}
	}
	code, message := describeError(err)
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: code, ErrorMessage: message}
}
