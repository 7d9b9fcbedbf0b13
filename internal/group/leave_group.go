package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// LeaveGroup removes members at once.
func (c *Coordinator) LeaveGroup(_ context.Context, from Caller, req *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	resp := req.ResponseKind().(*kmsg.LeaveGroupResponse)
	err := from.checkMember(req.Group)
	if err == nil {
		err = c.update(req.Group, func(g *group, now time.Time, _ int) {
			defer g.advance(now)
			if req.Version < 3 {
				resp.ErrorCode = code(g.leave(now, identity{id: req.MemberID}))
				return
			}
			for _, m := range req.Members {
				resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
					MemberID: m.MemberID, InstanceID: m.InstanceID,
					ErrorCode: code(g.leave(now, identity{m.MemberID, text(m.InstanceID)})),
				})
			}
		})
	}
	if err != nil {
		resp.ErrorCode = err.Code
	}
	return resp
}
