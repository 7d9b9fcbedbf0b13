package simulation

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/memstore"
	"github.com/tierlog/tierlog/internal/connqueue"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

// lateness is the longest that a request is applied after it has failed.
const lateness = 8 * time.Second

var (
	errInjected = errors.New("injected failure")
	errCrashed  = errors.New("the process has crashed")
)

// weather is how a machine finds etcd or the bucket.
type weather = int32

const (
	fair weather = iota
	flaky
	// refusing fails writes at once, and silent leaves every request to time out.
	refusing
	silent
)

// machine outlives the processes that run on it.
type machine struct {
	id      int32
	fs      *memfs.FS
	process atomic.Pointer[process]

	etcd, bucket atomic.Int32
	// deafTo has a bit for each machine whose packets do not arrive.
	deafTo atomic.Uint32
}

// process is one run of a node.
type process struct {
	w    *world
	m    *machine
	name string
	// ctx ends with the process.
	ctx      context.Context
	cancel   context.CancelFunc
	listener *connqueue.Listener
	node     atomic.Pointer[cluster.Node]
	engine   atomic.Pointer[engine.Engine]

	// fuse, if positive, counts the operations that are left before a crash.
	fuse atomic.Int64
	// crashed is set once nothing that it does has any effect, and stopping once it is told to stop.
	crashed, stopping atomic.Bool
	// An orphaned process is cut off from etcd. A failing one cannot sync its segments.
	orphaned, failing atomic.Bool

	mu sync.Mutex
	// requests counts those of each kind, so that a fault depends on the seed
	// and the request, not on how goroutines were scheduled.
	requests map[string]uint64
}

func (w *world) newProcess(m *machine) *process {
	w.processes++
	p := &process{w: w, m: m, name: fmt.Sprintf("%d.%d", m.id, w.processes), listener: connqueue.New(&net.UnixAddr{Net: "pipe"}), requests: map[string]uint64{}}
	p.ctx, p.cancel = context.WithCancel(w.ctx)
	m.fs.FailWith(func(op memfs.Op, name string) error {
		if op == memfs.OpSync && p.failing.Load() && strings.HasSuffix(name, ".log") {
			return errInjected
		}
		if op == memfs.OpRead || op == memfs.OpSize || op == memfs.OpOpen {
			return p.burn(0)
		}
		return p.burn(1)
	})
	m.process.Store(p)
	return p
}

func (p *process) options() engine.Options {
	o := p.w.options
	o.FS, o.Bucket, o.Logger = p.m.fs, p.w.bucket.Connect(p.bucketFault), p.w.logger.With("process", p.name)
	return o
}

// start begins a process, which joins the cluster in the background.
func (w *world) start(m *machine) *process {
	p := w.newProcess(m)
	w.say("%s starts", p.name)
	o := cluster.Options{
		Store: w.etcd.Connect(p.etcdFault), Engine: p.options(), NodeID: m.id, Kafka: "kafka", Peer: fmt.Sprint(m.id),
		Listener: p.listener, Dial: p.dial, Session: session, Rebalance: w.rebalance,
	}
	w.background.Go(func() {
		node, err := cluster.Join(p.ctx, o)
		w.say("%s has joined: %v", p.name, err)
		if err != nil {
			p.crashed.Store(true)
			return
		}
		p.node.Store(node)
		p.engine.Store(node.Engine())
		if <-p.ctx.Done(); !p.stopping.Load() {
			_ = node.Close(p.ctx) // only to end its goroutines: it can reach nothing
		}
	})
	return p
}

// end stops a process at once, and leaves its disk as a kill or a power loss would.
func (w *world) end(p *process, powerLoss bool) {
	w.say("%s ends, power lost: %t", p.name, powerLoss)
	p.crashed.Store(true)
	p.m.process.Store(nil)
	if powerLoss {
		p.m.fs = p.m.fs.PowerLoss(w.random)
		w.befall(func(m *mishaps) { m.powerLost = true })
	} else {
		p.m.fs = p.m.fs.Kill()
	}
	p.cancel()
	if e := p.engine.Load(); e != nil && !e.Clustered() {
		_ = e.Close(p.ctx) // as in start
	}
}

func (w *world) endOrphan() {
	if p := w.orphan.Swap(nil); p != nil {
		w.say("%s ends", p.name)
		p.crashed.Store(true)
		p.cancel()
	}
}

func (p *process) running() bool {
	e := p.engine.Load()
	return e != nil && !p.crashed.Load() && e.Err() == nil
}

