package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/internal/vfs"
)

const (
	defaultCacheMemory = 64 << 20
	// maxDownloads bounds the downloads that are running or wait for memory.
	maxDownloads = 1024
	// maxCores bounds the downloads that are being decoded or written at once.
	maxCores = 8
	// entryOverhead is the memory, in bytes, that tracking one entry takes.
	entryOverhead = 1 << 10
)

var errCacheClosed = errors.New("the chunk cache is closed")

// CacheOptions configures a Cache.
type CacheOptions struct {
	FS    vfs.FS
	Files *vfs.Pool
	// Dir belongs to the cache alone, and is emptied at the start.
	Dir string
	// DiskBytes limits the files in Dir. With zero only memory is used.
	DiskBytes int64
	// MemoryBytes is 64 MiB if zero. Five eighths are for downloads, and an
	// eighth each for chunk tables, for tracking the files, and for data that
	// the disk refuses. An item larger than its share takes all of it.
	MemoryBytes int64
	Logger      *slog.Logger
}

// CacheStats counts reads of chunks, key filters and pages.
type CacheStats struct {
	Hits   int64 // reads that did not have to wait
	Misses int64 // downloads that a reader had to start
	Bytes  int64 // cached on disk
}

// Cache reads immutable objects, and keeps what it has read in local files. It
// is safe for concurrent use.
//
// Concurrent readers share one download, which outlives them. A call whose
// context is already done still answers from the cache; if it cannot, it starts
// the download and returns the context's error at once.
type Cache struct {
	client  *Client
	options CacheOptions
	decoder *zstd.Decoder
	cores   chan struct{} // holds a token for each call of onCore that is running

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	// Downloads that readers wait for queue for memory. Read-ahead never
	// queues, and takes none while they do.
	memory      *semaphore.Weighted
	memoryBytes int64
	slots       *semaphore.Weighted // one for each download

	mu                  sync.Mutex
	entries             map[itemID]*entry // downloading or shelved
	disk, spill, tables *shelf
	diskRefused         bool  // the last attempt to write a file failed
	files               int64 // how many have been made; names are never reused
	incoming            int64 // shelf room that downloads will need
	aheadMemory         int64 // the part of memory that read-ahead holds
	trails              *simplelru.LRU[place, trail]
	crossings           map[string]bool // objects whose successors are being looked up
	reads               int64           // of chunks, so far
	hits, misses        int64
}

// NewCache returns an empty cache of the objects that c reads.
func NewCache(c *Client, o CacheOptions) (*Cache, error) {
	o.MemoryBytes = cmp.Or(o.MemoryBytes, defaultCacheMemory)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.MemoryBytes < 0 || o.DiskBytes < 0 {
		return nil, errors.New("the chunk cache's limits must not be negative")
	}
	if err := o.FS.RemoveAll(o.Dir); err != nil {
		return nil, fmt.Errorf("empty the chunk cache: %w", err)
	}
	cores := min(max(runtime.GOMAXPROCS(0)-1, 1), maxCores)
	decoder, err := newFrameDecoder(cores)
	if err != nil {
		return nil, err
	}
	trails, err := simplelru.NewLRU[place, trail](maxTrails, nil)
	if err != nil {
		return nil, err
	}
	eighth := max(o.MemoryBytes/8, entryOverhead)
	cache := &Cache{
		client:      c,
		options:     o,
		decoder:     decoder,
		cores:       make(chan struct{}, cores),
		memory:      semaphore.NewWeighted(5 * eighth),
		memoryBytes: 5 * eighth,
		slots:       semaphore.NewWeighted(maxDownloads),
		entries:     map[itemID]*entry{},
		disk:        newShelf(o.DiskBytes, o.DiskBytes/(eighth/entryOverhead)),
		spill:       newShelf(eighth, entryOverhead),
		tables:      newShelf(eighth, entryOverhead),
		trails:      trails,
		crossings:   map[string]bool{},
	}
	cache.life, cache.stop = context.WithCancel(context.Background())
	return cache, nil
}

// Close stops the downloads and removes the files. Spans that have been handed
// out stay readable.
func (c *Cache) Close() error {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.workers.Wait()
	c.forget(func(itemID) bool { return true })
	c.decoder.Close()
	return c.options.FS.RemoveAll(c.options.Dir)
}

// Stats returns the counters.
func (c *Cache) Stats() CacheStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return CacheStats{Hits: c.hits, Misses: c.misses, Bytes: c.disk.bytes}
}

// Forget drops everything that is cached of an object.
func (c *Cache) Forget(key string) {
	c.forget(func(id itemID) bool { return id.key == key })
}

func (c *Cache) forget(match func(itemID) bool) {
	c.mu.Lock()
	var shelved []*entry
	for _, s := range []*shelf{c.disk, c.spill, c.tables} {
		for e := range s.oldestFirst() {
			if match(e.id) {
				shelved = append(shelved, e)
			}
		}
	}
	for id := range c.entries {
		if match(id) {
			delete(c.entries, id) // a download that finds itself gone keeps nothing
		}
	}
	c.mu.Unlock()
	for _, e := range shelved {
		c.evict(e)
	}
}
