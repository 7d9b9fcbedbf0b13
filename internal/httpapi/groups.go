package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/group"
	"github.com/tierlog/tierlog/tiering"
)

type groupRequest struct {
	Group string
	// Topics, which are sorted, are those whose offsets are wanted.
	Topics []string
}

type groupsRequest struct {
	// Places are the partitions of the offsets topic that the node should lead.
	Places []place
	Topics []string
}

type groupList struct {
	Groups []api.Group
	// Incomplete says that a group, or a partition that it reads, is between nodes.
	Incomplete bool
}

var (
	askForGroups     = question[groupsRequest, groupList]{name: "groups", answer: (*call).ownGroups}
	askForGroup      = question[groupRequest, api.Group]{name: "group", answer: (*call).ownGroup}
	askToDeleteGroup = question[string, struct{}]{name: "delete-group", answer: (*call).deleteOwnGroup, once: true}
)

func (c *call) listGroups() error {
	ctx, cancel := c.bounded()
	defer cancel()
	groups, err := c.visibleGroups(ctx)
	if err != nil {
		return err
	}
	c.measureLags(ctx, groups)
	return reply(c.w, http.StatusOK, api.Groups{Groups: groups})
}

// CoordinatedGroups describes the groups that this node coordinates, with their
// lag. It leaves out those that wait for an election.
func (s *Server) CoordinatedGroups(ctx context.Context) ([]api.Group, error) {
	b, err := s.serving()
	if err != nil {
		return nil, err
	}
	c := &call{backend: b, server: s}
	list, err := c.ownGroups(ctx, groupsRequest{Topics: c.topicNames(func(string) bool { return true })})
	if err != nil {
		return nil, err
	}
	c.measureLags(ctx, list.Groups)
	return list.Groups, nil
}

// visibleGroups returns as many as it could describe, even with an error.
func (c *call) visibleGroups(ctx context.Context) ([]api.Group, error) {
	all, err := c.allGroups(ctx, c.readableTopics())
	groups := []api.Group{}
	for _, g := range all {
		if c.user.CanGroup(auth.Read, g.Name) {
			groups = append(groups, withOffsets(g))
		}
	}
	return groups, err
}

func (c *call) allGroups(ctx context.Context, topics []string) ([]api.Group, error) {
	offsets, err := c.engine.Topic(engine.OffsetsTopic)
	if err != nil || !c.engine.Clustered() {
		list, err := c.ownGroups(ctx, groupsRequest{Topics: topics})
		return list.Groups, err
	}
	// A node that is asked again lists all its groups again.
	byName := map[string]api.Group{}
	var mu sync.Mutex
	_, err = atLeaders(ctx, c, placesOf(offsets), func(node int32, led []place) ([]struct{}, error) {
		list, err := askForGroups.ask(ctx, c, node, groupsRequest{led, topics})
		mu.Lock()
		defer mu.Unlock()
		for _, g := range list.Groups {
			byName[g.Name] = g
		}
		if list.Incomplete {
			err = fmt.Errorf("%w: some groups of node %d wait for a partition's leader", errNotYet, node)
		}
		return make([]struct{}, len(led)), err
	})
	return slices.SortedFunc(maps.Values(byName), func(a, b api.Group) int { return cmp.Compare(a.Name, b.Name) }), err
}

func (c *call) ownGroups(ctx context.Context, in groupsRequest) (list groupList, err error) {
	if _, err := c.led(in.Places...); err != nil {
		return list, err
	}
	all, err := c.groups.Groups(ctx)
	if err != nil {
		return list, err
	}
	for _, g := range all {
		switch described, err := c.describeGroup(ctx, g, in.Topics); {
		case misdirected(err):
			list.Incomplete = true
		case err != nil:
			return list, err
		default:
			list.Groups = append(list.Groups, described)
		}
	}
	_, err = c.led(in.Places...)
	return list, err
}

