package httpapi

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/replication"
)

const (
	// maxIdleTunnels bounds the idle connections to each node, and tunnelIdleTime their age.
	maxIdleTunnels = 32
	tunnelIdleTime = 30 * time.Second
	// maxDialWait bounds the opening of a tunnel.
	maxDialWait = 2 * time.Second
	// smallQuestionBytes is the size up to which a question skips the budget, so
	// that a status does not queue behind the appends that it should explain.
	smallQuestionBytes = 64 << 10

	// peerHost names a node and its run, so that no tunnel outlives the run it leads to.
	peerHost = "%d-%x"
)

var (
	errUnreachable = errors.New("cannot be reached")
	// errDeclined means that a node found a question misdirected.
	errDeclined = errors.New("declined")
	// errUnanswered means that a node may have acted on a question.
	errUnanswered = errors.New("did not answer")
)

// A question is the part of a request that only one node can do. The node that
// has the client checks the user's rights, and asks for no more than they allow.
// An answer never asks another node, so forwarding cannot loop, and a node that
// waits for its peers holds nothing that they wait for.
//
// In and Out travel as gob, which leaves the bytes of strings alone.
type question[In, Out any] struct {
	name   string
	answer func(*call, context.Context, In) (Out, error)
	// once forbids asking again when the answer is lost.
	once bool
	// awaitsBucket chooses the part of the budget that a large question draws on.
	awaitsBucket bool
}

// Peers returns the handler for what other nodes ask of this one. It asks for
// no credentials, so it must be served on the cluster's tunnels and nowhere else.
func (s *Server) Peers() http.Handler {
	mux := http.NewServeMux()
	servePeers(s, mux, askToRead, s.peerBodies.rest, (*call).serveRead)
	askToWrite.serve(s, mux)
	askToWriteThrough.serve(s, mux)
	askToCatchUp.serve(s, mux)
	askToTrim.serve(s, mux)
	askToFlush.serve(s, mux)
	askForKey.serve(s, mux)
	askForFigures.serve(s, mux)
	askForVitals.serve(s, mux)
	askForGroups.serve(s, mux)
	askForGroup.serve(s, mux)
	askToResolve.serve(s, mux)
	askToCommit.serve(s, mux)
	askToDeleteGroup.serve(s, mux)
	return mux
}

func (q question[In, Out]) serve(s *Server, mux *http.ServeMux) {
	servePeers(s, mux, q.name, s.peerBodies.part(q.awaitsBucket), func(c *call, in In) error {
		out, err := q.answer(c, c.r.Context(), in)
		if err != nil {
			return err
		}
		body, err := encode(out)
		if err == nil {
			send(c.w, http.StatusOK, "application/x-gob", body)
		}
		return err
	})
}

func servePeers[In any](s *Server, mux *http.ServeMux, name string, budget *semaphore.Weighted, handle func(*call, In) error) {
	serve := func(c *call) (err error) {
		if c.backend, err = s.serving(); err != nil {
			return fmt.Errorf("%w: %w", errNotYet, err)
		}
		if c.r.ContentLength > smallQuestionBytes {
			// The decoder holds the message and its content.
			size := min(2*c.r.ContentLength, s.opts.MaxInFlightBytes)
			if err := budget.Acquire(c.r.Context(), size); err != nil {
				return err
			}
			defer budget.Release(size)
		}
		var in In
		if err := gob.NewDecoder(c.r.Body).Decode(&in); err != nil {
			return api.Errorf(api.Busy, "node %d cannot read what was forwarded to it: %v", c.engine.NodeID(), err)
		}
		return handle(c, in)
	}
	mux.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
		switch err := serve(&call{server: s, w: w, r: r, fromPeer: true}); {
		case misdirected(err):
			_ = reply(w, http.StatusMisdirectedRequest, api.Errorf(api.Busy, "%v", err)) // an api.Error always marshals
		case err != nil:
			s.fail(w, r, err)
		}
	})
}

// ask returns the answer of a node, which may be this one.
func (q question[In, Out]) ask(ctx context.Context, c *call, node int32, in In) (out Out, err error) {
	if node == c.engine.NodeID() {
		return q.answer(c, ctx, in)
	}
	err = forward(ctx, c, node, q.name, in, func(response *http.Response) error {
		if gob.NewDecoder(response.Body).Decode(&out) != nil {
			return fmt.Errorf("node %d %w", node, errUnanswered)
		}
		return nil
	})
	if q.once && errors.Is(err, errUnanswered) {
		err = api.Errorf(api.Unavailable, "%v; the write may have taken effect", err)
	}
	return out, err
}

// forward sends a question to another node, and gives its answer to receive.
// It gives up when that node leaves the cluster, as one that hangs soon does.
func forward[In any](ctx context.Context, c *call, node int32, name string, in In, receive func(*http.Response) error) error {
	member, running := c.engine.Members().Find(node)
	if !running {
		return fmt.Errorf("node %d %w", node, errUnreachable)
	}
	body, err := encode(in)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		_ = c.await(ctx, func() bool { // it fails once the question is over
			now, running := c.engine.Members().Find(node)
			return !running || now.Replica != member.Replica
		})
	}()
	// The transport moves to another connection only if it wrote nothing to the last.
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	request, err := http.NewRequestWithContext(traced, http.MethodPost, fmt.Sprintf("http://"+peerHost+"/%s", node, member.Run, name), bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.tunnels.RoundTrip(request)
	switch {
	case err != nil && connected.Load():
		return fmt.Errorf("node %d %w", node, errUnanswered)
	case err != nil:
		return fmt.Errorf("node %d %w: %w", node, errUnreachable, err)
	}
	defer response.Body.Close()
	switch failure := new(api.Error); {
	case response.StatusCode == http.StatusOK:
		return receive(response)
	case json.NewDecoder(response.Body).Decode(failure) != nil:
		return fmt.Errorf("node %d %w: %s", node, errUnanswered, response.Status)
	case response.StatusCode == http.StatusMisdirectedRequest:
		return fmt.Errorf("node %d %w: %s", node, errDeclined, failure.Message)
	default:
		return failure
	}
}

func encode[T any](value T) ([]byte, error) {
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(value)
	return encoded.Bytes(), err
}

func newTunnels(cluster Cluster) *http.Transport {
	return &http.Transport{
		MaxIdleConnsPerHost: maxIdleTunnels, IdleConnTimeout: tunnelIdleTime, DisableCompression: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			var to replication.Replica
			if _, err := fmt.Sscanf(address, peerHost, &to.Node, &to.Run); err != nil {
				return nil, err
			}
			ctx, cancel := context.WithTimeout(ctx, maxDialWait)
			defer cancel()
			return cluster.Tunnel(ctx, to.Node)
		},
	}
}
