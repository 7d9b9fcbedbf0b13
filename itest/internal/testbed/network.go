package testbed

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
)

const (
	relayBufferBytes = 32 << 10
	// callerAt is where the hello that opens a connection between nodes has the caller's id.
	callerAt = 9
	nobody   = -1
)

// A Link is a part of a node's traffic.
type Link uint8

const (
	Peers    Link = 1 << iota // with other nodes, whichever dialled
	ToEtcd                    // with etcd
	Requests                  // from Kafka clients
	Replies                   // to Kafka clients
)

// A Network carries a cluster's traffic through TCP proxies. A link that is cut is silent, as
// when packets are dropped: its connections stay open, and what was sent arrives once it heals.
// It tells callers apart by their hello, so the nodes must not use TLS with each other.
type Network struct {
	// Seeds are the Kafka addresses of the nodes' proxies.
	Seeds []string

	tb     testing.TB
	relays sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	cut     map[int32]Link
	// conns has the callers' ends, and the node that each belongs to.
	conns  map[net.Conn]int32
	closed bool
}

// NewNetwork configures the nodes, which have yet to start, to use its proxies.
func NewNetwork(tb testing.TB, c Cluster, etcd *Etcd) *Network {
	tb.Helper()
	w := &Network{tb: tb, cut: map[int32]Link{}, conns: map[net.Conn]int32{}}
	w.changed.L = &w.mu
	tb.Cleanup(w.close)
	for i, n := range c {
		id := int32(i)
		kafka := w.proxy(route{id, n.Kafka, Requests, Replies})
		w.Seeds = append(w.Seeds, kafka)
		n.Configure(fmt.Sprintf("{listen: {advertise: %q}, cluster: {advertise: %q, etcd: [%q]}}",
			kafka, w.proxy(route{id, n.peer, Peers, Peers}), etcd.url(w.proxy(route{id, etcd.Addr, ToEtcd, ToEtcd}))))
	}
	return w
}

// Cut silences some of a node's links.
func (w *Network) Cut(node int32, links Link) {
	w.change(func() { w.cut[node] |= links })
}

// Heal ends every cut.
func (w *Network) Heal() {
	w.change(func() { clear(w.cut) })
}

// Sever closes the connections through a node's proxies, and so loses what a cut holds back.
func (w *Network) Sever(node int32) {
	w.change(func() {
		for conn, owner := range w.conns {
			if owner == node {
				conn.Close()
			}
		}
	})
}

func (w *Network) close() {
	w.change(func() {
		w.closed = true
		for conn := range w.conns {
			conn.Close()
		}
	})
	w.relays.Wait()
}

func (w *Network) change(edit func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
	w.changed.Broadcast()
}

// A route is what one of a node's proxies leads to, and the link that each direction is part of.
type route struct {
	node     int32
	target   string
	up, down Link
}

// proxy returns the address of a new proxy.
func (w *Network) proxy(r route) string {
	w.tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		w.tb.Fatal(err)
	}
	w.tb.Cleanup(func() { listener.Close() })
	w.relays.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			w.change(func() {
				if w.conns[conn] = r.node; w.closed {
					conn.Close()
				}
			})
			w.relays.Go(func() {
				w.relay(conn, r)
				conn.Close()
				w.change(func() { delete(w.conns, conn) })
			})
		}
	})
	return listener.Addr().String()
}

func (w *Network) relay(caller net.Conn, r route) {
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		return
	}
	defer server.Close()
	from, hello := int32(nobody), []byte(nil)
	if r.up == Peers {
		hello = make([]byte, callerAt+4)
		if _, err := io.ReadFull(caller, hello); err != nil {
			return
		}
		from = int32(binary.BigEndian.Uint32(hello[callerAt:]))
	}
	w.relays.Go(func() { w.carry(caller, server, r.down, r.node, from) })
	w.carry(server, io.MultiReader(bytes.NewReader(hello), caller), r.up, r.node, from)
}

// carry copies one direction, and its end, whenever neither of two nodes has the link cut.
func (w *Network) carry(dst net.Conn, src io.Reader, link Link, a, b int32) {
	defer dst.Close()
	buffer := make([]byte, relayBufferBytes)
	for {
		n, ended := src.Read(buffer)
		w.mu.Lock()
		for (w.cut[a]|w.cut[b])&link != 0 && !w.closed {
			w.changed.Wait()
		}
		w.mu.Unlock()
		if _, err := dst.Write(buffer[:n]); err != nil || ended != nil {
			return
		}
	}
}
