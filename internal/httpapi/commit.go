package httpapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/tiering"
)

// maxCommits bounds the positions that one request sets.
const maxCommits = 20_000

// resolveRequest asks for a position in each place, as a commit.
type resolveRequest struct {
	Places   []place
	Position api.Position
	Epoch    int32
}

type commitRequest struct {
	Group   string
	Commits []engine.Commit
}

var (
	askToResolve = question[resolveRequest, []engine.Commit]{name: "resolve", answer: (*call).resolveLed}
	askToCommit  = question[commitRequest, struct{}]{name: "commit", answer: (*call).commitOwn}
)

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
	if _, err := askToCommit.askCoordinator(ctx, c, name, commitRequest{name, commits}); err != nil {
		return err
	}
	return c.showGroup()
}

func (c *call) commitOwn(ctx context.Context, in commitRequest) (struct{}, error) {
	err := c.engine.Offsets().Commit(ctx, in.Group, in.Commits...)
	if c.fromPeer && (errors.Is(err, engine.ErrUnknownTopic) || errors.Is(err, engine.ErrUnknownPartition)) {
		err = fmt.Errorf("%w: %w", errNotYet, err)
	}
	return struct{}{}, c.retryIfUnavailable(err)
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
	places, err := selectPlaces(topic, wanted.Partition)
	if err != nil {
		return nil, err
	}
	if position.Anchor == api.AtOffset && len(places) > 1 {
		return nil, api.Errorf(api.BadRequest, "an offset needs a partition, since topic %q has %d", topic.Name, len(places))
	}
	epoch := int32(-1)
	if wanted.Epoch != nil {
		epoch = *wanted.Epoch
	}
	resolved, err := atLeaders(ctx, c, places, func(node int32, led []place) ([]engine.Commit, error) {
		return askToResolve.ask(ctx, c, node, resolveRequest{led, position, epoch})
	})
	if err != nil {
		return nil, err
	}
	commits := make([]engine.Commit, len(places))
	for i, p := range places {
		commits[i] = resolved[p]
		commits[i].Metadata = wanted.Metadata
	}
	return commits, nil
}

func (c *call) resolveLed(ctx context.Context, in resolveRequest) ([]engine.Commit, error) {
	logs, err := c.led(in.Places...)
	if err != nil {
		return nil, err
	}
	commits := make([]engine.Commit, len(logs))
	for i, log := range logs {
		commit := engine.Commit{Topic: in.Places[i].Topic, Partition: in.Places[i].Partition, Epoch: in.Epoch}
		if commit.Offset, _, err = locate(ctx, log, in.Position); err != nil {
			return nil, err
		}
		if err := checkCommit(ctx, log, commit); err != nil {
			return nil, err
		}
		commits[i] = commit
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
