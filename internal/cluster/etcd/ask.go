package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
)

const (
	requestTimeout = 5 * time.Second
	// hedgeAfter is how long a member has a request to itself. Two silent members
	// of five must leave time to renew a lease of two seconds.
	hedgeAfter = 250 * time.Millisecond
	retryPause = 50 * time.Millisecond
)

// ask makes a request that is safe to repeat. It starts with the member that
// answered last, adds the next whenever one fails or is slow, and returns the
// first answer and the member that gave it.
func ask[T any](ctx context.Context, s *Store, r request[T]) (T, *member, error) {
	type answer struct {
		from  int
		reply T
		err   error
	}
	var none T
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()

	idle := make([]int, len(s.members))
	first := int(s.preferred.Load())
	for i := range idle {
		idle[i] = (first + i) % len(idle)
	}
	answers := make(chan answer, len(idle))
	var failure error
	next := time.NewTimer(0)
	defer next.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-next.C:
			if len(idle) > 0 {
				go func(i int) {
					reply, err := send(ctx, s.members[i], r)
					answers <- answer{i, reply, err}
				}(idle[0])
				idle = idle[1:]
				next.Reset(hedgeAfter)
			}
		case a := <-answers:
			if a.err == nil || refused(a.err) {
				s.preferred.Store(int32(a.from))
				return a.reply, s.members[a.from], a.err
			}
			if ctx.Err() == nil {
				failure = a.err
			}
			idle = append(idle, a.from)
			next.Reset(retryPause)
		}
	}
	if failure != nil {
		return none, nil, fmt.Errorf("%w; gave up: %w", failure, ctx.Err())
	}
	return none, nil, fmt.Errorf("etcd %s does not answer: %w", s.members[first].address, ctx.Err())
}

// refused reports whether an error is etcd's answer, which any member would give.
func refused(err error) bool {
	answer, ok := errors.AsType[rpctypes.EtcdError](err)
	final := []codes.Code{codes.NotFound, codes.OutOfRange, codes.InvalidArgument, codes.PermissionDenied, codes.ResourceExhausted}
	return ok && slices.Contains(final, answer.Code())
}
