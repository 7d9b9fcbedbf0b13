package etcd

import (
	"context"
	"fmt"
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/pause"
)

// A watch checks on its member every pulseEvery, and ends if the answer takes pulseTimeout.
const (
	pulseEvery   = time.Second
	pulseTimeout = 2 * time.Second
)

// Watch ends with its connection. The client's own watch would resume, even on an
// etcd that was replaced meanwhile, and there wait in silence for the old
// revision. Only a revision that went backwards shows such an etcd, so after an
// error the caller must Load again.
func (s *Store) Watch(ctx context.Context, after int64, apply func([]cluster.Entry)) error {
	m, latest, err := s.locate(ctx)
	if err != nil {
		return err
	}
	if latest < after {
		return fmt.Errorf("etcd %s went back from revision %d to %d, so it was replaced or restored", m.address, after, latest)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.pulse(ctx, m) })
	group.Go(func() error {
		_, err := send(ctx, m, func(ctx context.Context, c *clientv3.Client) (struct{}, error) {
			return struct{}{}, s.follow(ctx, c, &after, apply)
		})
		return err
	})
	return group.Wait()
}

// follow passes on the changes of one stream, and moves after along.
func (s *Store) follow(ctx context.Context, c *clientv3.Client, after *int64, apply func([]cluster.Entry)) error {
	// etcd bounds a message by its revisions, not its size.
	stream, err := pb.NewWatchClient(c.ActiveConnection()).Watch(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	// It starts a revision early. From exactly the revision of a compaction, older
	// servers leave out that revision's deletions and report nothing.
	create := &pb.WatchCreateRequest{Key: []byte(s.prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(s.prefix)), StartRevision: max(*after, 1)}
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}) // Recv has the reason if it fails
	for {
		reply, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case reply.CompactRevision != 0:
			return rpctypes.ErrCompacted
		case reply.Canceled:
			return fmt.Errorf("the watch was ended: %s", reply.CancelReason)
		}
		var changes []cluster.Entry
		for _, event := range reply.Events {
			if event.Kv.ModRevision > *after {
				changes = append(changes, s.entry(event.Kv))
			}
		}
		if len(changes) > 0 {
			*after = changes[len(changes)-1].Version
			apply(changes)
		}
	}
}

// pulse fails once the member is silent, far sooner than gRPC's pings would notice.
func (s *Store) pulse(ctx context.Context, m *member) error {
	for {
		if err := pause.For(ctx, pulseEvery); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, pulseTimeout)
		_, err := send(ctx, m, func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
			return c.Get(ctx, s.prefix, clientv3.WithSerializable())
		})
		cancel()
		if err != nil {
			return err
		}
	}
}
