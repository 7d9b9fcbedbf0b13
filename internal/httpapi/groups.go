package httpapi

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/group"
	"github.com/tierlog/tierlog/tiering"
)

// maxCommits bounds the positions that one request sets.
const maxCommits = 20_000

func (c *call) listGroups() error {
	ctx, cancel := c.bounded()
	defer cancel()
	groups, err := c.visibleGroups(ctx)
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, api.Groups{Groups: groups})
}

// visibleGroups returns as many as it could describe, even with an error.
func (c *call) visibleGroups(ctx context.Context) ([]api.Group, error) {
	groups := []api.Group{}
	all, err := c.groups.Groups(ctx)
	for _, g := range all {
		if c.user.CanGroup(auth.Read, g.Name) {
			described, err := c.describeGroup(ctx, g)
			if err != nil {
				return groups, err
			}
			groups = append(groups, described)
		}
	}
	return groups, err
}

func (c *call) describeGroup(ctx context.Context, g group.Description) (api.Group, error) {
	described := api.Group{Name: g.Name, State: g.State, Members: len(g.Members), Offsets: []api.GroupOffset{}}
	commits, err := c.engine.Offsets().FetchSome(ctx, g.Name, func(topic string, _ int32) bool {
		return c.user.CanTopic(auth.Read, topic)
	})
	for _, commit := range commits {
		described.Offsets = append(described.Offsets, api.GroupOffset{
			Topic: commit.Topic, Partition: commit.Partition, Offset: commit.Offset, Epoch: commit.Epoch,
			Lag: c.lag(commit), Metadata: commit.Metadata, CommittedAt: commit.Time.UTC(),
		})
	}
	return described, err
}

// lag counts the retained offsets that the group has yet to read, or is nil if that is not known.
func (c *call) lag(commit engine.Commit) *int64 {
	topic, err := c.engine.Topic(commit.Topic)
	if err != nil {
		return nil
	}
	log, err := topic.Partition(commit.Partition)
	if err != nil {
		return nil
	}
	if s := log.Status(); s.Loaded {
		return new(max(0, s.End-max(commit.Offset, s.Start)))
	}
	return nil
}

func (c *call) groupName(right auth.Right) (string, error) {
	name := c.r.PathValue("group")
	if !c.user.CanGroup(right, name) {
		return "", c.forbid("%s group %.200q", verbs[right], name)
	}
	return name, nil
}

func (c *call) showGroup() error {
	name, err := c.groupName(auth.Read)
	if err != nil {
		return err
	}
	ctx, cancel := c.bounded()
	defer cancel()
	g, err := c.groups.Describe(ctx, name)
	if err != nil {
		return err
	}
	described, err := c.describeGroup(ctx, g)
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, described)
}

func (c *call) deleteGroup() error {
	name, err := c.groupName(auth.Admin)
	if err != nil {
		return err
	}
	ctx, cancel := c.bounded()
	defer cancel()
	if err := c.groups.Delete(ctx, name); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *call) commitOffsets() error {
	name, err := c.groupName(auth.Read)
	if err != nil {
		return err
	}
	var request api.Commits
	if err := readDocument(c, &request); err != nil {
		return err
	}
	if len(request.Offsets) == 0 {
		return api.Errorf(api.BadRequest, `the body must list at least one of "offsets"`)
	}
	ctx, cancel := c.bounded()
	defer cancel()
	var commits []engine.Commit
	for _, wanted := range request.Offsets {
		resolved, err := c.resolveCommit(ctx, wanted)
		if err != nil {
			return err
		}
		if commits = append(commits, resolved...); len(commits) > maxCommits {
			return api.Errorf(api.TooLarge, "the request sets more than %d positions", maxCommits)
		}
	}
	if err := c.engine.Offsets().Commit(ctx, name, commits...); err != nil {
		return err
	}
	return c.showGroup()
}

// resolveCommit returns a commit for each partition that wanted applies to.
func (c *call) resolveCommit(ctx context.Context, wanted api.Commit) ([]engine.Commit, error) {
	topic, err := c.topic(auth.Read, wanted.Topic)
	if err != nil {
		return nil, err
	}
	position, err := api.ParsePosition(string(wanted.Offset), time.Now())
	if err != nil {
		return nil, api.Errorf(api.BadRequest, "offset: %v", err)
	}
	first, last := int32(0), int32(len(topic.Partitions)-1)
	if wanted.Partition != nil {
		first, last = *wanted.Partition, *wanted.Partition
	}
	if position.Anchor == api.AtOffset && first != last {
		return nil, api.Errorf(api.BadRequest, "an offset needs a partition, since topic %q has %d", topic.Name, len(topic.Partitions))
	}
	var commits []engine.Commit
	for n := first; n <= last; n++ {
		log, err := topic.Partition(n)
		if err != nil {
			return nil, err
		}
		commit := engine.Commit{Topic: topic.Name, Partition: n, Epoch: -1, Metadata: wanted.Metadata}
		if commit.Offset, _, err = locate(ctx, log, position); err != nil {
			return nil, err
		}
		if wanted.Epoch != nil {
			commit.Epoch = *wanted.Epoch
		}
		if err := checkCommit(ctx, log, commit); err != nil {
			return nil, err
		}
		commits = append(commits, commit)
	}
	return commits, nil
}

// checkCommit refuses a position that would make the group skip records that
// are yet to come. One that retention has passed is an honest slow reader's.
func checkCommit(ctx context.Context, log *tiering.Log, commit engine.Commit) error {
	for _, err := range log.Records(ctx, tiering.Query{From: commit.Offset, Epoch: commit.Epoch, To: commit.Offset}) {
		if !errors.Is(err, tiering.ErrOutOfRange) || commit.Offset > log.Status().End {
			return err
		}
	}
	return nil
}
