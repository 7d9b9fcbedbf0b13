// Package clustertest runs real nodes in one process, for tests. Their disks,
// their bucket, their etcd and the network between them are in memory, so it
// works inside a testing/synctest bubble as well as outside.
package clustertest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/memstore"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

// patience bounds every wait. It is reached only by a test that fails.
const patience = time.Minute

var errKilled = errors.New("the node was killed")

// Cluster is a set of nodes, with ids from 0. Only Node is safe for concurrent use.
type Cluster struct {
	Bucket  *membucket.Store
	Etcd    *memstore.Server
	Network *Network

	t         testing.TB
	configure func(*cluster.Options)
	disks     map[int32]*memfs.FS

	mu      sync.Mutex
	running map[int32]*process
}

type process struct {
	node   *cluster.Node
	killed atomic.Bool
}

// Start runs so many nodes until the test ends. configure, unless nil, sees the options of each start.
func Start(t testing.TB, nodes int, configure func(*cluster.Options)) *Cluster {
	c := &Cluster{
		Bucket: membucket.New(), Etcd: memstore.New(), Network: NewNetwork(),
		t: t, configure: configure, disks: map[int32]*memfs.FS{}, running: map[int32]*process{},
	}
	t.Cleanup(func() {
		for id := range c.disks {
			c.Kill(id)
		}
		c.Etcd.Close()
	})
	for id := range int32(nodes) {
		c.Start(id)
	}
	c.AwaitInSync()
	return c
}

// Node returns a node, or nil if it is not running.
func (c *Cluster) Node(id int32) *cluster.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.running[id]; p != nil {
		return p.node
	}
	return nil
}

// Disk returns a node's disk, on which its data directory is /data.
func (c *Cluster) Disk(id int32) *memfs.FS {
	if c.disks[id] == nil {
		c.disks[id] = memfs.New(0)
	}
	return c.disks[id]
}

// Start runs a node on its disk.
func (c *Cluster) Start(id int32) {
	c.t.Helper()
	if err := c.Join(id); err != nil {
		c.t.Fatalf("node %d: %v", id, err)
	}
}

// Join is Start for a node that may be refused.
func (c *Cluster) Join(id int32) error {
	p := &process{}
	dead := func() error {
		if p.killed.Load() {
			return errKilled
		}
		return nil
	}
	address := fmt.Sprintf("node%d:9093", id)
	o := cluster.Options{
		NodeID: id, Kafka: fmt.Sprintf("node%d:9092", id), Peer: address, Session: time.Second,
		Store:    c.Etcd.Connect(func(string) memstore.Fault { return memstore.Fault{Err: dead()} }),
		Listener: c.Network.Listen(address),
		Dial:     c.Network.Dial,
		Engine: engine.Options{
			DataDirs: []string{"/data"}, FS: c.Disk(id), DiskBytes: 1 << 30,
			Bucket: c.Bucket.Connect(func(membucket.Request) membucket.Fault { return membucket.Fault{Err: dead()} }),
		},
	}
	if c.configure != nil {
		c.configure(&o)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var err error
	if p.node, err = cluster.Join(ctx, o); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running[id] = p
	return nil
}

func (c *Cluster) remove(id int32) *process {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.running[id]
	delete(c.running, id)
	return p
}

// Kill ends a node at once, if it is running. The others find out when its lease expires.
func (c *Cluster) Kill(id int32) {
	p := c.remove(id)
	if p == nil {
		return
	}
	p.killed.Store(true)
	c.disks[id] = c.disks[id].Kill()
	gone, cancel := context.WithCancel(context.Background())
	cancel()
	_ = p.node.Close(gone) // only to end its goroutines: it can reach nothing
}

// Stop ends a node as a signal does, and fails the test unless that is clean.
func (c *Cluster) Stop(id int32) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	c.Node(id).Leave(ctx)
	if err := c.remove(id).node.Close(ctx); err != nil {
		c.t.Fatalf("stopping node %d: %v", id, err)
	}
}

// Wipe kills a node and empties its disk.
func (c *Cluster) Wipe(id int32) {
	c.Kill(id)
	c.disks[id] = memfs.New(0)
}

// AwaitInSync returns once the running nodes agree on the members and the
// topics, and every running replica of every partition is in sync with a running leader.
func (c *Cluster) AwaitInSync() {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		err := c.inSync()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatal(err)
		}
	}
}

func (c *Cluster) inSync() error {
	var first *engine.Engine
	for id, p := range c.running {
		e := p.node.Engine()
		if first == nil {
			first = e
		}
		if err := errors.Join(e.Err(), p.node.Health()); err != nil {
			return fmt.Errorf("node %d: %w", id, err)
		}
		if len(e.Members()) != len(c.running) || e.CatalogRevision() != first.CatalogRevision() || e.CatalogRevision() < 2 {
			return fmt.Errorf("node %d has %d members and revision %d of the catalog", id, len(e.Members()), e.CatalogRevision())
		}
		for _, t := range e.Topics() {
			other, err := first.TopicByID(t.ID)
			if err != nil || len(other.Partitions) != len(t.Partitions) {
				return fmt.Errorf("node %d differs on topic %s", id, t.Name)
			}
			for n := range int32(len(t.Partitions)) {
				a := t.Assignment(n)
				if a.Version != other.Assignment(n).Version || !settled(a, e.Members(), int(t.Settings.ReplicationFactor)) {
					return fmt.Errorf("node %d has %s-%d as %+v", id, t.Name, n, a)
				}
			}
		}
	}
	return nil
}

func settled(a replication.Assignment, members replication.Members, factor int) bool {
	running := 0
	for _, node := range a.Replicas {
		if _, ok := members.Find(node); ok {
			running++
		}
	}
	for _, r := range a.InSync {
		if m, _ := members.Find(r.Node); m.Replica != r {
			return false
		}
	}
	placed := a.Manual || len(a.Replicas) <= factor && (len(a.Replicas) == factor || running == len(members))
	return placed && a.Leader != replication.NoNode && len(a.InSync) == running && !a.Recover && a.Target == nil && a.Successor == replication.NoNode
}
