package remote

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"sync"
	"time"

	"github.com/tierlog/tierlog/internal/vfs"
)

// recheckAfter is how long a cached file is trusted. Until then it is almost
// surely read from the page cache; later it may come from a failing disk.
const recheckAfter = 10 * time.Second

// errNotKept ends a download whose result was not shelved. Waiters start anew.
var errNotKept = errors.New("the download was not kept")

type itemKind uint8

const (
	tableItem itemKind = iota
	chunkItem
	filterItem
	pageItem
)

// itemID names a cacheable part of an object by where it begins.
type itemID struct {
	key  string
	kind itemKind
	at   int64
}

// item says how to download a part of an object.
type item struct {
	id      itemID
	size    int64    // at most, once verified and decoded
	buffers [2]int64 // the sizes of the buffers that fetch is lent
	fetch   func(src source, buffers [2][]byte) (content, error)
	noDisk  bool
}

// content is a verified item.
type content struct {
	data  []byte      // for all but tables
	marks []mark      // for chunks
	table *chunkTable // for tables
}

// entry is an item that is being downloaded or is on a shelf.
type entry struct {
	id   itemID
	done chan struct{}

	// Fixed once done is closed.
	err     error
	content // without data if that is in the file
	size    int64
	file    *vfs.Handle
	name    string
	crc     uint32

	// Guarded by Cache.mu.
	demanded bool // a reader has asked for it
	shelving
	checked  time.Time // when the file was last known to be good
	resume   int64     // the offset at which the last read of the chunk stopped
	lastRead int64     // Cache.reads after that read
}

func (e *entry) span(pos int64, n int) (vfs.Span, error) {
	if e.file == nil {
		return vfs.BytesSpan(e.data[pos:][:n]), nil
	}
	return e.file.Span(pos, n)
}

// get returns the downloaded entry of an item. It may be evicted at any time.
func (c *Cache) get(ctx context.Context, it item) (*entry, error) {
	for waited := false; ; waited = true {
		e, ready, err := c.demand(it, waited)
		if ready || err != nil {
			return e, err
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if e == nil {
			if err := c.slots.Acquire(ctx, 1); err != nil {
				return nil, err
			}
			c.slots.Release(1)
			continue
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-e.done:
		}
		if !errors.Is(e.err, errNotKept) {
			return e, e.err
		}
	}
}

// demand finds the entry of an item or starts its download. The entry is nil
// if there are too many downloads already.
func (c *Cache) demand(it item, waited bool) (e *entry, ready bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, false, errCacheClosed
	}
	counted := it.id.kind != tableItem
	if e = c.entries[it.id]; e == nil {
		if !c.slots.TryAcquire(1) {
			return nil, false, nil
		}
		if counted {
			c.misses++
		}
		e = c.start(it, false)
	}
	e.demanded = true
	if e.shelf == nil {
		return e, false, nil
	}
	e.shelf.order.MoveToBack(e.link)
	if counted && !waited {
		c.hits++
	}
	return e, true, nil
}

// weight is the memory that an item's download holds.
func (c *Cache) weight(it item) int64 {
	n := bufferBytes(it.buffers[0]) + bufferBytes(it.buffers[1])
	if n == 0 {
		n = 2 * it.size // fetch allocates the section and what it decodes from it
	}
	return min(max(n, 1), c.memoryBytes)
}

// start begins a download. The caller holds c.mu and has taken a slot, and for
// read-ahead the memory too.
func (c *Cache) start(it item, ahead bool) *entry {
	e := &entry{id: it.id, done: make(chan struct{})}
	c.entries[it.id] = e
	weight := c.weight(it)
	var room int64
	if it.id.kind != tableItem {
		room = c.dataShelf(it.size).cost(it.size)
	}
	c.incoming += room
	c.workers.Go(func() {
		var err error
		if !ahead {
			err = c.memory.Acquire(c.life, weight)
		}
		if err == nil {
			err = c.download(e, it)
			c.memory.Release(weight)
		}
		c.slots.Release(1)

		c.mu.Lock()
		defer c.mu.Unlock()
		c.incoming -= room
		if ahead {
			c.aheadMemory -= weight
		}
		if err != nil {
			if e.err = err; c.life.Err() != nil {
				e.err = errCacheClosed
			}
			c.unlist(e)
		}
		close(e.done)
	})
	return e
}

