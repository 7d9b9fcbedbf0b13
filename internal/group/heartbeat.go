package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Heartbeat extends a member's session, and tells it of a rebalance.
func (c *Coordinator) Heartbeat(_ context.Context, from Caller, req *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	err := from.checkMember(req.Group)
	if err == nil {
		err = c.peek(req.Group, func(g *group, now time.Time) *kerr.Error {
			return g.heartbeat(now, identity{req.MemberID, text(req.InstanceID)}, req.Generation)
		})
	}
	resp := req.ResponseKind().(*kmsg.HeartbeatResponse)
	resp.ErrorCode = code(err)
	return resp
}
