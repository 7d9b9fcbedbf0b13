package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// renewalsPerSession leaves room for several renewals to be lost.
	renewalsPerSession = 6
	// endPatience bounds the wait for etcd at a stop. The lease expires anyway.
	endPatience = time.Second
	// warningRepeat is how often a failure that persists is logged again.
	warningRepeat = 30 * time.Second
)

var (
	errOusted   = errors.New("another process has taken this cluster.node_id")
	errIDInUse  = errors.New("a process with another disk has this cluster.node_id")
	errUnseated = errors.New("the node is not registered in etcd")
)

// session keeps the node among the members.
type session struct {
	n *Node
	// self and store are set by register.
	self  replication.Replica
	store manifest.TopicID
	// ousted is closed if another process is found in the node's place.
	ousted, wake chan struct{}
	// lease belongs to register, then to keep, then to end.
	lease Lease

	mu      sync.Mutex
	leaving bool
	failure error
	// rejoined is when the node last came back after its lease had expired.
	rejoined time.Time
}

func newSession(n *Node) *session {
	return &session{n: n, ousted: make(chan struct{}), wake: make(chan struct{}, 1)}
}

func (s *session) health() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// settled reports whether the others have had time to come back too, after an
// expiry that may have hit them all.
func (s *session) settled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure == nil && time.Since(s.rejoined) >= s.n.o.Session
}

func (s *session) leave() {
	s.mu.Lock()
	s.leaving = true
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *session) entry() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, proof := s.n.o, sha256.Sum256(s.n.secret[:])
	return encode(replication.Member{Replica: s.self, Rack: o.Rack, Kafka: o.Kafka, Peer: o.Peer, Proof: proof[:], Leaving: s.leaving})
}

// register returns once the view shows this run as the node.
func (s *session) register(ctx context.Context, store manifest.TopicID, disk uint64) error {
	n := s.n
	var run [8]byte
	_, _ = rand.Read(run[:]) // it never fails
	s.store, s.self = store, replication.Replica{Node: n.o.NodeID, Disk: disk, Run: binary.BigEndian.Uint64(run[:])}
	warning := rate.Sometimes{Interval: warningRepeat}
	for {
		t, err := n.mirror.load(ctx)
		if err == nil {
			v := n.mirror.view()
			if err := v.check(store); err != nil {
				return err
			}
			seat := v.seats[s.self.Node]
			switch m, taken := v.Members.Find(s.self.Node); {
			case taken && m.Replica == s.self:
				n.workers.Go(func() { n.watchStore(t) })
				n.workers.Go(s.keep)
				return nil
			case taken && m.Disk != disk && seat.Lease == 0:
				err = fmt.Errorf("%w; if it has ended, delete the key %q under cluster.prefix in etcd, which has no lease", errIDInUse, seat.Key)
			case taken && m.Disk != disk:
				err = errIDInUse
			case taken && seat.Lease != 0: // the disk's lock shows that the earlier run has ended
				err = n.o.Store.Revoke(ctx, seat.Lease)
			default:
				err = s.renew(ctx, v)
			}
		}
		if err == nil || errors.Is(err, errUnseated) {
			continue
		}
		if ctx.Err() == nil {
			warning.Do(func() { n.logger.Warn("waiting to join the cluster", "error", err) })
		}
		if pause.For(ctx, n.o.Session/renewalsPerSession) != nil {
			return fmt.Errorf("%w; the last attempt to join the cluster: %w", ctx.Err(), err)
		}
	}
}

func (s *session) keep() {
	n := s.n
	for n.pause(n.o.Session/renewalsPerSession, s.wake, nil) {
		v := n.mirror.view()
		if m, taken := v.Members.Find(s.self.Node); taken && m.Replica != s.self {
			close(s.ousted)
			return
		}
		err := s.renew(n.ctx, v)
		s.mu.Lock()
		switch {
		case n.ctx.Err() != nil:
		case err != nil && s.failure == nil:
			n.logger.Warn("out of touch with etcd", "error", err)
		case err == nil && s.failure != nil:
			n.logger.Info("in touch with etcd again")
		}
		if s.failure = err; errors.Is(err, errUnseated) {
			s.rejoined = time.Now()
		}
		s.mu.Unlock()
	}
}

// renew keeps the lease, or takes a new one, and writes the node's entry if the
// view lacks it. It then fails with errUnseated, unless only the content changed.
func (s *session) renew(ctx context.Context, v *view) (err error) {
	store := s.n.o.Store
	ctx, cancel := context.WithTimeout(ctx, s.n.o.Session*2/3)
	defer cancel()
	if s.lease != 0 {
		err = store.Renew(ctx, s.lease)
	}
	if s.lease == 0 || errors.Is(err, ErrExpired) {
		if s.lease, err = store.Grant(ctx, s.n.o.Session); err == nil {
			s.n.mirror.granted(s.n.ctx, s.lease)
		}
	}
	seat, entry := v.seats[s.self.Node], s.entry()
	if v.guard.Lease != s.lease {
		seat.Version = 0 // the view may be of another etcd, so it can vouch for no key
	}
	if err == nil && (seat.Lease != s.lease || !bytes.Equal(seat.Value, entry)) {
		_, err = store.Swap(ctx, Guard{}, Write{Key: memberKey(s.self.Node), Value: entry, Version: seat.Version, Lease: s.lease})
	}
	switch {
	case err != nil:
		return fmt.Errorf("etcd: %w", err)
	case seat.Lease != s.lease:
		return errUnseated
	}
	return nil
}

func (s *session) end(ctx context.Context) {
	if s.lease != 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endPatience)
		defer cancel()
		_ = s.n.o.Store.Revoke(ctx, s.lease) // it only saves the others a wait
	}
}

// engineSide implements engine.Cluster.
type engineSide struct{ n *Node }

func (c engineSide) Register(ctx context.Context, store manifest.TopicID, disk uint64) (replication.Replica, error) {
	err := c.n.session.register(ctx, store, disk)
	return c.n.self(), err
}

func (c engineSide) Health() error { return c.n.Health() }

func (c engineSide) Controls() bool { return c.n.controls(c.n.mirror.view()) }

func (c engineSide) Epochs(ctx context.Context, p tiering.Partition, leader, epoch int32) (record.Epochs, error) {
	return c.n.askEpochs(ctx, leader, term{p, epoch})
}
