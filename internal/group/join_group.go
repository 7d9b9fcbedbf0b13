package group

import (
	"bytes"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// JoinGroup waits until the group has gathered its members, or ctx ends.
func (c *Coordinator) JoinGroup(ctx context.Context, from Caller, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	name, resp := req.Group, req.ResponseKind().(*kmsg.JoinGroupResponse)
	answer := joined{id: req.MemberID, err: from.checkMember(req.Group)}
	reply := make(chan joined, 1)
	if answer.err == nil {
		r := newJoinRequest(from, req)
		answer.err = c.update(req.Group, func(g *group, now time.Time, room int) { g.join(now, r, room, reply) })
	}
	if answer.err == nil {
		from.beginWait() // req is not used from here on, so the wait does not hold it.
		answer = await(ctx, c, name, reply, func(m *member) bool { return m.joining == reply })
	}

	resp.ErrorCode, resp.MemberID = code(answer.err), answer.id
	if answer.err == nil {
		resp.Generation, resp.ProtocolType, resp.Protocol = answer.generation, &answer.protocolType, &answer.protocol
		resp.LeaderID, resp.Members, resp.SkipAssignment = answer.leader, answer.members, answer.skipAssignment
	}
	return resp
}

func newJoinRequest(from Caller, req *kmsg.JoinGroupRequest) joinRequest {
	r := joinRequest{
		profile: profile{
			identity:  identity{req.MemberID, text(req.InstanceID)},
			clientID:  from.ClientID,
			host:      from.Host,
			session:   time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
			rebalance: time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond,
		},
		protocolType: req.ProtocolType,
		needsID:      req.Version >= 4,
		canSkip:      req.Version >= 9,
	}
	if r.rebalance <= 0 { // Version 0 has no such field.
		r.rebalance = r.session
	}
	for _, p := range req.Protocols {
		r.protocols = append(r.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
	}
	return r
}
