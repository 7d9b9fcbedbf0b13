package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// SyncGroup waits until the leader has sent the assignment, or ctx ends.
func (c *Coordinator) SyncGroup(ctx context.Context, from Caller, req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	name, resp := req.Group, req.ResponseKind().(*kmsg.SyncGroupResponse)
	answer := synced{err: from.checkMember(req.Group)}
	reply := make(chan synced, 1)
	if answer.err == nil {
		r := syncRequest{
			identity: identity{req.MemberID, text(req.InstanceID)}, generation: req.Generation,
			protocolType: req.ProtocolType, protocol: req.Protocol, assignments: req.GroupAssignment,
		}
		answer.err = c.update(req.Group, func(g *group, now time.Time, room int) { g.sync(now, r, room, reply) })
	}
	if answer.err == nil {
		from.beginWait() // req is not used from here on, so the wait does not hold it.
		answer = await(ctx, c, name, reply, func(m *member) bool { return m.syncing == reply })
	}

	resp.ErrorCode = code(answer.err)
	if answer.err == nil {
		resp.ProtocolType, resp.Protocol, resp.MemberAssignment = &answer.protocolType, &answer.protocol, answer.assignment
	}
	return resp
}
