package client

import (
	"context"
	"net"
	"net/http"

	"github.com/tierlog/tierlog/internal/connqueue"
)

// InProcess returns a client of a handler in this process, which opens no port,
// and a function that ends both.
func InProcess(handler http.Handler) (*Client, func()) {
	listener := connqueue.New(&net.UnixAddr{Name: "pipe", Net: "pipe"})
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.Dial(ctx) }
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // it fails only once it is closed
	c := &Client{base: "http://localhost", http: &http.Client{Transport: &http.Transport{DialContext: dial}}}
	return c, func() {
		c.Close()
		_ = server.Close() // closing this listener cannot fail
	}
}
