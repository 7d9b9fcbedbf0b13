package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
)

// Description is a group as an operator sees it.
type Description struct {
	Name string
	// State is Empty, PreparingRebalance, CompletingRebalance or Stable.
	State        string
	ProtocolType string
	// Protocol is the assignor in use. It is empty unless the group is stable.
	Protocol string
	Members  []Member
}

// Member is a member of a described group.
type Member struct {
	ID, InstanceID, ClientID, Host string
	// These are set while the group is stable.
	metadata, assignment []byte
}

func (g *group) describe(name string) Description {
	d := Description{Name: name, State: string(g.state), ProtocolType: g.protocolType}
	for _, m := range g.members {
		described := Member{ID: m.id, InstanceID: m.instance, ClientID: m.clientID, Host: m.host}
		if g.state == stable {
			d.Protocol = g.protocol
			described.metadata, _ = m.metadata(g.protocol)
			described.assignment = m.assignment
		}
		d.Members = append(d.Members, described)
	}
	return d
}

// Groups describes this node's groups that have commits or members, or recently had members, by name.
func (c *Coordinator) Groups(ctx context.Context) ([]Description, error) {
	committed, err := c.engine.Offsets().Groups(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropMoved()
	names := slices.AppendSeq(committed, maps.Keys(c.groups))
	slices.Sort(names)
	var all []Description
	for _, name := range slices.Compact(names) {
		d, _ := c.describeLocked(name)
		all = append(all, d)
	}
	return all, nil
}

// Describe describes one of those groups, or fails with engine.ErrUnknownGroup
// or engine.ErrNotCoordinator.
func (c *Coordinator) Describe(ctx context.Context, name string) (Description, error) {
	c.mu.Lock()
	c.claim(name)
	d, found := c.describeLocked(name)
	c.mu.Unlock()
	if found {
		return d, nil
	}
	found, err := c.engine.Offsets().Has(ctx, name)
	if err == nil && !found {
		err = fmt.Errorf("group %q: %w", name, engine.ErrUnknownGroup)
	}
	return d, err
}

func (c *Coordinator) describeLocked(name string) (d Description, inMemory bool) {
	if g := c.groups[name]; g != nil {
		return g.describe(name), true
	}
	return Description{Name: name, State: string(empty)}, false
}

// Delete removes a group and its commits, or fails with engine.ErrGroupActive
// or engine.ErrUnknownGroup.
func (c *Coordinator) Delete(ctx context.Context, name string) error {
	err := c.engine.Offsets().Delete(ctx, name)
	if err != nil && !errors.Is(err, engine.ErrUnknownGroup) {
		return err
	}
	_ = c.update(name, func(g *group, _ time.Time, _ int) { // If it fails, there is nothing to forget.
		if g.state == empty && !g.vacant() {
			g.deadline, err = time.Time{}, nil
			clear(g.invited)
		}
	})
	return err
}
