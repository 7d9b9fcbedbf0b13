package service

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/httpapi"
	"github.com/tierlog/tierlog/internal/statuspage"
)

const (
	headerTimeout = 10 * time.Second
	// bodyTimeout bounds a body that no handler reads. One that does extends it.
	bodyTimeout    = time.Minute
	maxHeaderBytes = 64 << 10
)

// startHTTP runs before the engine opens, so that a standby answers probes.
func (n *node) startHTTP() (net.Addr, error) {
	c := n.config
	n.api = httpapi.New(httpapi.Options{
		Auth: n.auth, Logger: n.Logger, Loopback: config.IsLoopback(c.Listen.HTTP),
		MaxBodyBytes: c.Limits.HTTPBodyBytes, MaxInFlightBytes: c.Limits.InFlightBytes,
		Version: n.Version, BucketURL: c.Remote.Location.String(), Slots: c.Remote.Slots,
		Metrics: n.metrics, Page: statuspage.Handler(),
	})
	n.web = n.newHTTPServer(n.api)
	address, err := n.serveHTTP(n.web, "listen.http", c.Listen.HTTP, n.tls)
	if err != nil {
		return nil, err
	}
	if err := n.openSideDoor("listen.probes", c.Listen.Probes, n.api.Probes()); err != nil {
		return nil, err
	}
	return address, n.openSideDoor("listen.pprof", c.Listen.Pprof, profiler())
}

func (n *node) openSideDoor(key, address string, handler http.Handler) error {
	if address == "" {
		return nil
	}
	server := n.newHTTPServer(handler)
	n.sideDoors = append(n.sideDoors, server)
	_, err := n.serveHTTP(server, key, address, nil)
	return err
}

func (n *node) newHTTPServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: bodyTimeout, IdleTimeout: n.config.Limits.IdleTimeout,
		// It reports clients' failed handshakes, which any client can cause at any rate.
		ErrorLog: slog.NewLogLogger(n.Logger.Handler(), slog.LevelDebug),
	}
}

func (n *node) serveHTTP(server *http.Server, key, address string, tlsConfig *tls.Config) (net.Addr, error) {
	listener, err := listen(key, address)
	if err != nil {
		return nil, err
	}
	n.Logger.Info("listening", key, listener.Addr().String())
	listener = netutil.LimitListener(listener, n.config.Limits.Connections)
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.fail(listenerError{fmt.Errorf("%s: %w", key, err)})
		}
	}()
	return listener.Addr(), nil
}

func listen(key, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s: %s is in use; stop the server that has it, or choose another address", key, address)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return listener, nil
}

func profiler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	return mux
}
