package client

import (
	"context"
	"net"
	"net/http"
)

// InProcess returns a client of a handler in this process, which opens no port,
// and a function that ends both.
func InProcess(handler http.Handler) (*Client, func()) {
	ctx, cancel := context.WithCancel(context.Background())
	listener := &pipeListener{conns: make(chan net.Conn), closed: ctx.Done(), close: cancel}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // it fails only once it is closed
	c := &Client{base: "http://localhost", http: &http.Client{Transport: &http.Transport{DialContext: listener.dial}}}
	return c, func() {
		c.Close()
		_ = server.Close() // closing a pipeListener cannot fail
	}
}

type pipeListener struct {
	conns  chan net.Conn
	closed <-chan struct{}
	close  func()
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.close()
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe", Net: "pipe"} }
