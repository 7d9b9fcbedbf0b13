// Package service runs a node: it opens the engine, puts the listeners in front
// of it, and takes them down again in the order that loses nothing.
package service

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/buckets"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/etcd"
	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/httpapi"
	"github.com/tierlog/tierlog/internal/kafka"
	"github.com/tierlog/tierlog/internal/metrics"
)

// requestShare is the part of stop_timeout that requests in flight get to
// finish, and in a cluster, before that, the handover of leadership. The rest is
// for shipping the tail.
const requestShare = 5

// Options are what a node needs beside its configuration.
type Options struct {
	Logger  *slog.Logger
	Version string
}

type node struct {
	Options
	config config.Config
	auth   *auth.Authenticator
	tls    *tls.Config

	api *httpapi.Server
	// web serves api. sideDoors are the probes and the profiler, which stay up through a stop.
	web           *http.Server
	sideDoors     []*http.Server
	engine        *engine.Engine
	kafka         *kafka.Server
	kafkaListener net.Listener
	metrics       *metrics.Metrics

	// These are nil on a single node. tunnels serves what other nodes forward.
	etcd    *etcd.Store
	cluster *cluster.Node
	tunnels *http.Server

	// fail stops the node because a listener has failed.
	fail context.CancelCauseFunc
}

// listenerError is the cause of a stop that nobody asked for.
type listenerError struct{ error }

// Run serves until ctx ends, and then stops within stop_timeout. It returns nil
// only if that is why it stopped, and every record is in the bucket.
func Run(ctx context.Context, c config.Config, o Options) error {
	began := time.Now()
	n := &node{Options: o, config: c, metrics: metrics.New(o.Version)}
	ctx, n.fail = context.WithCancelCause(ctx)
	defer n.fail(nil)
	for _, warning := range c.Warnings {
		n.Logger.Warn(warning)
	}

	if err := n.loadCredentials(); err != nil {
		return err
	}
	defer n.release()
	httpAddress, err := n.startHTTP()
	if err != nil {
		return err
	}
	if err := n.openEngine(ctx); err != nil {
		if ctx.Err() != nil {
			return errors.Join(unaskedFor(ctx), expectNothingToShip(c))
		}
		return err
	}
	stopSampling := n.metrics.Watch(n.engine, n.cluster, n.api.CoordinatedGroups)
	defer stopSampling()
	kafkaAddress, err := n.startKafka()
	if err != nil {
		return errors.Join(err, n.stop())
	}
	n.api.Ready(n.engine, n.kafka.Groups(), n.cluster)
	n.Logger.Info("ready", "kafka", kafkaAddress.String(), "http", httpAddress.String(), "took", time.Since(began).Round(time.Millisecond))

	select {
	case <-ctx.Done():
		return errors.Join(unaskedFor(ctx), n.stop())
	case <-n.engine.Done():
		err := n.stop()
		if !errors.Is(err, n.engine.Err()) {
			err = errors.Join(n.engine.Err(), err)
		}
		return err
	}
}

func unaskedFor(ctx context.Context) error {
	if failure, ok := errors.AsType[listenerError](context.Cause(ctx)); ok {
		return failure
	}
	return nil
}

func (n *node) loadCredentials() (err error) {
	if n.auth, err = auth.New(n.config.Users...); err == nil && n.config.TLS.Cert != "" {
		n.tls, err = auth.NewTLS(n.config.TLS, n.Logger)
	}
	return err
}

// EngineOptions returns the engine's options for a configuration, with its bucket opened.
func EngineOptions(ctx context.Context, c config.Config, logger *slog.Logger) (engine.Options, error) {
	bucket, err := buckets.Open(ctx, c.Remote)
	if err != nil {
		return engine.Options{}, fmt.Errorf("remote.url %s: %w", c.Remote.Location, err)
	}
	return engine.Options{
		DataDirs: c.DataDirs, Bucket: bucket, Logger: logger,

		MaxLag: c.Remote.MaxLag, Linger: c.Remote.Linger, Lease: c.Remote.Lease, DeleteAfter: c.Remote.DeleteAfter,
		Slots: c.Remote.Slots, NoFencing: !c.Remote.Fencing, ReadOnly: c.Remote.ReadOnly,

		MemoryBytes: c.Limits.Memory, DiskBytes: c.Limits.Disk, CacheBytes: c.Limits.Cache,
		BackgroundBytesPerSecond: c.Limits.BackgroundBandwidth,

		CheckInterval: c.Retention.CheckInterval, OffsetRetention: c.Retention.GroupOffsets,
		NoAutoCreate: !c.AutoCreateTopics, TopicDefaults: c.TopicDefaults, Topics: c.Topics,
	}, nil
}

