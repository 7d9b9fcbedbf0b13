package kafka

import (
	"errors"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/replication"
)

// endpointsTag is the tagged field of a Produce or Fetch response that has the
// addresses of the leaders that it names.
const endpointsTag = 0

// endpoint is where a client finds a broker.
type endpoint struct {
	host string
	port int32
}

func parseEndpoint(address string) (endpoint, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return endpoint{}, err
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || host == "" {
		return endpoint{}, errors.New("want a host and a port from 1 to 65535")
	}
	return endpoint{host, int32(number)}, nil
}

// broker is a running node, as a client is told of it.
type broker struct {
	id int32
	endpoint
	rack *string
}

// alone is the membership of a node that is not in a cluster.
var alone = replication.Members{{}}

func (s *Server) members() replication.Members {
	if s.opts.Cluster == nil {
		return alone
	}
	return s.engine.Members()
}

// controller returns the node to which clients send admin requests, although any would do.
func (s *Server) controller() int32 {
	if s.opts.Cluster == nil {
		return s.engine.NodeID()
	}
	return s.opts.Cluster.Controller()
}

// brokers returns the members that clients can reach.
func (c *conn) brokers(members replication.Members) []broker {
	var all []broker
	for _, m := range members {
		if b, ok := c.brokerOf(m); ok {
			all = append(all, b)
		}
	}
	return all
}

func (c *conn) findBroker(node int32) (broker, bool) {
	if m, ok := c.members().Find(node); ok {
		return c.brokerOf(m)
	}
	return broker{}, false
}

func (c *conn) brokerOf(m replication.Member) (broker, bool) {
	if c.opts.Cluster == nil {
		return broker{id: m.Node, endpoint: c.broker}, true
	}
	at, err := parseEndpoint(m.Kafka)
	if err != nil {
		c.warn("a node advertises an address that clients cannot use", "node", m.Node, "address", m.Kafka, "error", err)
	}
	b := broker{id: m.Node, endpoint: at}
	if m.Rack != "" {
		b.rack = new(m.Rack)
	}
	return b, err == nil
}

// leaderHints are the leaders that one response names, which spares a client
// that came to the wrong node a Metadata request (KIP-951).
type leaderHints []broker

// hintLeader ends a partition's part of a response with a tagged field that
// names its leader, and reports true, if that would cure the error code.
func (c *conn) hintLeader(e *encoder, hints *leaderHints, tag int, code int16, topic topicRef, partition int32) bool {
	if code != kerr.NotLeaderForPartition.Code && code != kerr.FencedLeaderEpoch.Code {
		return false
	}
	a, err := c.latestAssignment(topic, partition)
	if err != nil || code == kerr.NotLeaderForPartition.Code && a.Leader == c.engine.NodeID() {
		return false
	}
	if !slices.ContainsFunc(*hints, func(b broker) bool { return b.id == a.Leader }) {
		leader, ok := c.findBroker(a.Leader)
		if !ok {
			return false
		}
		*hints = append(*hints, leader)
	}
	e.onlyTag(tag, 4+4+1)
	e.int32(a.Leader)
	e.int32(a.Epoch)
	e.noTags()
	return true
}

// encode ends a response with the addresses of the leaders, if there are any.
func (hints leaderHints) encode(e *encoder) {
	if len(hints) == 0 {
		e.noTags()
		return
	}
	field := encoder{flexible: true}
	field.length(len(hints))
	for _, b := range hints {
		field.int32(b.id)
		field.string(b.host)
		field.int32(b.port)
		field.nullableString(b.rack)
		field.noTags()
	}
	e.onlyTag(endpointsTag, len(field.buf))
	e.buf = append(e.buf, field.buf...)
}
