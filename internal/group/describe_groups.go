package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// DescribeGroups reports states and members. A group that does not exist is Dead.
func (c *Coordinator) DescribeGroups(ctx context.Context, from Caller, req *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	resp := req.ResponseKind().(*kmsg.DescribeGroupsResponse)
	groups := once[string]{}
	for _, name := range req.Groups {
		if !groups.first(name) {
			continue
		}
		answer := c.describeGroup(ctx, from, name)
		switch {
		case answer.ErrorCode != kerr.GroupIDNotFound.Code:
		case req.Version < 6:
			answer.ErrorCode = 0
		default:
			answer.ErrorMessage = new("Group " + name + " does not exist.")
		}
		if req.IncludeAuthorizedOperations && answer.ErrorCode == 0 {
			answer.AuthorizedOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDescribe
			if from.User.CanGroup(auth.Admin, name) {
				answer.AuthorizedOperations |= 1 << kmsg.ACLOperationDelete
			}
		}
		resp.Groups = append(resp.Groups, answer)
	}
	return resp
}

func (c *Coordinator) describeGroup(ctx context.Context, from Caller, name string) kmsg.DescribeGroupsResponseGroup {
	answer := kmsg.NewDescribeGroupsResponseGroup()
	answer.Group = name
	if !from.User.CanGroup(auth.Read, name) {
		answer.ErrorCode = kerr.GroupAuthorizationFailed.Code
		return answer
	}
	d, err := c.Describe(ctx, name)
	if err != nil {
		if answer.ErrorCode = code(c.translate(err)); answer.ErrorCode == kerr.GroupIDNotFound.Code {
			answer.State = "Dead"
		}
		return answer
	}
	answer.State, answer.ProtocolType, answer.Protocol = d.State, d.ProtocolType, d.Protocol
	for _, m := range d.Members {
		answer.Members = append(answer.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.ID, InstanceID: nullable(m.InstanceID), ClientID: m.ClientID,
			ClientHost:       "/" + m.Host, // As Java prints an address.
			ProtocolMetadata: m.metadata, MemberAssignment: m.assignment,
		})
	}
	return answer
}
