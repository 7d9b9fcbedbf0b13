package kafka

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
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
	keys, _ := distinct(request.CoordinatorKeys, func(key string) string { return key })
	if request.Version < findCoordinatorBatches {
		keys = []string{request.CoordinatorKey}
	}
	// Creating the topic can take seconds to fail, so a request tries it once.
	prepare := sync.OnceValue(func() error {
		_, err := c.engine.EnsureTopic(engine.OffsetsTopic)
		return err
	})
	for _, key := range keys {
		b, err := c.coordinatorOf(request.CoordinatorType, key, prepare)
		found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: b.id, Host: b.host, Port: b.port}
		if err != nil {
			found.NodeID, found.Port = -1, -1
			found.ErrorCode, found.ErrorMessage = describeError(err)
		}
		response.Coordinators = append(response.Coordinators, found)
	}
	if request.Version < findCoordinatorBatches {
		found := response.Coordinators[0]
		response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
		response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
	}
	return response
}

// coordinatorOf calls prepare before it needs the offsets topic, as a single node never does.
func (c *conn) coordinatorOf(kind int8, key string, prepare func() error) (broker, error) {
	switch {
	case kind == transactionCoordinator:
		return broker{}, c.refuseTransactions()
	case kind != groupCoordinator:
		return broker{}, refuse(kerr.InvalidRequest, "tierlog coordinates only consumer groups, not share groups")
	case !c.user.CanGroup(auth.Read, key):
		return broker{}, kerr.GroupAuthorizationFailed
	}
	node, err := c.engine.NodeID(), error(nil)
	if c.opts.Cluster != nil {
		if err = prepare(); err == nil {
			node, _, err = c.engine.Offsets().Coordinator(key)
		}
	}
	if err != nil {
		return broker{}, refuse(kerr.CoordinatorNotAvailable, "%v", err)
	}
	if b, ok := c.findBroker(node); ok {
		return b, nil
	}
	return broker{}, refuse(kerr.CoordinatorNotAvailable, "node %d, which coordinates the group, is not running", node)
}