func (c *call) ownGroup(ctx context.Context, in groupRequest) (api.Group, error) {
	g, err := c.groups.Describe(ctx, in.Group)
	if err != nil {
		return api.Group{}, err
	}
	return c.describeGroup(ctx, g, in.Topics)
}

func (c *call) describeGroup(ctx context.Context, g group.Description, topics []string) (api.Group, error) {
	described := api.Group{Name: g.Name, State: g.State, Members: len(g.Members)}
	commits, err := c.engine.Offsets().FetchSome(ctx, g.Name, func(topic string, _ int32) bool {
		_, wanted := slices.BinarySearch(topics, topic)
		return wanted
	})
	for _, commit := range commits {
		described.Offsets = append(described.Offsets, api.GroupOffset{
			Topic: commit.Topic, Partition: commit.Partition, Offset: commit.Offset, Epoch: commit.Epoch,
			Metadata: commit.Metadata, CommittedAt: commit.Time.UTC(),
		})
	}
	return described, c.retryIfUnavailable(err)
}

// retryIfUnavailable has a request tried again if it failed for want of a partition:
// a coordinator checks commits with their partitions' leaders.
func (c *call) retryIfUnavailable(err error) error {
	if c.engine.Clustered() && errors.Is(err, tiering.ErrUnavailable) {
		return fmt.Errorf("%w: %w", errNotYet, err)
	}
	return err
}

// withOffsets makes a group without offsets show an empty list of them.
func withOffsets(g api.Group) api.Group {
	if g.Offsets == nil {
		g.Offsets = []api.GroupOffset{}
	}
	return g
}

func (c *call) readableTopics() []string {
	return c.topicNames(func(name string) bool { return c.user.CanTopic(auth.Read, name) })
}

func (c *call) topicNames(wanted func(string) bool) (sorted []string) {
	for _, topic := range c.engine.Topics() {
		if wanted(topic.Name) {
			sorted = append(sorted, topic.Name)
		}
	}
	return sorted
}

// measureLags asks the leaders of the partitions that groups read.
func (c *call) measureLags(ctx context.Context, groups []api.Group) {
	places := map[place]bool{}
	for _, g := range groups {
		for _, o := range g.Offsets {
			if topic, err := c.engine.Topic(o.Topic); err == nil {
				places[placeOf(topic, o.Partition)] = true
			}
		}
	}
	c.setLags(groups, c.figures(ctx, slices.Collect(maps.Keys(places)), false))
}

// setLags counts the retained offsets that each group has yet to read, where that is known.
func (c *call) setLags(groups []api.Group, figures map[place]api.Partition) {
	for _, g := range groups {
		for i, o := range g.Offsets {
			topic, err := c.engine.Topic(o.Topic)
			if err != nil {
				continue
			}
			if p := figures[placeOf(topic, o.Partition)]; p.Loaded {
				g.Offsets[i].Lag = new(max(0, p.End-max(o.Offset, p.Start)))
			}
		}
	}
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
	g, err := askForGroup.askCoordinator(ctx, c, name, groupRequest{name, c.readableTopics()})
	if err != nil {
		return err
	}
	c.measureLags(ctx, []api.Group{g})
	return reply(c.w, http.StatusOK, withOffsets(g))
}

func (c *call) deleteGroup() error {
	name, err := c.groupName(auth.Admin)
	if err != nil {
		return err
	}
	ctx, cancel := c.bounded()
	defer cancel()
	if _, err := askToDeleteGroup.askCoordinator(ctx, c, name, name); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *call) deleteOwnGroup(ctx context.Context, name string) (struct{}, error) {
	err := c.groups.Delete(ctx, name)
	if errors.Is(err, tiering.ErrNotLeader) {
		// If the deletion survives, the next coordinator would answer that there is no such group.
		err = api.Errorf(api.Unavailable, "%v; the group may have been deleted", err)
	}
	return struct{}{}, err
}
