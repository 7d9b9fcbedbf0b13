package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
)

// DeleteGroups removes groups that have no members, with their commits.
func (c *Coordinator) DeleteGroups(ctx context.Context, from Caller, req *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	resp := req.ResponseKind().(*kmsg.DeleteGroupsResponse)
	groups := once[string]{}
	for _, name := range req.Groups {
		if !groups.first(name) {
			continue
		}
		err := kerr.GroupAuthorizationFailed
		if from.User.CanGroup(auth.Admin, name) {
			err = c.translate(c.Delete(ctx, name))
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: code(err)})
	}
	return resp
}
