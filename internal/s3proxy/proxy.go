// Package s3proxy is a loopback proxy that tests and benchmarks put in front of an
// S3 store. It makes a local store as slow as a distant one, counts requests and
// connections, and injects faults. Requests keep their Host header, so their
// signatures stay valid.
package s3proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
)

// Shape is how slow the proxy is. The zero Shape adds nothing.
type Shape struct {
	Latency        time.Duration // added to each request
	BytesPerSecond int64         // of each connection
}

// S3Like is the shape of Amazon S3 seen from its own region.
func S3Like() Shape { return Shape{Latency: 30 * time.Millisecond, BytesPerSecond: 90e6} }

// Route is what requests are counted by.
type Route struct{ Method, Path string }

// Proxy is a running proxy. Its methods are safe for concurrent use.
type Proxy struct {
	URL string // the endpoint for clients

	store       *url.URL
	shape       Shape
	server      *http.Server
	transport   *http.Transport
	running     sync.WaitGroup // the listener and every connection
	connections atomic.Int64

	mu     sync.Mutex
	hook   func(*http.Request) Fault
	counts map[Route]int
}

// Start serves a proxy for the store at endpoint, on a free port of 127.0.0.1.
func Start(endpoint string, shape Shape) (*Proxy, error) {
	store, err := url.Parse(endpoint)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		URL:       "http://" + listener.Addr().String(),
		store:     store,
		shape:     shape,
		transport: &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true},
		counts:    map[Route]int{},
	}
	p.server = &http.Server{Handler: p, ConnState: func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			p.connections.Add(1)
			p.running.Add(1)
		case http.StateClosed:
			p.running.Done()
		}
	}}
	p.running.Go(func() { _ = p.server.Serve(listener) })
	return p, nil
}

// Close drops all connections and waits for their requests to end.
func (p *Proxy) Close() {
	p.server.Close()
	p.running.Wait()
	p.transport.CloseIdleConnections()
}

// Inject makes hook decide the fault of every request from now on; nil ends the
// faults. The hook is called concurrently, may block, and may change the request.
func (p *Proxy) Inject(hook func(*http.Request) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hook = hook
}

// Counts returns the number of requests received on each route.
func (p *Proxy) Counts() map[Route]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.counts)
}

// Count returns the number of requests with this method whose path contains part.
// An empty method or part matches all.
func (p *Proxy) Count(method, part string) int {
	total := 0
	for route, n := range p.Counts() {
		if (method == "" || method == route.Method) && strings.Contains(route.Path, part) {
			total += n
		}
	}
	return total
}

// Connections returns the number of connections accepted.
func (p *Proxy) Connections() int { return int(p.connections.Load()) }

// Reset sets all counts to zero.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.counts)
	p.connections.Store(0)
}

// ServeHTTP lets a test serve the proxy a second way, such as over TLS.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.counts[Route{r.Method, r.URL.Path}]++
	hook := p.hook
	p.mu.Unlock()
	var fault Fault
	if hook != nil {
		fault = hook(r)
	}
	if err := p.serve(w, r, fault); err != nil {
		panic(http.ErrAbortHandler) // net/http's way to drop the connection
	}
}

var errDropped = errors.New("dropped on purpose")

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request, fault Fault) error {
	ctx := r.Context()
	if err := pause.For(ctx, p.shape.Latency+fault.Delay); err != nil {
		return err
	}
	if fault.replacesReply() && !fault.Applied {
		return fault.reply(w, r)
	}
	response, err := p.forward(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if fault.replacesReply() {
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			return err
		}
		return fault.reply(w, r)
	}
	if fault.Rewrite != nil {
		fault.Rewrite(response)
	}
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	rate := p.shape.BytesPerSecond
	if fault.BytesPerSecond > 0 {
		rate = fault.BytesPerSecond
	}
	body := pace(ctx, response.Body, rate)
	if fault.CutAfter <= 0 {
		return stream(w, body)
	}
	if err := stream(w, io.LimitReader(body, fault.CutAfter)); err != nil {
		return err
	}
	if _, err := io.ReadFull(body, make([]byte, 1)); errors.Is(err, io.EOF) {
		return nil
	}
	return fault.end(r)
}

func (p *Proxy) forward(r *http.Request) (*http.Response, error) {
	out := r.Clone(r.Context())
	out.RequestURI = ""
	out.URL.Scheme, out.URL.Host = p.store.Scheme, p.store.Host
	if r.ContentLength != 0 {
		out.Body = io.NopCloser(pace(r.Context(), r.Body, p.shape.BytesPerSecond))
	}
	response, err := p.transport.RoundTrip(out)
	if err != nil {
		return nil, fmt.Errorf("forward to the store: %w", err)
	}
	return response, nil
}

type streamBuffer [256 << 10]byte

var streamBuffers = sync.Pool{New: func() any { return new(streamBuffer) }}

// stream sends each piece of body as it arrives.
func stream(w http.ResponseWriter, body io.Reader) error {
	buffer := streamBuffers.Get().(*streamBuffer)
	defer streamBuffers.Put(buffer)
	_, err := io.CopyBuffer(flushing{w}, body, buffer[:])
	return err
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}

// pace limits a body's rate. HTTP/1.1 moves one body at a time, so this also
// limits the connection.
func pace(ctx context.Context, body io.Reader, bytesPerSecond int64) io.Reader {
	if bytesPerSecond <= 0 {
		return body
	}
	return &paced{ctx: ctx, body: body, rate: bytesPerSecond, began: time.Now()}
}

type paced struct {
	ctx        context.Context
	body       io.Reader
	rate, read int64
	began      time.Time
}

func (p *paced) Read(b []byte) (int, error) {
	// Pieces of at most 10 ms keep a slow body flowing.
	n, err := p.body.Read(b[:min(int64(len(b)), p.rate/100+1)])
	p.read += int64(n)
	due := p.began.Add(time.Duration(float64(p.read) / float64(p.rate) * float64(time.Second)))
	if err := pause.For(p.ctx, time.Until(due)); err != nil {
		return 0, err
	}
	return n, err
}
