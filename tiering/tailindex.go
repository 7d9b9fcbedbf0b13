package tiering

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/manifest"
)

const (
	// maxLiveTailObjects is the number above which small objects are carried into the next.
	maxLiveTailObjects = 256
	// maxCarriedEntries bounds the entries of the objects that are carried at once.
	maxCarriedEntries = 1 << 17
	// runMemory is about what the index spends on a run.
	runMemory = 80
)

// run locates consecutive batches of one partition in a tail object.
type run struct {
	object    *tailObject
	base, end int64
	position  int64
	began     int64
	epoch     int32
	size, crc uint32
}

// tailObject is a tail object that is not yet retired.
type tailObject struct {
	id tailID
	// damage is why its table cannot be read. Such an object is never retired.
	damage error
	// The entries that are still needed, and their size, as of the last count.
	entries int
	bytes   int64
}

// holding is what the tail holds of one partition.
type holding struct {
	runs     []run
	logStart int64
	// startIn is the object that holds logStart, or nil once the manifest does.
	startIn *tailObject
}

// tailIndex knows where each partition's batches lie in the live tail objects,
// its predecessors' included. It does no I/O.
type tailIndex struct {
	node int32

	mu       sync.Mutex
	objects  map[tailID]*tailObject
	holdings map[Partition]*holding
	// runs is at least the number of runs in holdings.
	runs int
	// tails has the first unused sequence number of each tail as its Floor.
	tails []manifest.Tail
}

func newTailIndex(node int32) *tailIndex {
	return &tailIndex{node: node, objects: map[tailID]*tailObject{}, holdings: map[Partition]*holding{}}
}

func (x *tailIndex) has(id tailID) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.objects[id] != nil
}

// add indexes an object that is in the bucket. It holds everything of the
// carried objects that is still needed.
func (x *tailIndex) add(object *tailObject, entries []tailEntry, carried map[*tailObject]bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.objects[object.id] = object
	x.runs += len(entries)
	position := int64(tailTableSize(len(entries)))
	for _, e := range entries {
		h := x.holdings[e.Partition]
		if h == nil {
			h = &holding{}
			x.holdings[e.Partition] = h
		}
		if e.LogStart > 0 && e.LogStart >= h.logStart {
			h.logStart, h.startIn = e.LogStart, object
		}
		if e.End > e.Base {
			h.runs = append(h.runs, run{object, e.Base, e.End, position, e.Began, e.Epoch, e.Size, e.CRC})
		}
		position += int64(e.Size)
	}
	if len(carried) > 0 {
		x.release(func(object *tailObject) bool { return carried[object] })
	}
	if n := len(x.tails); n > 0 && x.tails[n-1].Epoch == object.id.epoch {
		x.tails[n-1].Floor = max(x.tails[n-1].Floor, object.id.sequence+1)
	}
}

// release forgets the objects that are gone, and all that they held.
func (x *tailIndex) release(gone func(*tailObject) bool) {
	for _, h := range x.holdings {
		h.runs = slices.DeleteFunc(h.runs, func(r run) bool { return gone(r.object) })
		if h.startIn != nil && gone(h.startIn) {
			h.startIn = nil
		}
	}
}

// follow drops the objects that a writer's record has retired.
func (x *tailIndex) follow(node manifest.Node) {
	x.mu.Lock()
	defer x.mu.Unlock()
	retired := func(o *tailObject) bool { return node.Retired(o.id.epoch, o.id.sequence) }
	x.release(retired)
	maps.DeleteFunc(x.objects, func(_ tailID, o *tailObject) bool { return retired(o) })
}

func (x *tailIndex) setTails(tails []manifest.Tail) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.tails = tails
}

// next returns the place of the writer's next object.
func (x *tailIndex) next() tailID {
	x.mu.Lock()
	defer x.mu.Unlock()
	own := x.tails[len(x.tails)-1]
	return tailID{x.node, own.Epoch, own.Floor}
}

