package clustertest

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/tierlog/tierlog/internal/connqueue"
)

// Network connects named listeners through pipes.
type Network struct {
	mu        sync.Mutex
	listeners map[string]*connqueue.Listener
}

// NewNetwork returns one without listeners.
func NewNetwork() *Network { return &Network{listeners: map[string]*connqueue.Listener{}} }

// Listen takes an address, from any earlier listener.
func (n *Network) Listen(address string) net.Listener {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := connqueue.New(&net.UnixAddr{Name: address, Net: "pipe"})
	n.listeners[address] = l
	return l
}

// Dial connects to a listener.
func (n *Network) Dial(ctx context.Context, address string) (net.Conn, error) {
	n.mu.Lock()
	l := n.listeners[address]
	n.mu.Unlock()
	if l == nil {
		return nil, fmt.Errorf("%s: connection refused", address)
	}
	return l.Dial(ctx)
}
