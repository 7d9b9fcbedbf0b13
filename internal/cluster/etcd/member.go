package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/metadata"
)

const (
	maxReconnectPause = time.Second
	// pingAfter is the least that gRPC allows. A connection that then stays
	// silent for requestTimeout is replaced.
	pingAfter = 10 * time.Second
)

// gRPC writes some errors to stderr, in a format of its own. Callers get them anyway.
func init() { grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard)) }

// A member is the connection to one endpoint.
//
// It logs in by itself. Given the password, the client would do so for every
// stream, which costs etcd a bcrypt hash and a write at each renewal.
type member struct {
	address        string
	client         *clientv3.Client
	user, password string
	// token is nil until a login, and empty if etcd asks for none.
	token atomic.Pointer[string]
}

func newMember(address string, o Options) (*member, error) {
	dial := []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: retryPause, Multiplier: 2, Jitter: 0.2, MaxDelay: maxReconnectPause},
			MinConnectTimeout: requestTimeout,
		}),
		grpc.WithChainUnaryInterceptor(failFast),
		grpc.WithNoProxy(), // HTTPS_PROXY is meant for the bucket
	}
	if o.TLS != nil {
		dial = append(dial, grpc.WithTransportCredentials(renewedTLS{credentials.NewTLS(nil), o.TLS}))
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{address}, DialOptions: dial, Logger: zap.NewNop(),
		DialKeepAliveTime: pingAfter, DialKeepAliveTimeout: requestTimeout,
		MaxUnaryRetries: 1, // which counts the first try
	})
	return &member{address: address, client: client, user: o.User, password: o.Password}, err
}

// failFast makes a request say why there is no connection. The client would wait
// for one, and report only that time ran out.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
}

// renewedTLS takes a fresh configuration for each handshake.
type renewedTLS struct {
	credentials.TransportCredentials
	config func() *tls.Config
}

func (r renewedTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(r.config()).ClientHandshake(ctx, authority, conn)
}

func (r renewedTLS) Clone() credentials.TransportCredentials { return r }

type request[T any] func(context.Context, *clientv3.Client) (T, error)

// send makes a request of one member, which refuses it if it knows of no leader.
// It repeats the request only if the token had expired, when nothing was applied.
func send[T any](ctx context.Context, m *member, r request[T]) (reply T, err error) {
	ctx = clientv3.WithRequireLeader(ctx)
	for range 2 {
		var authorized context.Context
		if authorized, err = m.authorize(ctx); err == nil {
			reply, err = r(authorized, m.client)
		}
		if err = clientv3.ContextError(ctx, err); err == nil {
			return reply, nil
		}
		stale := errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrAuthOldRevision) || errors.Is(err, rpctypes.ErrUserEmpty)
		// A replaced etcd does not refuse a token of the old one: it waits to reach the token's index.
		if stale || !refused(err) && !errors.Is(err, context.Canceled) {
			m.token.Store(nil)
		}
		if !stale {
			break
		}
	}
	return reply, fmt.Errorf("etcd %s: %w", m.address, err)
}

func (m *member) authorize(ctx context.Context) (context.Context, error) {
	if m.user == "" {
		return ctx, nil
	}
	token := m.token.Load()
	if token == nil {
		token = new(string)
		if reply, err := m.client.Authenticate(ctx, m.user, m.password); err == nil {
			*token = reply.Token
		} else if !errors.Is(err, rpctypes.ErrAuthNotEnabled) {
			return nil, err
		}
		m.token.Store(token)
	}
	if *token == "" {
		return ctx, nil
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token), nil
}
