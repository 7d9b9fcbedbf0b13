package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/group"
)

const (
	defaultMaxConnections   = 1024
	defaultMaxInFlightBytes = 32 << 20
	defaultMaxRequestBytes  = 100 << 20
	defaultIdleTimeout      = 10 * time.Minute

	// requestShare is the part of the memory limit that one request may take.
	requestShare = 2
	// controlShare is the same for any request but Produce, which can take
	// nearly a hundred times its size before its entries have been counted.
	controlShare = 192

	// maxStall is the longest that a client may pause within a large request,
	// or leave a response unread.
	maxStall = 30 * time.Second
	// closeGrace is how long Close waits for requests in flight.
	closeGrace = 5 * time.Second
	// acceptPause follows a failed accept, such as for want of descriptors.
	acceptPause = 50 * time.Millisecond
	// warningBurst warnings about clients are logged at once, then one a second.
	warningBurst = 20
)

// Options configures a Server. A limit of zero means its default.
type Options struct {
	Engine *engine.Engine
	// Cluster is the node whose engine that is, or nil on a single node.
	Cluster *cluster.Node
	// Auth says who a client is and what it may do.
	Auth *auth.Authenticator
	// TLS, if set, is applied to every accepted connection.
	TLS *tls.Config
	// Advertise is the host:port that a single node's clients are told to use.
	// If it is empty, each is told the address that it connected to. In a cluster
	// they are told the members' addresses.
	Advertise string
	Logger    *slog.Logger

	// MaxConnections bounds open connections; any more are closed at once.
	MaxConnections int
	// MaxInFlightBytes bounds the memory held by frames above 64 KiB, and
	// separately that of fetches, and that of answering other requests.
	MaxInFlightBytes int64
	// MaxRequestBytes bounds the size of one request, as half of the engine's
	// memory limit also does.
	MaxRequestBytes int64
	// IdleTimeout closes a connection that has sent nothing for so long.
	IdleTimeout time.Duration
}

// Server answers Kafka clients from an engine.
type Server struct {
	opts     Options
	engine   *engine.Engine
	groups   *group.Coordinator
	apis     []api // by key; an unsupported key has no handler
	limits   frameLimits
	budget   *budget       // for large frames
	fetching *budget       // for the entries of fetches, and the records that they copy
	answers  *budget       // for requests other than Produce and Fetch, decoded and answered
	slots    chan struct{} // one element for each open connection
	warnings *rate.Limiter

	// stopping ends when Close begins. It ends reads, and waits that have no
	// work behind them. running ends after closeGrace, and ends all the rest.
	stopping, running context.Context
	stop, abort       context.CancelFunc
	// noWait is always done, so a log answers it only from what it has at hand.
	noWait context.Context

	mu      sync.Mutex // orders serving.Add before the Wait in Close
	serving sync.WaitGroup
}

// NewServer returns a server that is ready to Serve. The caller closes it
// before the engine.
func NewServer(o Options) *Server {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.MaxConnections = cmp.Or(o.MaxConnections, defaultMaxConnections)
	o.MaxInFlightBytes = cmp.Or(o.MaxInFlightBytes, defaultMaxInFlightBytes)
	o.IdleTimeout = cmp.Or(o.IdleTimeout, defaultIdleTimeout)
	request := int(min(cmp.Or(o.MaxRequestBytes, defaultMaxRequestBytes), o.Engine.MemoryBytes()/requestShare, math.MaxInt32))
	control := int(min(max(o.Engine.MemoryBytes()/controlShare, readBufferBytes), maxControlBytes))
	s := &Server{
		opts:     o,
		engine:   o.Engine,
		groups:   group.NewCoordinator(o.Engine, o.Logger),
		apis:     apisByKey(o.Cluster != nil),
		limits:   frameLimits{produce: request, other: min(request, control)},
		budget:   newBudget(o.MaxInFlightBytes),
		answers:  newBudget(o.MaxInFlightBytes),
		fetching: newBudget(o.MaxInFlightBytes),
		slots:    make(chan struct{}, o.MaxConnections),
		warnings: rate.NewLimiter(1, warningBurst),
	}
	s.running, s.abort = context.WithCancel(context.Background())
	s.stopping, s.stop = context.WithCancel(s.running)
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	s.noWait = noWait
	return s
}

// Groups returns the coordinator of consumer groups. Close closes it.
func (s *Server) Groups() *group.Coordinator { return s.groups }

// Serve accepts connections, and closes l when it returns. It returns nil
// after Close.
func (s *Server) Serve(l net.Listener) error {
	defer l.Close()
	var advertised endpoint
	if s.opts.Advertise != "" {
		var err error
		if advertised, err = parseEndpoint(s.opts.Advertise); err != nil {
			return fmt.Errorf("advertised address %q: %w", s.opts.Advertise, err)
		}
	}
	if !s.enter() {
		return nil
	}
	defer s.serving.Done()
	defer context.AfterFunc(s.stopping, func() { _ = l.Close() })()

	for {
		socket, err := l.Accept()
		switch {
		case err == nil:
			s.admit(socket, advertised)
		case s.stopping.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			s.warn("cannot accept a Kafka connection", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

// enter counts a Serve call, unless the server is closed.
func (s *Server) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping.Err() != nil {
		return false
	}
	s.serving.Add(1)
	return true
}

func (s *Server) admit(socket net.Conn, advertised endpoint) {
	select {
	case s.slots <- struct{}{}:
	default:
		s.warn("refused a Kafka connection: too many are open", "client", socket.RemoteAddr(), "limit", cap(s.slots))
		_ = socket.Close()
		return
	}
	s.serving.Go(func() {
		defer func() { <-s.slots }()
		defer context.AfterFunc(s.running, func() { _ = socket.Close() })()
		newConn(s, socket, advertised).serve()
	})
}

// Close stops accepting and reading, answers the requests that have been
// read, and returns when every connection is closed. Long polls are answered
// at once; anything else has closeGrace to finish.
func (s *Server) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	overdue := time.AfterFunc(closeGrace, s.abort)
	s.serving.Wait()
	overdue.Stop()
	s.abort()
	s.groups.Close()
}

// warn logs something that clients can cause at any rate.
func (s *Server) warn(message string, args ...any) {
	if s.warnings.Allow() {
		s.opts.Logger.Warn(message, args...)
	}
}

// clusterID is the store's id, spelled as Kafka spells a UUID.
func (s *Server) clusterID() string {
	id := s.engine.StoreID()
	return base64.RawURLEncoding.EncodeToString(id[:])
}
