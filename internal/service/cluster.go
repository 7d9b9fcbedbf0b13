package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/etcd"
	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/engine"
)

// join opens the engine as a node of a cluster, and answers the HTTP requests
// that other nodes forward.
func (n *node) join(ctx context.Context, engineOptions engine.Options) (err error) {
	c := n.config.Cluster
	if n.etcd, err = n.openEtcd(); err != nil {
		return err
	}
	o := cluster.Options{Store: n.etcd, Engine: engineOptions, NodeID: c.NodeID, Rack: c.Rack, Session: c.Session, Rebalance: c.Rebalance}
	if o.Kafka, err = n.advertisedKafka(); err != nil {
		return err
	}
	if o.Listener, o.Dial, err = n.peerTransport(); err != nil {
		return err
	}
	o.Peer = cmp.Or(c.Advertise, withPortOf(c.Listen, o.Listener))
	n.Logger.Info("joining the cluster", "node_id", c.NodeID, "etcd", c.Etcd, "prefix", c.Prefix, "cluster.listen", o.Listener.Addr().String())
	if n.cluster, err = cluster.Join(ctx, o); err != nil {
		return err
	}
	n.engine = n.cluster.Engine()
	n.tunnels = n.newHTTPServer(n.api.Peers())
	// The other end closes a tunnel that it does not need.
	n.tunnels.IdleTimeout = -1
	// The listener fails only when the node ends, which its engine reports.
	go func() { _ = n.tunnels.Serve(n.cluster.Tunnels()) }()
	return nil
}

func (n *node) openEtcd() (*etcd.Store, error) {
	c := n.config.Cluster
	addresses, secure := c.EtcdAddresses()
	o := etcd.Options{Endpoints: addresses, Prefix: c.Prefix, User: c.EtcdUser, Password: c.EtcdPassword.Reveal()}
	if secure {
		var err error
		if o.TLS, err = auth.NewClientTLS(c.EtcdTLS, n.Logger); err != nil {
			return nil, fmt.Errorf("cluster.etcd_tls: %w", err)
		}
	}
	return etcd.Open(o)
}

// advertisedKafka returns the address that other nodes give to clients. It binds
// early if nothing else can tell the port.
func (n *node) advertisedKafka() (string, error) {
	addresses := n.config.Listen
	if addresses.Advertise != "" || !config.HasFreePort(addresses.Kafka) {
		return cmp.Or(addresses.Advertise, addresses.Kafka), nil
	}
	if err := n.bindKafka(); err != nil {
		return "", err
	}
	return withPortOf(addresses.Kafka, n.kafkaListener), nil
}

// withPortOf keeps the host as it was written, since a certificate may name it.
func withPortOf(address string, listener net.Listener) string {
	host, _, _ := net.SplitHostPort(address)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return net.JoinHostPort(host, port)
}

type dialFunc = func(ctx context.Context, address string) (net.Conn, error)

// peerTransport returns both ends of the connections between nodes. Under TLS
// each end checks the other's certificate, and the caller checks its name too.
func (n *node) peerTransport() (net.Listener, dialFunc, error) {
	c := n.config.Cluster
	if c.TLS.Cert == "" {
		listener, err := listen("cluster.listen", c.Listen)
		return listener, func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}, err
	}
	server, err := auth.NewTLS(auth.TLSFiles{Cert: c.TLS.Cert, Key: c.TLS.Key, ClientCA: c.TLS.CA, RequireClientCert: true}, n.Logger)
	if err != nil {
		return nil, nil, fmt.Errorf("cluster.tls: %w", err)
	}
	client, err := auth.NewClientTLS(c.TLS, n.Logger)
	if err != nil {
		return nil, nil, fmt.Errorf("cluster.tls: %w", err)
	}
	listener, err := listen("cluster.listen", c.Listen)
	if err != nil {
		return nil, nil, err
	}
	return tls.NewListener(listener, server), func(ctx context.Context, address string) (net.Conn, error) {
		return (&tls.Dialer{Config: client()}).DialContext(ctx, "tcp", address)
	}, nil
}
