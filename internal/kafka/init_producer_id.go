package kafka

import (
	"crypto/rand"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

const noTransactions = "tierlog does not support transactions: unset transactional.id"

// errNoTransactions has a code that clients stop at, librdkafka included.
var errNoTransactions = refuse(kerr.TransactionalIDAuthorizationFailed, noTransactions)

// refuseTransactions returns the error that tells this client most. Java's
// hides the message of an authorization error, but stops at any code that it
// does not expect, and shows that one's.
func (c *conn) refuseTransactions() error {
	c.warn(noTransactions, "client", c.socket.RemoteAddr(), "client_id", c.clientID)
	if c.software == "apache-kafka-java" {
		return refuse(kerr.InvalidRequest, noTransactions)
	}
	return errNoTransactions
}

// initProducerID gives out a random id, which needs no storage to be unique
// across restarts and restores. A producer that asks again gets a new one.
func (c *conn) initProducerID(request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	response := kmsg.NewPtrInitProducerIDResponse()
	response.ProducerID, response.ProducerEpoch = -1, -1
	switch id := request.TransactionalID; {
	case id != nil && *id == "":
		response.ErrorCode = kerr.InvalidRequest.Code
	case id != nil:
		response.ErrorCode = errorCode(c.refuseTransactions())
	case !c.user.CanCluster(auth.Append):
		response.ErrorCode = kerr.ClusterAuthorizationFailed.Code
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		response.ErrorCode = kerr.InvalidRequest.Code
	default:
		var random [8]byte
		rand.Read(random[:])
		response.ProducerID, response.ProducerEpoch = int64(binary.BigEndian.Uint64(random[:])>>1), 0
	}
	return response
}