func (n *node) openEngine(ctx context.Context) error {
	n.Logger.Info("starting", "version", n.Version, "data_dirs", n.config.DataDirs,
		"bucket", n.config.Remote.Location.String(), "driver", buckets.Driver(n.config.Remote))
	options, err := EngineOptions(ctx, n.config, n.Logger)
	if err != nil {
		return err
	}
	options.Observer = n.metrics.Observer
	if n.config.Cluster.Enabled() {
		err = n.join(ctx, options)
	} else {
		n.engine, err = engine.Open(ctx, options)
	}
	if err != nil {
		return err
	}
	if dir := sharesDiskWithBucket(n.config); dir != "" {
		n.Logger.Warn("the bucket is a directory on the same disk as the data, so losing that disk loses both; set remote.url to s3://bucket/prefix",
			"bucket", n.config.Remote.Location.Dir, "data_dir", dir)
	}
	return nil
}

func (n *node) bindKafka() (err error) {
	if n.kafkaListener == nil {
		n.kafkaListener, err = listen("listen.kafka", n.config.Listen.Kafka)
	}
	return err
}

// startKafka binds only once the engine is open, so that a standby refuses
// connections and does not leave them hanging.
func (n *node) startKafka() (net.Addr, error) {
	if err := n.bindKafka(); err != nil {
		return nil, err
	}
	limits := n.config.Limits
	n.kafka = kafka.NewServer(kafka.Options{
		Engine: n.engine, Cluster: n.cluster, Auth: n.auth, TLS: n.tls, Advertise: n.config.Listen.Advertise, Logger: n.Logger,
		MaxConnections: limits.Connections, MaxInFlightBytes: limits.InFlightBytes,
		MaxRequestBytes: limits.RequestBytes, IdleTimeout: limits.IdleTimeout,
	})
	go func() {
		if err := n.kafka.Serve(n.kafkaListener); err != nil {
			n.fail(listenerError{fmt.Errorf("listen.kafka: %w", err)})
		}
	}()
	return n.kafkaListener.Addr(), nil
}

// stop hands leadership over while clients can still ask where it went, lets
// requests finish, then ships the tail and releases the lease. A request that
// outlasts its share of the time is failed by the closing engine.
func (n *node) stop() error {
	n.Logger.Info("stopping", "timeout", n.config.StopTimeout)
	ctx, cancel := context.WithTimeout(context.Background(), n.config.StopTimeout)
	defer cancel()

	closeEngine := n.engine.Close
	if n.cluster != nil {
		handover, handedOver := context.WithTimeout(ctx, n.config.StopTimeout/requestShare)
		n.cluster.Leave(handover)
		handedOver()
		closeEngine = n.cluster.Close
	}

	requests, finished := context.WithTimeout(ctx, n.config.StopTimeout/requestShare)
	defer finished()
	n.api.Stop()
	go func() {
		var listeners sync.WaitGroup
		if n.kafka != nil {
			listeners.Go(n.kafka.Close)
		}
		if n.tunnels != nil {
			listeners.Go(func() { _ = n.tunnels.Shutdown(requests) })
		}
		_ = n.web.Shutdown(requests) // release ends what this gives up on
		listeners.Wait()
		finished()
	}()
	<-requests.Done()

	if err := closeEngine(ctx); err != nil {
		return fmt.Errorf("the stop was not clean: %w", err)
	}
	n.Logger.Info("stopped")
	return nil
}

// release closes whatever a stop, or a start that failed, has left open. Errors
// do not matter, as the process is about to end.
func (n *node) release() {
	for _, server := range append(n.sideDoors, n.web, n.tunnels) {
		if server != nil {
			_ = server.Close()
		}
	}
	if n.kafkaListener != nil {
		_ = n.kafkaListener.Close()
	}
	if n.etcd != nil {
		n.etcd.Close()
	}
}
