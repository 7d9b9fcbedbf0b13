package remote

import (
	"context"
	"strings"
	"time"
)

// Readers hold no cursor, so the cache infers them. A read that reaches the end
// of a chunk leaves a trail at the border, and a read that begins at a border
// with a trail continues it. The window of chunks that are downloaded ahead
// doubles at each border, whatever the size of the reads in between.
const (
	firstWindow = 2
	// maxWindow gives one reader about 1 GB/s at 40 ms a chunk.
	maxWindow = 40
	maxTrails = 4096
	// maxCrossings bounds the look-ups of following segments that run at once.
	maxCrossings = 64
)

// Successor returns the segment of the same partition that begins at end.
type Successor func(ctx context.Context, end int64) (Segment, bool)

// place is a chunk border in a partition, whose objects share a folder.
type place struct {
	folder string
	offset int64
}

func placeIn(s Segment, offset int64) place {
	return place{s.Key[:strings.LastIndexByte(s.Key, '/')+1], offset}
}

// trail says that a reader has come to a place by reading in order.
type trail struct {
	window  int
	from    int64 // the border before
	expires time.Time
}

// trailAt returns the live trail at p. The caller holds c.mu.
func (c *Cache) trailAt(p place, now time.Time) (trail, bool) {
	t, ok := c.trails.Get(p)
	if !ok || !now.Before(t.expires) {
		return trail{}, false
	}
	return t, true
}

// noteRead records that the offsets read were served from chunk i.
func (c *Cache) noteRead(s Segment, t *chunkTable, i int, e *entry, read Range, leaveTrail bool) {
	now := time.Now()
	here := placeIn(s, t.border(i))
	c.mu.Lock()
	defer c.mu.Unlock()
	behind, sequential := c.trailAt(here, now)
	finished := read.End == t.chunks[i].End

	// A single random read does not earn the rest of its chunk any protection.
	e.wantedUntil = time.Time{}
	if !finished && (sequential || read.Base == e.resume) {
		e.wantedUntil = now.Add(patience)
	}
	c.reads++
	e.resume, e.lastRead = read.End, c.reads

	if finished && leaveTrail {
		there := placeIn(s, t.border(i+1))
		other, _ := c.trailAt(there, now)
		window := min(max(firstWindow, 2*behind.window, other.window), maxWindow)
		c.trails.Add(there, trail{window, here.offset, now.Add(patience)})
		if sequential {
			// Old trails would make later random reads look sequential.
			c.trails.Remove(placeIn(s, behind.from))
		}
	}
}

// enterChunk starts read-ahead if a trail leads to the start of chunk i.
func (c *Cache) enterChunk(s Segment, t *chunkTable, i int, it item, next Successor) {
	c.mu.Lock()
	behind, ok := c.trailAt(placeIn(s, t.border(i)), time.Now())
	c.mu.Unlock()
	if !ok {
		return
	}
	// The reader's own chunk goes first.
	if e, _, _ := c.demand(it, true); e == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	asOf := c.reads
	left := c.prefetchChunks(s, t.chunks[i+1:], behind.window, asOf)
	if left == 0 || c.crossings[s.Key] || len(c.crossings) >= maxCrossings || c.life.Err() != nil {
		return
	}
	c.crossings[s.Key] = true
	c.workers.Go(func() {
		c.cross(s.End, left, asOf, next)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.crossings, s.Key)
	})
}

// cross reads window chunks ahead in the segments from offset end on. It asks
// for all their tables before it waits for any, which is what makes a run of
// small segments fast.
func (c *Cache) cross(end int64, window int, asOf int64, next Successor) {
	var segments []Segment
	var tables []*entry
	for chunks := 0; chunks < window; {
		s, ok := next(c.life, end)
		if !ok {
			break
		}
		c.mu.Lock()
		e := c.prefetch(tableOf(s))
		c.mu.Unlock()
		if e == nil {
			break
		}
		segments, tables = append(segments, s), append(tables, e)
		end, chunks = s.End, chunks+1+int(s.LogBytes/chunkBytes)
	}
	for i, e := range tables {
		if <-e.done; e.err != nil {
			return
		}
		c.mu.Lock()
		window = c.prefetchChunks(segments[i], e.table.chunks, window, asOf)
		c.mu.Unlock()
	}
}

// prefetchChunks sees to it that the first window chunks are cached or on their
// way. It returns how much of the window is left over, which is nothing if a
// budget ran out. The caller holds c.mu.
//
// asOf is c.reads when the window was set. The reader may have passed some of
// the chunks since, and to protect those would starve read-ahead of room.
func (c *Cache) prefetchChunks(s Segment, chunks []chunk, window int, asOf int64) int {
	now := time.Now()
	chunks = chunks[:min(len(chunks), window)]
	var missing []chunk
	for _, ch := range chunks {
		if e := c.entries[itemID{s.Key, chunkItem, ch.Frame.At}]; e == nil {
			missing = append(missing, ch)
		} else if e.lastRead <= asOf {
			e.wantedUntil = now.Add(patience)
		}
	}
	if len(missing) == 0 {
		return window - len(chunks)
	}
	// A quarter of the shelf stays out of read-ahead's reach, so that demand
	// need not evict what is unread.
	shelf := c.dataShelf(int64(missing[0].LogBytes))
	room := shelf.limit - shelf.limit/4
	for e := range shelf.oldestFirst() {
		if now.Before(e.wantedUntil) {
			room -= shelf.cost(e.size)
		}
	}
	for _, ch := range missing {
		it := c.chunkItem(s, ch)
		if c.incoming+shelf.cost(it.size) > room || c.prefetch(it) == nil {
			return 0
		}
	}
	return window - len(chunks)
}

// prefetch returns the entry of an item, and starts its download if memory is
// to spare; if not it returns nil. The caller holds c.mu.
func (c *Cache) prefetch(it item) *entry {
	if e := c.entries[it.id]; e != nil {
		return e
	}
	weight := c.weight(it)
	if c.life.Err() != nil || c.aheadMemory+weight > c.memoryBytes-c.memoryBytes/4 || !c.slots.TryAcquire(1) {
		return nil
	}
	if !c.memory.TryAcquire(weight) {
		c.slots.Release(1)
		return nil
	}
	c.aheadMemory += weight
	return c.start(it, true)
}
