// Package etcd is the cluster.Store on etcd 3.4 or later.
//
// It holds one of etcd's clients for each endpoint, and chooses between them
// itself. A single client takes its endpoints in turn, so a member that hangs
// would swallow a third of the renewals for longer than a lease lasts.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlog/tierlog/internal/cluster"
)

const (
	pageKeys = 5000
	// A transaction stays within etcd's default limits of 128 operations and 1.5 MiB.
	maxTxnWrites = 100
	maxTxnBytes  = 1 << 20
)

// Options say where etcd is, and how to be let in.
type Options struct {
	// Endpoints are the host:port addresses of the members of one etcd cluster.
	Endpoints []string
	// Prefix and a slash come before every key.
	Prefix         string
	User, Password string
	// TLS, if set, is called for each new connection, so it can follow renewed files.
	TLS func() *tls.Config
}

// Store implements cluster.Store. Each request to etcd ends within seconds,
// whatever its context allows.
type Store struct {
	prefix  string
	members []*member
	// preferred is the index of the member that answered last.
	preferred atomic.Int32
}

// Open contacts nothing: connections are made, and made again, as requests need them.
func Open(o Options) (*Store, error) {
	if len(o.Endpoints) == 0 {
		return nil, clientv3.ErrNoAvailableEndpoints
	}
	s := &Store{prefix: o.Prefix + "/"}
	for _, address := range o.Endpoints {
		m, err := newMember(address, o)
		if err != nil {
			s.Close()
			return nil, fmt.Errorf("etcd %s: %w", address, err)
		}
		s.members = append(s.members, m)
	}
	return s, nil
}

// Close drops the connections. Leases are left to expire.
func (s *Store) Close() {
	for _, m := range s.members {
		_ = m.client.Close() // it fails only when it is closed already
	}
}

func (s *Store) entry(kv *mvccpb.KeyValue) cluster.Entry {
	e := cluster.Entry{
		Key: strings.TrimPrefix(string(kv.Key), s.prefix), Value: kv.Value,
		Version: kv.ModRevision, Created: kv.CreateRevision, Lease: cluster.Lease(kv.Lease),
	}
	// The wire does not tell an empty value from none. Only a deleted key has no creation.
	if e.Value == nil && e.Created != 0 {
		e.Value = []byte{}
	}
	return e
}

// Load reads every page at the revision of the first. It fails if etcd compacts
// that revision away meanwhile.
func (s *Store) Load(ctx context.Context) ([]cluster.Entry, int64, error) {
	var entries []cluster.Entry
	var revision int64
	for from := s.prefix; ; {
		page, _, err := ask(ctx, s, s.page(from, revision))
		if err != nil {
			return nil, 0, err
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			entries = append(entries, s.entry(kv))
			from = string(kv.Key) + "\x00"
		}
		if !page.More {
			return entries, revision, nil
		}
	}
}

func (s *Store) page(from string, revision int64) request[*clientv3.GetResponse] {
	return func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
		return c.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(s.prefix)), clientv3.WithRev(revision), clientv3.WithLimit(pageKeys))
	}
}

// locate finds a member that is in touch with the majority, and the latest revision.
func (s *Store) locate(ctx context.Context) (*member, int64, error) {
	reply, m, err := ask(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
		return c.Get(ctx, s.prefix)
	})
	if err != nil {
		return nil, 0, err
	}
	return m, reply.Header.Revision, nil
}

// Swap packs the writes into as few transactions as etcd's limits allow. Each of them
// checks the guard. A write on a lease that has expired also fails with cluster.ErrExpired.
func (s *Store) Swap(ctx context.Context, guard cluster.Guard, writes ...cluster.Write) ([]bool, error) {
	var txns [][]clientv3.Op
	var bytes int
	for _, w := range writes {
		key := s.prefix + w.Key
		size := 2*len(key) + len(w.Value) // the key is in the condition too
		if size > maxTxnBytes {
			return nil, fmt.Errorf("etcd: %s would take %d bytes, and the limit is %d", w.Key, size, maxTxnBytes)
		}
		if bytes += size; len(txns) == 0 || len(txns[len(txns)-1]) == maxTxnWrites || bytes > maxTxnBytes {
			txns, bytes = append(txns, nil), size
		}
		txns[len(txns)-1] = append(txns[len(txns)-1], conditional(key, w))
	}

	made := make([]bool, 0, len(writes))
	for _, ops := range txns {
		reply, err := s.commit(ctx, guard, ops)
		if err != nil {
			return nil, expired(err)
		}
		if !reply.Succeeded {
			return nil, cluster.ErrExpired
		}
		for _, r := range reply.Responses {
			made = append(made, r.GetResponseTxn().GetSucceeded())
		}
	}
	return made, nil
}

func conditional(key string, w cluster.Write) clientv3.Op {
	op := clientv3.OpDelete(key)
	if w.Value != nil {
		op = clientv3.OpPut(key, string(w.Value), clientv3.WithLease(clientv3.LeaseID(w.Lease)))
	}
	return clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", w.Version)}, []clientv3.Op{op}, nil)
}

// commit sends a transaction only once, since a second try would report the
// writes of the first as refused. So it looks for a live member beforehand.
func (s *Store) commit(ctx context.Context, guard cluster.Guard, ops []clientv3.Op) (*clientv3.TxnResponse, error) {
	var holds []clientv3.Cmp
	if guard != (cluster.Guard{}) {
		holds = []clientv3.Cmp{
			clientv3.Compare(clientv3.LeaseValue(s.prefix+guard.Key), "=", int64(guard.Lease)),
			clientv3.Compare(clientv3.CreateRevision(s.prefix+guard.Key), "=", guard.Created),
		}
	}
	m, _, err := s.locate(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return send(ctx, m, func(ctx context.Context, c *clientv3.Client) (*clientv3.TxnResponse, error) {
		return c.Txn(ctx).If(holds...).Then(ops...).Commit()
	})
}

// Grant rounds ttl up to whole seconds. etcd raises it further, to one and a half
// of its election timeouts.
func (s *Store) Grant(ctx context.Context, ttl time.Duration) (cluster.Lease, error) {
	// If two members grant one, the spare lease holds no key and expires.
	reply, _, err := ask(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
		return c.Grant(ctx, int64((ttl+time.Second-1)/time.Second))
	})
	if err != nil {
		return 0, err
	}
	return cluster.Lease(reply.ID), nil
}

// Renew does what the client's KeepAliveOnce does, which retries a member that
// is down in a loop with no pause.
func (s *Store) Renew(ctx context.Context, lease cluster.Lease) error {
	reply, _, err := ask(ctx, s, func(ctx context.Context, c *clientv3.Client) (*pb.LeaseKeepAliveResponse, error) {
		stream, err := pb.NewLeaseClient(c.ActiveConnection()).LeaseKeepAlive(ctx)
		if err != nil {
			return nil, err
		}
		// Recv has the reason if either fails.
		_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)})
		_ = stream.CloseSend()
		return stream.Recv()
	})
	if err == nil && reply.TTL <= 0 {
		return cluster.ErrExpired
	}
	return expired(err)
}

// Revoke implements cluster.Store.
func (s *Store) Revoke(ctx context.Context, lease cluster.Lease) error {
	_, _, err := ask(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.LeaseRevokeResponse, error) {
		return c.Revoke(ctx, clientv3.LeaseID(lease))
	})
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return nil
	}
	return err
}

func expired(err error) error {
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return cluster.ErrExpired
	}
	return err
}
