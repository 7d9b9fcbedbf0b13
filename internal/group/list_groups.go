package group

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// groupType is Kafka's name for groups of this protocol.
const groupType = "classic"

// ListGroups lists the groups that the caller may read.
func (c *Coordinator) ListGroups(ctx context.Context, from Caller, req *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
	groups, err := c.Groups(ctx)
	resp.ErrorCode = code(c.translate(err))
	for _, g := range groups {
		if from.User.CanGroup(auth.Read, g.Name) && passes(req.StatesFilter, g.State) && passes(req.TypesFilter, groupType) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{Group: g.Name, ProtocolType: g.ProtocolType, GroupState: g.State, GroupType: groupType})
		}
	}
	return resp
}

func passes(filter []string, value string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(want string) bool { return strings.EqualFold(strings.TrimSpace(want), value) })
}
