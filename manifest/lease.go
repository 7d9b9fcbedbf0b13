package manifest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/remote"
)

// NoSlot is the slot of a store that lies directly under its prefix.
const NoSlot = -1

// minStall is the least that counts as a stall of the bucket, however short the lease.
const minStall = 2 * time.Second

// SlotClient returns a client for the store in a slot.
func SlotClient(c *remote.Client, slot int) *remote.Client {
	if slot == NoSlot {
		return c
	}
	return c.Sub(strconv.Itoa(slot) + "/")
}

// Contender describes a process that wants to be a store's writer.
type Contender struct {
	Client *remote.Client
	// Slots is the number of stores to choose from, or 0 for the one under the prefix.
	Slots int
	// Lease is how long another's record must be seen unchanged before it is taken.
	Lease time.Duration
	Owner string
	// Claim is this process's token. It must be on the disk before Acquire is called.
	Claim string
	// Claims are the tokens that the disk knows as its own, Claim included.
	Claims []string
	// Displaced is called with the holder's name when it turns out that no
	// store belongs to this disk, and whether one must be waited for. An error
	// ends the attempt.
	Displaced func(holder string, wait bool) error
}

// Lease is a writer's hold on a node record. It is not safe for concurrent use.
type Lease struct {
	Slot int
	// claimed is the record as Acquire wrote it. Unlike node it never changes,
	// so it may be read while another goroutine renews.
	claimed Node
	client  *remote.Client
	node    Node
	version remote.Version
}

// watch is what a standby has seen of one slot.
type watch struct {
	Lease
	since time.Time // when version was first read, with no failed read since
	// proven is when this process last wrote to the bucket, if it has since then.
	proven time.Time
	alive  bool // the holder has been seen to renew
}

// Acquire waits as a standby until a store is free, and claims it. A failed
// read ends the attempt, so that the next one starts its watch afresh.
func Acquire(ctx context.Context, c Contender) (*Lease, error) {
	watches := make([]watch, max(c.Slots, 1))
	for i := range watches {
		slot := i
		if c.Slots == 0 {
			slot = NoSlot
		}
		watches[i].Lease = Lease{Slot: slot, client: SlotClient(c.Client, slot)}
	}
	displaced := false
	for {
		for i := range watches {
			if err := watches[i].look(ctx, c.Lease); err != nil {
				return nil, err
			}
		}
		free, own := c.choose(watches, time.Now())
		if !own && !displaced {
			displaced = true
			if err := c.Displaced(watches[0].node.Owner, free == nil); err != nil {
				return nil, err
			}
		}
		if free != nil {
			err := free.swap(ctx, free.node.successor(c.Claim, c.Owner, own))
			if !errors.Is(err, ErrSuperseded) {
				free.claimed = free.node
				return &free.Lease, err
			}
		}
		if err := pause.For(ctx, min(c.Lease/15, time.Second)); err != nil {
			return nil, err
		}
	}
}

// choose returns the slot to claim now, if any, and whether it is the disk's own.
// An unused slot is taken only once every used one has shown a living holder,
// so that a replacement inherits the records of a process that died.
func (c Contender) choose(watches []watch, now time.Time) (free *watch, own bool) {
	first := func(is func(watch) bool) *watch {
		if i := slices.IndexFunc(watches, is); i >= 0 {
			return &watches[i]
		}
		return nil
	}
	if w := first(func(w watch) bool { return slices.Contains(c.Claims, w.node.Claim) }); w != nil {
		return w, true
	}
	if w := first(func(w watch) bool { return w.used() && (w.node.Released || w.expired(c.Lease, now)) }); w != nil {
		return w, false
	}
	if first(func(w watch) bool { return w.used() && !w.alive }) != nil {
		return nil, false
	}
	return first(func(w watch) bool { return !w.used() }), false
}

func (w watch) used() bool { return w.version != "" }

// expired reports whether the holder has let a whole lease pass, the last third
// of it after the bucket was seen to take writes.
func (w watch) expired(lease time.Duration, now time.Time) bool {
	return now.Sub(w.since) >= lease && w.proven.After(w.since) && now.Sub(w.proven) >= lease/3
}

// look reads the record, and tries a write if the holder is overdue. A holder
// is not to blame for silence while the bucket stalls or refuses writes.
func (w *watch) look(ctx context.Context, lease time.Duration) error {
	began := time.Now()
	if err := w.read(ctx); err != nil {
		return err
	}
	if w.used() && !w.proven.After(w.since) && time.Since(w.since) >= lease*2/3 {
		if err := w.client.Probe(ctx); err != nil {
			return err
		}
		w.proven = time.Now()
	}
	if time.Since(began) > max(lease/3, minStall) {
		w.since = time.Now()
	}
	return nil
}

func (w *watch) read(ctx context.Context) error {
	node, version, err := readDocument[Node](ctx, w.client, nodeKey(0))
	if errors.Is(err, remote.ErrNotFound) {
		return expectNothing(ctx, w.client, catalogKey, nodeKey(0))
	}
	if err != nil || version == w.version {
		return err
	}
	w.alive = w.used()
	w.node, w.version, w.since = node, version, time.Now()
	return nil
}

// Claimed returns the record as it was claimed. It is safe beside any other call.
func (l *Lease) Claimed() Node { return l.claimed }

// Node returns the record as last committed.
func (l *Lease) Node() Node { return l.node }

// Renew keeps the lease and publishes which tail objects are live. It returns
// ErrSuperseded once another process has claimed the store.
func (l *Lease) Renew(ctx context.Context, tails []Tail) error {
	node := l.node
	node.Tails = tails
	return l.swap(ctx, node)
}

// Release is a last renewal, after which a standby takes over at once.
func (l *Lease) Release(ctx context.Context, tails []Tail) error {
	node := l.node
	node.Tails, node.Released = tails, true
	return l.swap(ctx, node)
}

func (l *Lease) swap(ctx context.Context, node Node) error {
	version, err := swapDocument(ctx, l.client, nodeKey(node.ID), node, l.version)
	if err == nil {
		l.node, l.version = node, version
	}
	return err
}
