package cluster

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/manifest"
)

// maxHandshakes bounds the connections that have yet to show that they are from a member.
const maxHandshakes = 256

var peerMagic = [4]byte{'T', 'L', 'P', '1'}

// purpose is what a connection between nodes is for.
type purpose uint8

const (
	toReplicate purpose = 1
	toTunnel    purpose = 2
)

// hello opens a connection. It is answered with one zero byte, or by closing.
type hello struct {
	Magic   [4]byte
	Purpose purpose
	To      int32
	From    replication.Replica
	Secret  [32]byte
}

// dial returns a connection that a member has accepted as this node's.
func (n *Node) dial(ctx context.Context, node int32, p purpose) (net.Conn, error) {
	m, ok := n.mirror.view().Members.Find(node)
	if !ok {
		return nil, fmt.Errorf("node %d is not running", node)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := n.o.Dial(ctx, m.Peer)
	if err != nil {
		return nil, fmt.Errorf("node %d: %w", node, err)
	}
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	if err = binary.Write(conn, binary.BigEndian, hello{peerMagic, p, node, n.self(), n.secret}); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if !keep() || err != nil {
		conn.Close()
		return nil, fmt.Errorf("node %d at %s did not accept this node: %w", node, m.Peer, errors.Join(ctx.Err(), err))
	}
	return conn, nil
}

func (n *Node) acceptPeers() {
	handshakes := make(chan struct{}, maxHandshakes)
	for n.ctx.Err() == nil {
		conn, err := n.o.Listener.Accept()
		if err != nil {
			n.pause(retryPause, nil, nil)
			continue
		}
		select {
		case handshakes <- struct{}{}:
			n.workers.Go(func() { n.servePeer(conn, handshakes) })
		default:
			conn.Close()
		}
	}
}

func (n *Node) servePeer(conn net.Conn, handshakes <-chan struct{}) {
	defer context.AfterFunc(n.ctx, func() { conn.Close() })()
	h, err := n.greet(conn)
	<-handshakes
	switch {
	case errors.Is(err, manifest.ErrFormat):
		n.refusals.Do(func() { n.logger.Warn("a node was refused", "from", conn.RemoteAddr(), "error", err) })
	case err != nil:
	case h.Purpose == toReplicate:
		err = newFeeder(n, conn, h.From).run()
	case h.Purpose == toTunnel && n.offerTunnel(conn):
		return
	}
	n.logger.Debug("a connection to the peer address has ended", "from", conn.RemoteAddr(), "error", err)
	conn.Close()
}

// greet accepts only a member that shows the secret whose hash it has put in etcd.
func (n *Node) greet(conn net.Conn) (h hello, err error) {
	if err := conn.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return h, err
	}
	if err := binary.Read(conn, binary.BigEndian, &h); err != nil {
		return h, err
	}
	if [3]byte(h.Magic[:]) == [3]byte(peerMagic[:]) && h.Magic != peerMagic {
		return h, fmt.Errorf("%w %q between nodes: this release speaks %q", manifest.ErrFormat, h.Magic, peerMagic)
	}
	m, _ := n.mirror.view().Members.Find(h.From.Node)
	proof := sha256.Sum256(h.Secret[:])
	if h.Magic != peerMagic || h.To != n.o.NodeID || m.Replica != h.From || subtle.ConstantTimeCompare(proof[:], m.Proof) != 1 {
		return h, errors.New("it is not from a member")
	}
	if _, err := conn.Write([]byte{0}); err != nil {
		return h, err
	}
	return h, conn.SetDeadline(time.Time{})
}

// Tunnel opens a stream to a member, which finds it among its Tunnels.
func (n *Node) Tunnel(ctx context.Context, node int32) (net.Conn, error) {
	return n.dial(ctx, node, toTunnel)
}

// Tunnels yields the streams that members open to this node. Nobody else can open one.
func (n *Node) Tunnels() net.Listener { return n.tunnels }

// offerTunnel reports whether a connection was taken from Tunnels.
func (n *Node) offerTunnel(conn net.Conn) bool {
	ctx, cancel := context.WithTimeout(n.ctx, requestTimeout)
	defer cancel()
	return n.tunnels.Offer(ctx, conn) == nil
}
