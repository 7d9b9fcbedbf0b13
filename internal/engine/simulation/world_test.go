package simulation

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/simtest"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

const (
	maxLag = 2 * time.Second
	lease  = 3 * time.Second
	// recovery is how long after a fault the bucket counts as keeping up again.
	recovery    = 15 * time.Second
	steps       = 70
	crampedDisk = 20 << 10
)

func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is small, and collecting it took a third of the time
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	simtest.Run(t, simtest.Seeds{Usual: 200, Short: 10}, simulate)
}

func simulate(t *testing.T, seed uint64) {
	cryptotest.SetGlobalRandom(t, seed)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, seed)
		defer w.tearDown()
		w.start(w.disks[0])
		for i := range uint64(steps) {
			// Each step has its own dice, so that how one went does not change what the next are.
			w.random = rand.New(rand.NewPCG(seed, i+1))
			synctest.Wait()
			w.step()
		}
		w.finish()
	})
}

// world is one run: a bucket, two disks, the process in charge, and the model.
type world struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	logger *slog.Logger
	story  bytes.Buffer
	// cramped is set if the disk limit is low enough to be reached.
	cramped bool
	options engine.Options

	bucket *membucket.Store
	// observer sees the bucket without faults.
	observer *remote.Client
	weather  atomic.Int32
	// fairSince is when the last fault that could delay shipping ended.
	fairSince time.Time

	disks     [2]*disk
	current   *process
	processes int
	others    sync.WaitGroup

	topics  []*topic
	scratch *topic
	records int
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func newWorld(t *testing.T, seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := &world{t: t, seed: seed, random: r, bucket: membucket.New(), logger: slog.New(slog.DiscardHandler)}
	if simtest.Replaying() {
		w.logger = slog.New(slog.NewTextHandler(&w.story, nil))
	}
	w.observer = remote.NewClient(w.bucket.Connect(nil), remote.ClientOptions{Logger: w.logger})
	w.disks = [2]*disk{{"a", memfs.New(0)}, {"b", memfs.New(0)}}
	w.topics = []*topic{
		{name: "plain", durability: oneOf(r, "disk", "disk", "page-cache")},
		{name: "safe", durability: "bucket"},
		{name: "table", durability: oneOf(r, "disk", "bucket"), compacted: true},
		{name: "recent", durability: oneOf(r, "disk", "bucket"), limit: oneOf(r, "retention.records", "retention.bytes", "retention.ms")},
	}
	w.scratch = &topic{name: "scratch", durability: "disk"}
	w.options = engine.Options{
		DataDirs: oneOf(r, []string{dataDir}, []string{dataDir, dataDir + "2"}),
		MaxLag:   maxLag, Lease: lease, Linger: 20 * time.Millisecond, DeleteAfter: 10 * time.Second, CheckInterval: 2 * time.Second,
		MemoryBytes: 16 << 20, DiskBytes: 64 << 20,
		TopicDefaults: settings.Overrides{
			"segment.bytes": oneOf(r, "1KiB", "2KiB", "1MiB"), "segment.ms": oneOf(r, "3s", "10s", "1h"),
			"local.retention.bytes": oneOf(r, "0", "0", "4KiB"), "index.interval.bytes": "256",
		},
		Topics: map[string]settings.Overrides{},
	}
	if w.cramped = r.IntN(5) == 0; w.cramped {
		w.options.DiskBytes, w.options.TopicDefaults["local.retention.bytes"] = crampedDisk, "1GiB"
	}
	for _, topic := range w.topics {
		topic.reset(oneOf[int32](r, 1, 1, 2))
		o := settings.Overrides{"durability": topic.durability, "partitions": strconv.Itoa(len(topic.partitions))}
		if topic.compacted {
			o["cleanup.policy"], o["delete.retention.ms"], o["min.cleanable.dirty.ratio"] = "compact", "4s", "0.01"
		}
		if topic.limit != "" {
			o[topic.limit] = strconv.Itoa(limits[topic.limit])
		}
		w.options.Topics[topic.name] = o
	}
	return w
}

func (w *world) tearDown() {
	if w.current != nil {
		w.current.end(false)
	}
	w.others.Wait()
	time.Sleep(4 * lease) // for the requests that are applied late
	if w.t.Failed() && w.story.Len() > 0 {
		w.t.Log("\n", &w.story)
	}
}

