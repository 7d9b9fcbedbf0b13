package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *conn) apiVersions(request *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	c.software = request.ClientSoftwareName
	response := kmsg.NewPtrApiVersionsResponse()
	// From v5 a client may say which broker it expects at this address.
	switch expects := request.ClusterID != nil; {
	case expects != (request.NodeID >= 0):
		response.ErrorCode = kerr.InvalidRequest.Code
	case expects && (*request.ClusterID != c.clusterID() || request.NodeID != c.engine.NodeID()):
		response.ErrorCode = kerr.RebootstrapRequired.Code
	default:
		response.ApiKeys = c.advertisedAPIs()
	}
	return response
}

// refuseAPIVersions answers a request that is too new to read in v0, which
// every client can read, and leaves the connection open for its second try.
func (c *conn) refuseAPIVersions(h header) error {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	response.ApiKeys = c.advertisedAPIs()
	h.version = 0
	return c.respond(h, response)
}

func (s *Server) advertisedAPIs() []kmsg.ApiVersionsResponseApiKey {
	var keys []kmsg.ApiVersionsResponseApiKey
	for _, a := range s.apis {
		if a.handle != nil {
			keys = append(keys, kmsg.ApiVersionsResponseApiKey{ApiKey: a.key.Int16(), MinVersion: a.min, MaxVersion: a.max})
		}
	}
	return keys
}
