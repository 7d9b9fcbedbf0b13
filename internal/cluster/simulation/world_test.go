package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/memstore"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/simtest"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/remote"
)

const (
	maxLag     = 2 * time.Second
	session    = 2 * time.Second
	replicaLag = 3 * time.Second
	// recovery is how long after the last fault a cluster has to be whole, and to keep up again.
	recovery = 25 * time.Second
	// tombstoneLife is the compacted topic's delete.retention.ms.
	tombstoneLife = 4 * time.Second
	steps         = 50
	crampedDisk   = 48 << 10
)

func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	simtest.Run(t, simtest.Seeds{Usual: 20, Short: 2}, simulate)
}

func simulate(t *testing.T, seed uint64) {
	cryptotest.SetGlobalRandom(t, seed)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, seed)
		defer w.tearDown()
		deck := w.deal()
		w.begin()
		for i := range uint64(steps) {
			// Each step has its own dice, so that how one went does not change what the next are.
			w.random = rand.New(rand.NewPCG(seed, i+1))
			w.step(deck)
		}
		w.finish()
	})
}

// world is one run: a bucket, etcd, the machines, the clients and the model.
type world struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	logger *slog.Logger
	story  bytes.Buffer
	// ctx ends with the run, and background is all that must end with it.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	options   engine.Options
	rebalance time.Duration
	// pace is the longest pause between steps.
	pace time.Duration
	// cramped is set if the disk limit is low enough to be reached.
	cramped bool
	bucket  *membucket.Store
	// observer sees the bucket without faults.
	observer *remote.Client
	etcd     *memstore.Server
	etcdDown bool
	// unfollow ends the model's watch on etcd.
	unfollow context.CancelFunc
	machines []*machine
	// orphan is a process that runs on although its node has been started on another disk.
	orphan atomic.Pointer[process]
	// contested is set once an orphan has reached etcd again, where it may take its place back.
	contested bool
	// processes counts those that were started.
	processes int
	// calmSince is when the cluster had recovered from the last disturbance, or zero if it has not.
	calmSince time.Time
	// quiet holds the producers back.
	quiet atomic.Bool

	topics     []*topic
	partitions []*partition
	group      group
	trims      int

	// mu guards the model. Nothing waits while holding it.
	mu      sync.Mutex
	records int
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

