package memstore

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/pause"
)

// The operations that a connection shows to its hook. Deliver is a running watch
// about to pass on changes: a delay holds them back, and an error breaks the watch.
const (
	Load    = "load"
	Watch   = "watch"
	Deliver = "deliver"
	Swap    = "swap"
	Grant   = "grant"
	Renew   = "renew"
	Revoke  = "revoke"
)

// patience is how long a request waits for a stopped server.
const patience = 5 * time.Second

// Fault says what goes wrong with a request. The zero Fault is nothing.
type Fault struct {
	// Delay comes first. A request whose context ends meanwhile is not applied.
	Delay time.Duration
	// Err is returned, and the request is not applied unless a field below says so.
	Err error
	// Applied applies the request before Err is returned: a lost reply.
	Applied bool
	// ApplyAfter applies the request this long after Err is returned. Its
	// conditions are checked then.
	ApplyAfter time.Duration
}

// Connect returns a store whose requests go wrong as fault says. The hook may be
// nil. It is called concurrently and under no lock, so it may block.
func (s *Server) Connect(fault func(op string) Fault) cluster.Store {
	if fault == nil {
		fault = func(string) Fault { return Fault{} }
	}
	return &conn{s, fault}
}

type conn struct {
	server *Server
	fault  func(op string) Fault
}

// call makes a request, whose effect and answer are those of apply.
func call[T any](ctx context.Context, c *conn, op string, apply func() (T, error)) (T, error) {
	var none T
	fault := c.fault(op)
	if err := pause.For(ctx, fault.Delay); err != nil {
		return none, err
	}
	switch {
	case fault.Err == nil:
		return serve(ctx, c.server, patience, apply)
	case fault.Applied:
		_, _ = serve(ctx, c.server, 0, apply)
	case fault.ApplyAfter > 0:
		time.AfterFunc(fault.ApplyAfter, func() { _, _ = serve(context.Background(), c.server, 0, apply) })
	}
	return none, fault.Err
}

// serve runs apply under the lock, if the server is up or comes up within wait.
func serve[T any](ctx context.Context, s *Server, wait time.Duration, apply func() (T, error)) (T, error) {
	var none T
	deadline := time.Now().Add(wait)
	s.mu.Lock()
	for s.down {
		changed := s.changed
		s.mu.Unlock()
		if wait == 0 {
			return none, errDown
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return none, ctx.Err()
		case <-time.After(time.Until(deadline)):
			return none, errDown
		}
		s.mu.Lock()
	}
	defer s.mu.Unlock()
	return apply()
}

func (c *conn) Load(ctx context.Context) ([]cluster.Entry, int64, error) {
	type snapshot struct {
		entries  []cluster.Entry
		revision int64
	}
	got, err := call(ctx, c, Load, func() (snapshot, error) {
		return snapshot{c.server.load(), c.server.revision}, nil
	})
	return got.entries, got.revision, err
}

func (c *conn) Watch(ctx context.Context, after int64, apply func([]cluster.Entry)) error {
	s := c.server
	breaks, err := call(ctx, c, Watch, func() (int, error) { return s.breaks, nil })
	if err != nil {
		return err
	}
	for {
		var changed <-chan struct{}
		changes, err := serve(ctx, s, 0, func() ([]cluster.Entry, error) {
			if s.breaks != breaks {
				return nil, errDown
			}
			changed = s.changed
			return s.since(after)
		})
		if err != nil {
			return err
		}
		if len(changes) > 0 {
			fault := c.fault(Deliver)
			if err := pause.For(ctx, fault.Delay); err != nil {
				return err
			}
			if fault.Err != nil {
				return fault.Err
			}
			after = changes[len(changes)-1].Version
			apply(changes)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *conn) Swap(ctx context.Context, guard cluster.Guard, writes ...cluster.Write) ([]bool, error) {
	writes = slices.Clone(writes)
	for i := range writes {
		writes[i].Value = bytes.Clone(writes[i].Value)
	}
	return call(ctx, c, Swap, func() ([]bool, error) { return c.server.swap(guard, writes) })
}

func (c *conn) Grant(ctx context.Context, ttl time.Duration) (cluster.Lease, error) {
	return call(ctx, c, Grant, func() (cluster.Lease, error) { return c.server.grant(ttl), nil })
}

func (c *conn) Renew(ctx context.Context, lease cluster.Lease) error {
	_, err := call(ctx, c, Renew, func() (struct{}, error) { return struct{}{}, c.server.renew(lease) })
	return err
}

func (c *conn) Revoke(ctx context.Context, lease cluster.Lease) error {
	_, err := call(ctx, c, Revoke, func() (struct{}, error) {
		c.server.revoke(lease)
		return struct{}{}, nil
	})
	return err
}