func (c *Cache) download(e *entry, it item) error {
	buffers := [2][]byte{getBuffer(it.buffers[0]), getBuffer(it.buffers[1])}
	defer putBuffer(buffers[0])
	defer putBuffer(buffers[1])
	got, err := it.fetch(bucketSource(c.life, c.client, it.id.key), buffers)
	if err != nil {
		return err
	}
	return c.keep(e, it, got)
}

// onCore does work that occupies a core for as long as a millisecond. Read-ahead
// arrives in bursts, so one core is kept out of its reach, for appends.
func (c *Cache) onCore(work func() error) error {
	c.cores <- struct{}{}
	defer func() { <-c.cores }()
	return work()
}

// unlist makes e unknown to later readers. The caller holds c.mu.
func (c *Cache) unlist(e *entry) {
	if c.entries[e.id] == e {
		delete(c.entries, e.id)
	}
}

// use calls read with the whole data of an item. If its file has been evicted
// meanwhile or read fails on it, use downloads the item and calls read again.
func (c *Cache) use(ctx context.Context, it item, read func(e *entry, whole vfs.Span) error) error {
	for {
		e, err := c.get(ctx, it)
		if err != nil {
			return err
		}
		whole, err := e.span(0, int(e.size))
		if err == nil {
			if err = c.recheck(e, whole); err == nil {
				err = read(e, whole)
			}
			whole.Release()
		}
		if err == nil || e.file == nil {
			return err
		}
		if c.evict(e) {
			c.options.Logger.Warn("a cached file is unreadable; downloading it again", "file", e.name, "error", err)
			it.noDisk = true
		}
	}
}

// recheck notes that e is being read, and verifies its file if that is due.
// Key filters are read a row at a time, and each row has its own checksum.
func (c *Cache) recheck(e *entry, whole vfs.Span) error {
	now := time.Now()
	c.mu.Lock()
	if e.id.kind != chunkItem {
		e.wantedUntil = time.Time{}
	}
	due := e.file != nil && e.id.kind != filterItem && now.Sub(e.checked) > recheckAfter
	c.mu.Unlock()
	if !due {
		return nil
	}
	buffer := getBuffer(bufferStep)
	defer putBuffer(buffer)
	sum := crc32.New(segmentCRC)
	if _, err := io.CopyBuffer(sum, io.NewSectionReader(whole, 0, e.size), buffer); err != nil {
		return err
	}
	if sum.Sum32() != e.crc {
		return errors.New("it fails its checksum")
	}
	c.mu.Lock()
	e.checked = now
	c.mu.Unlock()
	return nil
}

// Buffers are pooled in steps, up to the one that holds a full chunk's frame.
const bufferStep = 64 << 10

var bufferPools [chunkBytes/bufferStep + 1]sync.Pool

// bufferBytes is the memory that getBuffer(n) takes.
func bufferBytes(n int64) int64 { return (n + bufferStep - 1) / bufferStep * bufferStep }

func getBuffer(n int64) []byte {
	if step := int(bufferBytes(n)/bufferStep) - 1; step >= 0 && step < len(bufferPools) {
		if b, ok := bufferPools[step].Get().(*[]byte); ok {
			return (*b)[:n]
		}
	}
	return make([]byte, n, bufferBytes(n))
}

func putBuffer(b []byte) {
	if step := cap(b)/bufferStep - 1; step >= 0 && step < len(bufferPools) {
		bufferPools[step].Put(&b)
	}
}
