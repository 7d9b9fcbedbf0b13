// Package cluster makes an engine one of several that replicate each other's
// partitions. It does the I/O for the rules in package replication.
//
// Each node mirrors the cluster's keys in etcd as a view, and runs loops that
// each bring one thing in line with the latest: the roles of its logs, its
// connections to leaders, the in-sync sets of what it leads and, on the oldest
// member, the elections. Every write is conditional on the version that it was
// worked out from, and on the etcd that had it, so no loop needs to be the
// only one, or up to date.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/connqueue"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/tiering"
)

const (
	defaultSession = 3 * time.Second
	// retryPause follows a failed request to etcd or to a peer.
	retryPause = 100 * time.Millisecond
	// requestTimeout bounds a request to etcd or to a peer.
	requestTimeout = 5 * time.Second
	// leavePatience bounds how long a stop waits for others to take over.
	leavePatience = 8 * time.Second
)

// Options configure a Node.
type Options struct {
	Store  Store
	Engine engine.Options
	NodeID int32
	Rack   string
	// Kafka is the address that clients are told, and Peer the one that other nodes dial.
	Kafka, Peer string
	// Listener takes the connections of other nodes. Join owns it.
	Listener net.Listener
	Dial     func(ctx context.Context, address string) (net.Conn, error)
	// Session is how long a node may be silent before it counts as gone.
	Session time.Duration
	// Rebalance, unless 0, is how often leadership goes back to the preferred replicas.
	Rebalance time.Duration
}

// Node is a running member of a cluster. It is safe for concurrent use.
type Node struct {
	o       Options
	logger  *slog.Logger
	engine  *engine.Engine
	mirror  *mirror
	session *session
	tunnels *connqueue.Listener
	// assigned is the last view that the engine has taken in full.
	assigned atomic.Pointer[view]
	// secret is what the node shows its peers. etcd holds only its hash.
	secret [32]byte
	// refusals spaces the warnings about peers.
	refusals rate.Sometimes

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Join returns once the node serves. ctx bounds only that wait.
func Join(ctx context.Context, o Options) (*Node, error) {
	o.Session = cmp.Or(o.Session, defaultSession)
	n := &Node{o: o, logger: cmp.Or(o.Engine.Logger, slog.New(slog.DiscardHandler))}
	n.refusals.Interval = warningRepeat
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.mirror, n.session, n.tunnels = newMirror(n.ctx, o.Store, o.NodeID), newSession(n), connqueue.New(o.Listener.Addr())
	_, _ = rand.Read(n.secret[:]) // it never fails
	o.Engine.Cluster, o.Engine.NodeID = engineSide{n}, o.NodeID
	var err error
	if n.engine, err = engine.Open(ctx, o.Engine); err != nil {
		n.shutDown(ctx)
		return nil, err
	}
	first := n.mirror.view()
	if err := n.assign(first); err != nil {
		return nil, errors.Join(err, n.Close(ctx))
	}
	for _, loop := range []func(){
		func() { n.followViews(first) }, n.shareCatalog, n.acceptPeers, n.followLeaders, n.propose, n.control, n.place,
	} {
		n.workers.Go(loop)
	}
	return n, nil
}

// Engine returns the node's engine, which Close closes.
func (n *Node) Engine() *engine.Engine { return n.engine }

// Controller returns the member that holds the elections, or replication.NoNode.
func (n *Node) Controller() int32 { return n.mirror.view().controller }

// Health fails while the node is out of touch with etcd.
func (n *Node) Health() error { return cmp.Or(n.session.health(), n.mirror.health()) }

func (n *Node) self() replication.Replica { return n.session.self }

// followViews passes each view on to the engine, or the latest of several.
func (n *Node) followViews(v *view) {
	for {
		select {
		case <-v.replaced:
		case <-n.session.ousted:
			n.engine.Stop(errOusted)
			return
		case <-n.ctx.Done():
			return
		}
		v = n.mirror.view()
		if err := n.assign(v); err != nil {
			n.engine.Stop(err)
			return
		}
	}
}

func (n *Node) assign(v *view) error {
	if err := v.check(n.session.store); err != nil {
		return err
	}
	if err := n.engine.Assign(v.View); err != nil {
		return err
	}
	n.assigned.Store(v)
	return nil
}

// Change edits a partition's assignment, again if another write comes first. It
// returns once the engine's topics show the result.
func (n *Node) Change(ctx context.Context, t *engine.Topic, partition int32,
	edit func(replication.Assignment, replication.Members) (replication.Assignment, error),
) error {
	if _, err := t.Partition(partition); err != nil {
		return err
	}
	p := tiering.Partition{Topic: t.ID, Number: partition}
	for {
		v := n.mirror.view()
		old, ok := v.Assignments[p]
		if !ok {
			return fmt.Errorf("%w: it has not been placed yet", tiering.ErrUnavailable)
		}
		next, err := edit(old, v.Members)
		if err != nil {
			return err
		}
		next.Version = old.Version
		made, err := n.swap(ctx, v, assignmentWrite(p, next))
		if err != nil {
			return fmt.Errorf("%w: etcd: %w", tiering.ErrUnavailable, err)
		}
		err = n.awaitEngine(ctx, func() bool {
			t, err := n.engine.TopicByID(t.ID)
			return err != nil || t.Assignment(partition).Version > old.Version
		})
		if made[0] || err != nil {
			return err
		}
	}
}

// swap makes writes that were worked out from v, or from later views.
func (n *Node) swap(ctx context.Context, v *view, writes ...Write) ([]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+time.Duration(len(writes))*time.Millisecond)
	defer cancel()
	return n.o.Store.Swap(ctx, v.guard, writes...)
}

// awaitEngine returns once done does, which it asks after each change of the engine's topics.
func (n *Node) awaitEngine(ctx context.Context, done func() bool) error {
	for {
		changed := n.engine.Changed()
		if done() {
			return nil
		}
		select {
		case <-changed:
		case <-n.engine.Done():
			return tiering.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Leave hands over every partition that another member can take, as far as that
// succeeds within a few seconds. The node goes on leading the rest until Close.
func (n *Node) Leave(ctx context.Context) {
	if n.session.leave(); n.Health() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leavePatience)
	defer cancel()
	id := n.o.NodeID
	err := n.awaitEngine(ctx, func() bool {
		members := n.engine.Members()
		if m, _ := members.Find(id); !m.Leaving {
			return false
		}
		for _, t := range n.engine.Topics() {
			for p := range int32(len(t.Partitions)) {
				if a := t.Assignment(p); a.Successor == id || a.Leader == id && a.CanHandOver(members) {
					return false
				}
			}
		}
		return true
	})
	if err != nil {
		n.logger.Warn("not every partition was handed over", "error", err)
	}
}

// Close ships what the bucket lacks of the partitions that the node still
// leads, and ends its membership. Its error is that of closing the engine.
func (n *Node) Close(ctx context.Context) error {
	err := n.engine.Close(ctx)
	n.shutDown(ctx)
	return err
}

func (n *Node) shutDown(ctx context.Context) {
	n.stop()
	_ = errors.Join(n.o.Listener.Close(), n.tunnels.Close()) // nothing is written to a listener
	n.workers.Wait()
	n.session.end(ctx)
}

// pause waits for d to pass or for a or b, which may be nil, and reports whether the node still runs.
func (n *Node) pause(d time.Duration, a, b <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-a:
	case <-b:
	case <-n.ctx.Done():
	}
	return n.ctx.Err() == nil
}
