package kafka

import (
	"context"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/group"
)

// groupMethod is a request that the coordinator answers, rights included.
type groupMethod[Request kmsg.Request, Response kmsg.Response] func(*group.Coordinator, context.Context, group.Caller, Request) Response

// coordinated hands a request to the group coordinator.
func coordinated[Request kmsg.Request, Response kmsg.Response](method groupMethod[Request, Response]) handler {
	return decoded(func(c *conn, request Request) Response {
		return method(c.groups, c.running, c.caller(), request)
	})
}

// rebalancing is coordinated for a request that waits for other members. The
// wait ends if the client hangs up, or if the server is stopping. It holds no
// share of the budget, which those members may need in order to arrive.
func rebalancing[Request kmsg.Request, Response kmsg.Response](method groupMethod[Request, Response]) handler {
	return decoded(func(c *conn, request Request) Response {
		ctx, cancel := context.WithCancel(c.stopping)
		defer cancel()
		defer c.in.watch(cancel)()
		from := c.caller()
		from.Waiting = c.answering.release
		return method(c.groups, ctx, from, request)
	})
}

func (c *conn) caller() group.Caller {
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	return group.Caller{ClientID: c.clientID, Host: host, User: c.user}
}