// reopen follows a sealed tail with that of the next epoch.
func (x *tailIndex) reopen() {
	x.mu.Lock()
	defer x.mu.Unlock()
	own := &x.tails[len(x.tails)-1]
	own.Sealed = true
	x.tails = append(x.tails, manifest.Tail{Epoch: own.Epoch + 1})
}

// lookup returns a partition's runs by base offset, newest leader epoch first,
// and the highest log start in the tail.
func (x *tailIndex) lookup(p Partition) ([]run, int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	h := x.holdings[p]
	if h == nil {
		return nil, 0
	}
	return slices.SortedStableFunc(slices.Values(h.runs), compareRuns), h.logStart
}

func compareRuns(a, b run) int {
	return cmp.Or(cmp.Compare(a.base, b.base), cmp.Compare(b.epoch, a.epoch))
}

// partitions returns those that the tail holds anything of.
func (x *tailIndex) partitions() []Partition {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.holdings))
}

// damage returns the error of the first object whose table cannot be read.
func (x *tailIndex) damage() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	var first *tailObject
	for _, o := range x.objects {
		if o.damage != nil && (first == nil || compareObjects(o, first) < 0) {
			first = o
		}
	}
	if first == nil {
		return nil
	}
	return first.damage
}

// drop forgets some of a partition's runs.
func (x *tailIndex) drop(p Partition, unwanted func(run) bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if h := x.holdings[p]; h != nil {
		h.runs = slices.DeleteFunc(h.runs, unwanted)
	}
}

// prune forgets what the tail need not hold any longer: whatever a committed
// manifest covers, whatever has expired, and deleted topics. view returns nil
// for a partition whose manifest is not claimed.
func (x *tailIndex) prune(view func(Partition) *manifest.View, deleted func(manifest.TopicID) bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for p, h := range x.holdings {
		if v := view(p); v != nil {
			h.prune(v)
		}
		if deleted(p.Topic) || (len(h.runs) == 0 && h.startIn == nil) {
			delete(x.holdings, p)
		}
	}
}

func (h *holding) prune(v *manifest.View) {
	h.runs = slices.DeleteFunc(h.runs, func(r run) bool { return r.end <= max(v.End, h.logStart) })
	if v.LogStart >= h.logStart {
		h.startIn = nil
	}
}

// yield forgets what the manifest of a partition that another node leads no
// longer needs of this tail, unless stale says that the node may lead it again.
func (x *tailIndex) yield(p Partition, v *manifest.View, stale func() bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch h := x.holdings[p]; {
	case h == nil || len(v.Tails) == 0 || stale():
	case slices.ContainsFunc(v.Tails, func(t manifest.TailRef) bool { return t.Node == x.node }):
		h.prune(v)
	default:
		delete(x.holdings, p)
	}
}

// count updates what each object holds that is needed, and returns the number of runs.
func (x *tailIndex) count() (runs int) {
	for _, o := range x.objects {
		o.entries, o.bytes = 0, 0
	}
	for _, h := range x.holdings {
		for _, r := range h.runs {
			r.object.entries++
			r.object.bytes += int64(r.size)
		}
		if runs += len(h.runs); h.startIn != nil {
			h.startIn.entries++
		}
	}
	return runs
}

// retire forgets the objects that hold nothing needed. It returns them, and the
// tails as the node record must show them before they are deleted.
func (x *tailIndex) retire() (tails []manifest.Tail, retired []tailID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.runs = x.count()
	kept := map[int64][]int64{}
	for _, o := range slices.SortedFunc(maps.Values(x.objects), compareObjects) {
		if o.entries > 0 || o.damage != nil {
			kept[o.id.epoch] = append(kept[o.id.epoch], o.id.sequence)
		} else {
			retired = append(retired, o.id)
			delete(x.objects, o.id)
		}
	}
	for _, t := range x.tails {
		if t.Kept = kept[t.Epoch]; !t.Sealed || len(t.Kept) > 0 {
			tails = append(tails, t)
		}
	}
	return tails, retired
}

func compareObjects(a, b *tailObject) int {
	return cmp.Or(cmp.Compare(a.id.epoch, b.id.epoch), cmp.Compare(a.id.sequence, b.id.sequence))
}
