// Package httpapi serves an engine over HTTP: records, topics, groups, status
// and probes. openapi.yaml describes it, and the tests hold the two together.
//
// A Server exists before its engine does, so that a standby answers probes.
// The table in routes.go drives dispatch; each request passes the browser
// guard, authentication and a check of its query before its handler runs.
//
// In a cluster any node takes any request. What needs a partition's log or a
// group is put as a question (peers.go) to the node that has it (leaders.go). A
// single node asks itself, which is a function call.
package httpapi

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/group"
)

const (
	defaultMaxBodyBytes     = 16 << 20
	defaultMaxInFlightBytes = 32 << 20

	// maxStall is the longest that a client may pause while it sends a body or takes a response.
	maxStall = time.Minute
	// maxWait bounds a request's wait for the bucket, reads and flushes aside.
	maxWait = 25 * time.Second
)

// Options configures a Server. A limit of zero means its default.
type Options struct {
	Auth   *auth.Authenticator
	Logger *slog.Logger

	// Metrics, if set, is served at /metrics.
	Metrics http.Handler
	// Page, if set, is served at / and below /ui/.
	Page http.Handler

	// Loopback says that only this machine can reach the listener. Without
	// users or TLS, a request must then name this machine as its host.
	Loopback bool

	// MaxBodyBytes bounds one body, before and after it is decompressed.
	MaxBodyBytes int64
	// MaxInFlightBytes bounds the memory of appends to topics with durability
	// bucket, that of all other appends, and that of all reads. In a cluster, as
	// much again is for those that other nodes forward.
	MaxInFlightBytes int64

	// Version, BucketURL and Slots are for the status.
	Version, BucketURL string
	Slots              int
}

// Server is an http.Handler.
type Server struct {
	opts    Options
	mux     *http.ServeMux
	started time.Time
	backend atomic.Pointer[backend]

	// stopping ends the reads and flushes that would otherwise outlast a stop.
	stopping context.Context
	stop     context.CancelFunc

	bodies    bodyBudget
	readers   readTurns
	inflaters *semaphore.Weighted
	// Other nodes' questions have budgets of their own. If they drew on those
	// that this node's clients hold while it asks, two nodes could wait for each other.
	peerBodies  bodyBudget
	peerReaders readTurns

	// electionWait is maxElectionWait outside tests.
	electionWait time.Duration
}

// Cluster is what the server needs of a *cluster.Node.
type Cluster interface {
	Tunnel(ctx context.Context, node int32) (net.Conn, error)
	Controller() int32
	Health() error
}

type backend struct {
	engine  *engine.Engine
	groups  *group.Coordinator
	cluster Cluster
	tunnels *http.Transport
}

// New returns a server that is alive but not ready.
func New(o Options) *Server {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.MaxBodyBytes = cmp.Or(o.MaxBodyBytes, defaultMaxBodyBytes)
	o.MaxInFlightBytes = cmp.Or(o.MaxInFlightBytes, defaultMaxInFlightBytes)
	s := &Server{
		opts:         o,
		started:      time.Now(),
		bodies:       newBodyBudget(o.MaxInFlightBytes),
		readers:      newReadTurns(o.MaxInFlightBytes),
		inflaters:    semaphore.NewWeighted(maxInflaters),
		peerBodies:   newBodyBudget(o.MaxInFlightBytes),
		peerReaders:  newReadTurns(o.MaxInFlightBytes),
		electionWait: maxElectionWait,
	}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.mux = s.newMux()
	return s
}

// Ready makes the server answer from an engine. Only a clustered one needs a cluster.
func (s *Server) Ready(e *engine.Engine, groups *group.Coordinator, cluster Cluster) {
	tunnels := newTunnels(cluster)
	context.AfterFunc(s.stopping, tunnels.CloseIdleConnections)
	s.backend.Store(&backend{e, groups, cluster, tunnels})
}

// Stop refuses new requests to the API and ends the reads and flushes in progress.
// Other requests run to their end; http.Server.Shutdown waits for them.
func (s *Server) Stop() { s.stop() }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Records are users' bytes: no browser may take one for a page.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	s.mux.ServeHTTP(w, r)
}

// Probes returns a handler with only /healthz, /readyz and /metrics, which asks
// for no credentials.
func (s *Server) Probes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", alive)
	mux.HandleFunc("GET /readyz", s.ready)
	if s.opts.Metrics != nil {
		mux.Handle("GET /metrics", s.opts.Metrics)
	}
	return mux
}