func newWorld(t *testing.T, seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := &world{t: t, seed: seed, random: r, bucket: membucket.New(), etcd: memstore.New(), logger: slog.New(slog.DiscardHandler)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	if simtest.Replaying() {
		w.logger = slog.New(slog.NewTextHandler(&w.story, nil))
	}
	w.observer = remote.NewClient(w.bucket.Connect(nil), remote.ClientOptions{Logger: w.logger})
	for id := range oneOf[int32](r, 3, 3, 4) {
		w.machines = append(w.machines, &machine{id: id, fs: memfs.New(0)})
	}
	w.rebalance, w.pace = oneOf(r, 0, 5*time.Second), oneOf(r, time.Second, 4*time.Second, 10*time.Second)
	w.options = engine.Options{
		DataDirs: oneOf(r, []string{"/data"}, []string{"/data", "/data2"}),
		MaxLag:   maxLag, Lease: 6 * time.Second, Linger: 20 * time.Millisecond, DeleteAfter: 10 * time.Second, CheckInterval: 2 * time.Second,
		MemoryBytes: 16 << 20, DiskBytes: 64 << 20,
		TopicDefaults: settings.Overrides{
			"segment.bytes": oneOf(r, "2KiB", "4KiB", "1MiB"), "segment.ms": oneOf(r, "5s", "20s"),
			"local.retention.bytes": oneOf(r, "0", "0", "8KiB", "1GiB"), "index.interval.bytes": "256",
			"replica.lag.time.max.ms": replicaLag.String(),
		},
	}
	if w.cramped = r.IntN(6) == 0; w.cramped {
		w.options.DiskBytes = crampedDisk
	}
	w.topics = []*topic{
		{name: "plain", durability: oneOf(r, "disk", "disk", "page-cache"), factor: 3, minInSync: 2, unclean: r.IntN(5) == 0, size: 2},
		{name: "safe", durability: "bucket", factor: oneOf(r, 1, 3, 3), minInSync: oneOf(r, 1, 2), unclean: r.IntN(2) == 0, busy: !w.cramped && r.IntN(10) == 0, size: 1},
		{name: "table", durability: oneOf(r, "disk", "disk", "bucket"), factor: 3, minInSync: 2, compacted: true, size: 1},
		{name: "thin", durability: "disk", factor: oneOf(r, 1, 1, 2, 3), minInSync: 1, keep: oneOf[int64](r, 0, 15), size: 1},
	}
	for _, t := range w.topics {
		t.copies = min(t.factor, t.minInSync)
		for n := range t.size {
			w.partitions = append(w.partitions, newPartition(t, n))
		}
	}
	return w
}

// begin creates the topics and starts the clients: on a cluster, or on a single node that then grows into one.
func (w *world) begin() {
	grows := w.random.IntN(4) == 0
	if grows {
		single := w.newProcess(w.machines[0])
		e, err := engine.Open(w.ctx, single.options())
		w.must(err)
		single.engine.Store(e)
		w.createTopics(e)
		w.startClients()
		time.Sleep(between(w.random, 0, 8*time.Second))
		w.must(e.Close(w.within(recovery)))
		w.credit(inBucket, time.Time{}, time.Now(), nil)
		w.end(single, false)
	}
	w.followEtcd()
	for _, m := range w.machines {
		w.start(m)
		time.Sleep(oneOf(w.random, 0, 0, time.Second))
	}
	w.await("the nodes to start", func() bool { return len(w.running()) == len(w.machines) })
	e := w.machines[0].process.Load().engine.Load()
	if !grows {
		w.createTopics(e)
		w.startClients()
		return
	}
	for _, t := range w.topics {
		_, err := e.AlterTopic(t.name, func(o settings.Overrides) error { return t.replicate(o) }, false)
		w.must(err)
	}
}

func (w *world) createTopics(e *engine.Engine) {
	for _, t := range w.topics {
		o := settings.Overrides{"durability": t.durability, "partitions": fmt.Sprint(t.size)}
		if t.compacted {
			o["cleanup.policy"], o["delete.retention.ms"], o["min.cleanable.dirty.ratio"] = "compact", tombstoneLife.String(), "0.01"
		}
		if t.busy {
			o["segment.bytes"], o["segment.ms"] = "4MiB", "1h"
		}
		if t.keep > 0 {
			o["retention.records"] = fmt.Sprint(t.keep)
		}
		if e.Clustered() {
			w.must(t.replicate(o))
		} else if t.factor == 1 {
			o["replication.factor"] = "1"
		}
		created, err := e.CreateTopic(t.name, o, false)
		w.must(err)
		w.say("topic %s is %s: %+v", t.name, created.ID, *t)
		w.locked(func() { t.id = created.ID })
	}
}

// followEtcd shows the model each assignment as it is stored.
func (w *world) followEtcd() {
	ctx, cancel := context.WithCancel(w.ctx)
	w.unfollow = cancel
	stored := map[string]replication.Assignment{}
	w.locked(func() {
		for _, p := range w.partitions {
			p.stored = func() replication.Assignment { return stored[p.key()] }
		}
	})
	apply := func(e cluster.Entry) {
		if !strings.HasPrefix(e.Key, "partitions/") {
			w.say("etcd: %s exists: %t", e.Key, e.Value != nil)
			return
		}
		a := replication.Assignment{Version: e.Version}
		if e.Value != nil {
			w.report(json.Unmarshal(e.Value, &a))
		}
		for _, p := range w.partitions {
			if p.key() == e.Key {
				w.say("etcd: %v is %s", p, describe(a))
				p.elected(stored[e.Key], a)
			}
		}
		stored[e.Key] = a
	}
	w.background.Go(func() {
		for after := int64(1); ctx.Err() == nil; {
			_ = w.etcd.Connect(nil).Watch(ctx, after, func(changes []cluster.Entry) { // an outage ends it, and the loop resumes it
				w.locked(func() {
					for _, e := range changes {
						apply(e)
						after = e.Version
					}
				})
			})
		}
	})
}

func describe(a replication.Assignment) string {
	eligible := replication.Assignment{InSync: a.Eligible}.InSyncNodes()
	return fmt.Sprintf("led by %d in epoch %d, recover %t, successor %d, replicas %v, target %v, in sync %v, eligible %v, minimum %d",
		a.Leader, a.Epoch, a.Recover, a.Successor, a.Replicas, a.Target, a.InSyncNodes(), eligible, a.MinInSync)
}

func (w *world) tearDown() {
	w.cancel()
	w.endOrphan()
	for _, m := range w.machines {
		if p := m.process.Load(); p != nil {
			w.end(p, false)
		}
	}
	w.background.Wait()
	time.Sleep(4 * lateness) // for the requests that are applied late
	w.etcd.Close()
	if w.t.Failed() && w.story.Len() > 0 {
		w.t.Log("\n", &w.story)
	}
}

func (w *world) say(format string, args ...any) {
	if simtest.Replaying() {
		w.logger.Info("* " + fmt.Sprintf(format, args...))
	}
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// report fails the run from any goroutine. Only the first failure is told.
func (w *world) report(err error) {
	if err != nil && !w.t.Failed() {
		w.t.Helper()
		w.say("FAILED: %v", err)
		w.t.Error(err)
	}
}

// must is report for the goroutine that takes the steps, which it ends after any failure.
func (w *world) must(err error) {
	w.t.Helper()
	if w.report(err); w.t.Failed() {
		w.t.FailNow()
	}
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.ctx, d)
	time.AfterFunc(d, cancel)
	return ctx
}

// sleep reports whether the run goes on.
func (w *world) sleep(d time.Duration) bool {
	select {
	case <-w.ctx.Done():
	case <-time.After(d):
	}
	return w.ctx.Err() == nil
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(recovery); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.must(fmt.Errorf("waited in vain for %s", what))
		}
	}
}
