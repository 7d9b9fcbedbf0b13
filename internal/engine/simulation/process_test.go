package simulation

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
)

const dataDir = "/data"

var (
	errInjected = errors.New("injected failure")
	errCrashed  = errors.New("the process has crashed")
)

// weather is how the bucket behaves.
type weather int32

const (
	fair weather = iota
	flaky
	refusingWrites
	down
)

// disk outlives the processes that use it.
type disk struct {
	name string
	fs   *memfs.FS
}

// process is one run of the engine.
type process struct {
	w      *world
	name   string
	disk   *disk
	engine *engine.Engine
	tenure int32

	// fuse, if positive, counts the operations that are left before a crash.
	fuse    atomic.Int64
	crashed atomic.Bool
	// pausedUntil is a Unix time in nanoseconds before which no request leaves the process.
	pausedUntil atomic.Int64

	mu sync.Mutex
	// requests counts those of each kind, so that a fault depends on the seed
	// and the request, not on how goroutines were scheduled.
	requests map[string]uint64
}

func (w *world) newProcess(d *disk) *process {
	w.processes++
	p := &process{w: w, name: fmt.Sprintf("%s%d", d.name, w.processes), disk: d, requests: map[string]uint64{}}
	d.fs.FailWith(func(op memfs.Op, _ string) error {
		if op == memfs.OpRead || op == memfs.OpSize || op == memfs.OpOpen {
			return p.burn(0)
		}
		return p.burn(1)
	})
	return p
}

func (p *process) burn(n int64) error {
	if p.fuse.Load() > 0 && p.fuse.Add(-n) <= 0 {
		p.crashed.Store(true)
	}
	if p.crashed.Load() {
		return errCrashed
	}
	return nil
}

func (p *process) open(ctx context.Context, readOnly bool) error {
	o := p.w.options
	o.FS, o.Bucket, o.ReadOnly = p.disk.fs, p.w.bucket.Connect(p.fault), readOnly
	o.Logger = p.w.logger.With("process", p.name)
	fs := p.disk.fs
	var err error
	if p.engine, err = engine.Open(ctx, o); err != nil || readOnly {
		return err
	}
	journal, err := manifest.ReadJournal(fs, o.DataDirs)
	p.tenure = journal.Tenure
	return err
}

// end stops the process at once, and leaves its disk as a kill or a power loss would.
func (p *process) end(powerLoss bool) {
	p.crashed.Store(true)
	if powerLoss {
		p.disk.fs = p.disk.fs.PowerLoss(p.w.random)
	} else {
		p.disk.fs = p.disk.fs.Kill()
	}
	if p.engine != nil {
		gone, cancel := context.WithCancel(context.Background())
		cancel()
		_ = p.engine.Close(gone) // only to end its goroutines: it can reach neither disk nor bucket
	}
}

func (p *process) running() bool {
	return p.engine != nil && !p.crashed.Load() && p.engine.Err() == nil
}

// dice returns the source of chance for one request.
func (p *process) dice(r membucket.Request) *rand.Rand {
	kind := string(r.Op) + " " + keyShape(r.Key)
	p.mu.Lock()
	p.requests[kind]++
	n := p.requests[kind]
	p.mu.Unlock()
	h := fnv.New64a()
	fmt.Fprint(h, p.name, kind, n)
	return rand.New(rand.NewPCG(p.w.seed, h.Sum64()))
}

// keyShape leaves out the random end of a key.
func keyShape(key string) string {
	if strings.HasPrefix(key, "tail/") || strings.HasSuffix(key, ".json") {
		return key
	}
	if i := strings.LastIndexAny(key, "-/"); i >= 0 {
		return key[:i]
	}
	return ""
}

func (p *process) fault(r membucket.Request) membucket.Fault {
	if p.burn(1) != nil {
		return membucket.Fault{Err: errCrashed}
	}
	dice := p.dice(r)
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(dice.Int64N(int64(most-least)))
	}
	f := membucket.Fault{Delay: between(time.Millisecond, 30*time.Millisecond) + max(0, time.Until(time.Unix(0, p.pausedUntil.Load())))}
	writes := r.Op != membucket.Get && r.Op != membucket.List && r.Op != membucket.ListUploads
	switch now := weather(p.w.weather.Load()); {
	case now == down, now == refusingWrites && writes:
		f.Err = errInjected
	case now == flaky:
		switch roll := dice.IntN(100); {
		case roll < 8:
			f.Err = errInjected
		case roll < 16:
			f.Err, f.Applied = errInjected, true
		case roll < 24 && writes:
			f.Err, f.ApplyAfter = errInjected, between(time.Millisecond, 3*lease)
		case roll < 30:
			f.Delay += between(0, maxLag)
		}
	}
	return f
}
