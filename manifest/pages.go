package manifest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/remote"
)

const (
	maxPageDownloads    = 16
	pageDownloadTimeout = time.Minute
	// pageItemBytes is about what an item of a decoded page takes in memory.
	pageItemBytes = 224
)

// Pages is a bounded cache of manifest pages, shared by all partitions.
type Pages struct {
	client  *remote.Client
	limit   int64
	slots   *semaphore.Weighted
	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	cached    *simplelru.LRU[string, page]
	bytes     int64
	downloads map[string]*pageDownload
}

type pageDownload struct {
	done chan struct{}
	page page
	err  error
}

// NewPages returns a cache of about memoryBytes. It always has room for one page.
func NewPages(c *remote.Client, memoryBytes int64) *Pages {
	ps := &Pages{
		client:    c,
		limit:     memoryBytes,
		slots:     semaphore.NewWeighted(maxPageDownloads),
		downloads: map[string]*pageDownload{},
	}
	ps.life, ps.stop = context.WithCancel(context.Background())
	// The only error is for a size below one. The real bound is in bytes.
	ps.cached, _ = simplelru.NewLRU(math.MaxInt, func(_ string, p page) { ps.bytes -= p.memory() })
	return ps
}

// Close cancels the downloads in progress and waits for them.
func (ps *Pages) Close() {
	ps.mu.Lock()
	ps.stop()
	ps.mu.Unlock()
	ps.running.Wait()
}

func (p page) memory() int64 { return int64(1+p.len()+len(p.Deletions)) * pageItemBytes }

// get answers from the cache even if ctx is done. Callers share one download,
// which outlives them.
func (ps *Pages) get(ctx context.Context, key string) (page, error) {
	ps.mu.Lock()
	if p, ok := ps.cached.Get(key); ok {
		ps.mu.Unlock()
		return p, nil
	}
	if err := ps.life.Err(); err != nil {
		ps.mu.Unlock()
		return page{}, locate(key, err)
	}
	d := ps.downloads[key]
	if d == nil {
		d = &pageDownload{done: make(chan struct{})}
		ps.downloads[key] = d
		ps.running.Go(func() { ps.download(key, d) })
	}
	ps.mu.Unlock()

	select {
	case <-d.done:
		return d.page, d.err
	case <-ctx.Done():
		return page{}, ctx.Err()
	}
}

func (ps *Pages) download(key string, d *pageDownload) {
	defer close(d.done)
	ctx, cancel := context.WithTimeout(ps.life, pageDownloadTimeout)
	defer cancel()
	if d.err = ps.slots.Acquire(ctx, 1); d.err == nil {
		d.page, d.err = readPage(ctx, ps.client, key)
		ps.slots.Release(1)
	}
	if d.err == nil {
		ps.put(key, d.page)
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delete(ps.downloads, key)
}

func (ps *Pages) put(key string, p page) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.cached.Remove(key)
	ps.cached.Add(key, p)
	ps.bytes += p.memory()
	for ps.bytes > ps.limit && ps.cached.Len() > 1 {
		ps.cached.RemoveOldest()
	}
}

func (ps *Pages) forget(key string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.cached.Remove(key)
}

// readPage reads a page past the cache.
func readPage(ctx context.Context, c *remote.Client, key string) (p page, err error) {
	data, _, err := c.Read(ctx, key)
	switch {
	case err == nil:
		p, err = decodePage(data)
	case errors.Is(err, remote.ErrNotFound):
		err = fmt.Errorf("%w (%w)", ErrLost, err)
	}
	if err != nil {
		return page{}, locate(key, err)
	}
	return p, nil
}

// pageTree reads the pages of one partition.
type pageTree struct {
	pages  *Pages
	folder string
}

func (t pageTree) open(ctx context.Context, ref pageRef) (page, error) {
	key := t.folder + ref.Name
	p, err := t.pages.get(ctx, key)
	if err == nil && p.total() != ref.summary {
		return page{}, locate(key, fmt.Errorf("%w: the page does not hold what its parent says", ErrCorrupt))
	}
	return p, err
}

// visit calls yield for the entries under p that want accepts, opening only the
// pages that it accepts. It reports whether yield asked for more.
func (t pageTree) visit(ctx context.Context, p page, backward bool, want func(summary) bool, yield func(entry) bool) (bool, error) {
	for n := range p.len() {
		i := n
		if backward {
			i = p.len() - 1 - n
		}
		switch {
		case !want(p.item(i)):
		case i >= len(p.Pages):
			if !yield(p.Segments[i-len(p.Pages)]) {
				return false, nil
			}
		default:
			child, err := t.open(ctx, p.Pages[i])
			if err != nil {
				return false, err
			}
			if more, err := t.visit(ctx, child, backward, want, yield); !more {
				return false, err
			}
		}
	}
	return true, nil
}
