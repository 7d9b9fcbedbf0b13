// Package tierlog embeds a tiered-storage log in a Go program.
//
// A [Node] appends records to segments on the local disk, moves them to a
// bucket, and reads any offset back from whichever tier holds it. The disk is
// disposable: a Node with an empty directory restores from the bucket alone.
//
// The bucket is passed in, so a program links only the driver that it uses:
// [github.com/tierlog/tierlog/remote/dir], [github.com/tierlog/tierlog/remote/awss3]
// or [github.com/tierlog/tierlog/remote/minios3]. The package sets nothing
// process-wide. Its files and objects are those of the tierlog server.
//
// A Node is always a single node: clusters are a matter for the server. It can
// follow a cluster's store as a read replica, with Options.ReadOnly.
//
// Topics are split into partitions, as in Kafka. [Node.Append] writes, [Node.Read]
// iterates over one partition, [Node.Get] looks up a key, and [Node.Commit]
// remembers how far a reader has come.
package tierlog

import (
	"context"
	"log/slog"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/remote"
)

// Options configure a Node. DataDirs and Bucket are required. A zero value in
// any other field means the default of the server's setting that is named beside it.
type Options struct {
	// DataDirs hold the hot tier. They are created if need be, and locked until Close.
	DataDirs []string
	// Bucket holds the remote tier. A data directory stays with the store that it first wrote to.
	Bucket remote.Bucket
	// Logger may be nil, and then nothing is logged.
	Logger *slog.Logger

	MaxLag      time.Duration // remote.max_lag
	Linger      time.Duration // remote.linger
	Lease       time.Duration // remote.lease
	DeleteAfter time.Duration // remote.delete_after
	Slots       int           // remote.slots
	NoFencing   bool          // remote.fencing: false
	ReadOnly    bool          // remote.read_only

	// MemoryBytes sizes the Node's buffers and caches; the Go runtime's limit is the program's to set.
	// Its default is 256 MiB, whatever the cgroup's limit.
	MemoryBytes int64 // limits.memory
	DiskBytes   int64 // limits.disk
	CacheBytes  int64 // limits.cache

	CheckInterval time.Duration       // retention.check_interval
	NoAutoCreate  bool                // auto_create_topics: false
	TopicDefaults Settings            // topic_defaults
	Topics        map[string]Settings // topics
}

// Node is an open log. It is safe for concurrent use.
type Node struct {
	engine *engine.Engine
}

// Open returns once the Node can serve. While another process with another
// disk owns the bucket's prefix, it waits as a standby. ctx bounds only the wait.
func Open(ctx context.Context, o Options) (*Node, error) {
	topics := make(map[string]settings.Overrides, len(o.Topics))
	for name, s := range o.Topics {
		topics[name] = settings.Overrides(s)
	}
	e, err := engine.Open(ctx, engine.Options{
		DataDirs: o.DataDirs, Bucket: o.Bucket, Logger: o.Logger,
		MaxLag: o.MaxLag, Linger: o.Linger, Lease: o.Lease, DeleteAfter: o.DeleteAfter, CheckInterval: o.CheckInterval,
		Slots: o.Slots, NoFencing: o.NoFencing, ReadOnly: o.ReadOnly, NoAutoCreate: o.NoAutoCreate,
		MemoryBytes: o.MemoryBytes, DiskBytes: o.DiskBytes, CacheBytes: o.CacheBytes,
		TopicDefaults: settings.Overrides(o.TopicDefaults), Topics: topics,
	})
	if err != nil {
		return nil, err
	}
	return &Node{e}, nil
}

// Flush returns once everything acknowledged so far is in the bucket.
func (n *Node) Flush(ctx context.Context) error { return n.engine.Flush(ctx) }

// Close flushes, releases the lease and stops. If ctx ends first it stops all
// the same, and the error says what is on the disk alone; the next Open of that
// disk ships it.
func (n *Node) Close(ctx context.Context) error { return n.engine.Close(ctx) }

// Done is closed when the Node has stopped: by Close, or by itself, as it does
// when another process has taken over. Close must be called in either case.
func (n *Node) Done() <-chan struct{} { return n.engine.Done() }

// Err says why the Node has stopped, or is nil while it runs.
func (n *Node) Err() error { return n.engine.Err() }