func (w *world) running() (all []*process) {
	for _, m := range w.machines {
		if p := m.process.Load(); p != nil && p.running() {
			all = append(all, p)
		}
	}
	return all
}

func (p *process) burn(n int64) error {
	if p.fuse.Load() > 0 && p.fuse.Add(-n) <= 0 && !p.crashed.Swap(true) {
		p.w.say("%s crashes", p.name)
	}
	if p.crashed.Load() {
		return errCrashed
	}
	return nil
}

// dice returns the source of chance for one request.
func (p *process) dice(kind string) *rand.Rand {
	p.mu.Lock()
	p.requests[kind]++
	n := p.requests[kind]
	p.mu.Unlock()
	h := fnv.New64a()
	h.Write([]byte(p.name + kind))
	return rand.New(rand.NewPCG(p.w.seed, h.Sum64()+n))
}

func (p *process) fault(kind string, writes bool, now weather, latency time.Duration) membucket.Fault {
	if p.burn(1) != nil {
		return membucket.Fault{Err: errCrashed, Delay: time.Millisecond}
	}
	dice := p.dice(kind)
	f := membucket.Fault{Delay: between(dice, time.Millisecond, latency)}
	switch roll := dice.IntN(100); {
	case now == silent:
		f.Err, f.Delay = errInjected, 2*time.Second
	case now == refusing && writes:
		f.Err = errInjected
	case now != flaky:
	case roll < 8:
		f.Err = errInjected
	case roll < 16:
		f.Err, f.Applied = errInjected, true
	case roll < 24 && writes:
		f.Err, f.ApplyAfter = errInjected, between(dice, time.Millisecond, lateness)
	case roll < 32:
		f.Delay += between(dice, 0, 3*time.Second)
	}
	return f
}

func (p *process) bucketFault(r membucket.Request) membucket.Fault {
	// Segment objects and pages have random names.
	key := r.Key
	if !strings.HasPrefix(key, "tail/") && !strings.HasSuffix(key, ".json") {
		key = key[:max(0, strings.LastIndexAny(key, "-/"))]
	}
	writes := r.Op != membucket.Get && r.Op != membucket.List && r.Op != membucket.ListUploads
	return p.fault(string(r.Op)+key, writes, p.m.bucket.Load(), 30*time.Millisecond)
}

func (p *process) etcdFault(op string) memstore.Fault {
	now := p.m.etcd.Load()
	if p.orphaned.Load() {
		now = silent
	}
	return memstore.Fault(p.fault(op, op == memstore.Swap || op == memstore.Revoke, now, 10*time.Millisecond))
}

// reaches waits until a packet from p has arrived at a machine, as TCP would resend it.
func (p *process) reaches(ctx context.Context, to *machine) bool {
	for delay := between(p.dice("packet"), 200*time.Microsecond, 3*time.Millisecond); ; delay = 200 * time.Millisecond {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(delay):
		}
		if to.deafTo.Load()&(1<<p.m.id) == 0 {
			return true
		}
	}
}

func (p *process) dial(ctx context.Context, address string) (net.Conn, error) {
	id, err := strconv.Atoi(address)
	if err != nil {
		return nil, err
	}
	if !p.reaches(ctx, p.w.machines[id]) {
		return nil, ctx.Err()
	}
	peer := p.w.machines[id].process.Load()
	if peer == nil || p.crashed.Load() {
		return nil, errInjected
	}
	near, nearWire := net.Pipe()
	far, farWire := net.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(peer.ctx, cancel)()
	if peer.listener.Offer(ctx, far) != nil {
		return nil, errInjected
	}
	go p.relay(nearWire, farWire, peer)
	go peer.relay(farWire, nearWire, p)
	return near, nil
}

// relay carries what p sends, and last of all the end of the connection. What
// has left a process arrives even if that has died since.
func (p *process) relay(from, to net.Conn, peer *process) {
	const window = 256
	packets := make(chan []byte, window)
	defer context.AfterFunc(p.ctx, func() { from.Close() })()
	go func() {
		defer close(packets)
		for buffer := make([]byte, 4<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if !p.crashed.Load() {
				packets <- append([]byte(nil), buffer[:n]...)
			}
		}
	}()
	for data := range packets {
		if p.reaches(peer.ctx, peer.m) {
			for len(packets) > 0 {
				data = append(data, <-packets...)
			}
			_, _ = to.Write(data) // the peer has hung up, which its own relay passes on
		}
	}
	p.reaches(peer.ctx, peer.m)
	to.Close()
}