func (w *world) say(format string, args ...any) { w.logger.Info("* " + fmt.Sprintf(format, args...)) }

func (w *world) must(err error) {
	if err != nil {
		w.t.Helper()
		w.t.Fatal(err)
	}
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	w.t.Cleanup(cancel)
	return ctx
}

func (w *world) eachPartition(visit func(*partition)) {
	for _, topic := range append(w.topics[:len(w.topics):len(w.topics)], w.scratch) {
		for _, p := range topic.partitions {
			visit(p)
		}
	}
}

func (w *world) setWeather(next weather) {
	if weather(w.weather.Swap(int32(next))) != fair {
		w.fairSince = time.Now()
	}
}

// calm reports whether nothing excuses an error or a delay.
func (w *world) calm() bool {
	return weather(w.weather.Load()) == fair && time.Since(w.fairSince) >= recovery &&
		w.current.running() && w.current.fuse.Load() <= 0 && w.inCharge(w.current) && !w.clogged()
}

// clogged reports whether bytes that were set aside may be filling a small disk.
func (w *world) clogged() bool {
	return w.cramped && slices.ContainsFunc(w.options.DataDirs, func(dir string) bool {
		entries, _ := w.current.disk.fs.List(dir + "/set-aside") // a missing directory has none
		return len(entries) > 0
	})
}

// unclog is an operator who removes them.
func (w *world) unclog() {
	if !w.clogged() {
		return
	}
	w.say("what was set aside is removed")
	for _, dir := range w.options.DataDirs {
		_ = w.current.disk.fs.RemoveAll(dir + "/set-aside") // fails only if the process has crashed
	}
	w.fairSince = time.Now()
}

// inCharge reports whether no other disk has taken over from a process's. A
// process that started without the bucket may not know yet.
func (w *world) inCharge(p *process) bool {
	node, err := manifest.ReadNode(context.Background(), w.observer, 0)
	w.must(err)
	return node.Tenure == p.tenure
}

// creditLag applies the first promise: what was acknowledged max_lag ago is in the bucket.
func (w *world) creditLag() {
	if !w.calm() {
		return
	}
	w.eachPartition(func(p *partition) {
		for _, e := range p.promised {
			if e.by == w.current && time.Since(e.ackedAt) >= maxLag && time.Since(w.fairSince) >= recovery+maxLag {
				e.survives = diskLoss
			}
		}
	})
}

// creditFlush applies a flush or a clean stop.
func (w *world) creditFlush(by *process) {
	w.eachPartition(func(p *partition) {
		if p.commit != nil && p.commit.by == by {
			p.flushedCommit = p.commit
		}
		for _, e := range p.promised {
			if e.by.tenure == by.tenure && e.by.disk == by.disk {
				e.survives = diskLoss
			}
		}
	})
}

// forgiveOthers withdraws what only the disk of an earlier tenure was promised to hold.
func (w *world) forgiveOthers() {
	w.eachPartition(func(p *partition) {
		p.forgive(func(e *entry) bool { return e.survives < diskLoss && e.by.tenure != w.current.tenure })
	})
}

// crash ends a process.
func (w *world) crash(p *process, losePower bool) {
	w.say("%s ends, power lost: %t", p.name, losePower)
	p.end(losePower)
	if losePower {
		w.eachPartition(func(part *partition) {
			part.forgive(func(e *entry) bool { return e.survives < powerLoss && e.by.disk == p.disk })
		})
	}
}

// start runs processes on a disk until one is serving. Some crash on the way.
func (w *world) start(d *disk) {
	for attempt := 0; ; attempt++ {
		p := w.newProcess(d)
		if attempt == 0 && w.random.IntN(4) == 0 {
			p.fuse.Store(1 + w.random.Int64N(80))
		}
		w.say("%s starts", p.name)
		w.current = p
		err := p.open(w.within(3*lease+recovery), false)
		if err == nil {
			w.say("%s serves in tenure %d at leader epoch %d", p.name, p.tenure, p.engine.Topics()[0].Assignment(0).Epoch)
			w.scratch.partitions = nil // whether its last change survived is not modelled
			return
		}
		w.say("%s did not start: %v", p.name, err)
		if attempt > 3 {
			w.t.Fatalf("%s does not start although the bucket answers: %v", p.name, err)
		}
		w.crash(p, w.random.IntN(2) == 0)
		w.setWeather(fair)
	}
}
