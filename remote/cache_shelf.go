package remote

import (
	"bytes"
	"container/list"
	"errors"
	"hash/crc32"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/tierlog/tierlog/internal/vfs"
)

const (
	// holdTime is how long nothing evicts what a reader was waiting for, so
	// that each reader advances even when there are more than the cache holds.
	holdTime = 50 * time.Millisecond
	// patience is how long a reader may pause before it counts as gone, and
	// what it has not read loses its protection.
	patience = 30 * time.Second
	// fileBlockBytes is the unit in which files take up disk.
	fileBlockBytes = 4 << 10
)

var errOversize = errors.New("larger than the cache's disk limit")

// shelf is a bounded store of entries. All but turn is guarded by Cache.mu.
type shelf struct {
	turn    chan struct{} // held while making room, so that downloads get it in order
	minCost int64         // bounds the number of entries

	limit int64
	used  int64     // the cost of the entries, and of files being written or removed
	bytes int64     // the size of the entries
	order list.List // of *entry, least recently used first
}

// shelving is an entry's place on a shelf.
type shelving struct {
	shelf       *shelf // nil before it is downloaded and after it is evicted
	link        *list.Element
	heldUntil   time.Time // nothing evicts it before this
	wantedUntil time.Time // it has not been read yet: read-ahead does not evict it before this
}

func newShelf(limit, minCost int64) *shelf {
	return &shelf{turn: make(chan struct{}, 1), limit: limit, minCost: max(minCost, 1)}
}

func (s *shelf) cost(size int64) int64 {
	if size > fileBlockBytes {
		size = (size + fileBlockBytes - 1) / fileBlockBytes * fileBlockBytes
	}
	return max(size, s.minCost)
}

func (s *shelf) oldestFirst() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for link := s.order.Front(); link != nil && yield(link.Value.(*entry)); link = link.Next() {
		}
	}
}

// victim chooses the entry to evict for a download. With none, wait says
// whether one may turn up soon.
func (s *shelf) victim(now time.Time, demanded bool) (victim *entry, wait bool) {
	for e := range s.oldestFirst() {
		held, wanted := now.Before(e.heldUntil), now.Before(e.wantedUntil)
		switch {
		case !wanted && !held:
			return e, false
		case !wanted:
			wait = true
		case !held && (victim == nil || !e.demanded):
			victim = e // the newest read-ahead is the furthest from being needed
		}
	}
	if wait || !demanded {
		return nil, wait
	}
	return victim, true
}

// dataShelf is where data of this size is expected to go. The caller holds c.mu.
func (c *Cache) dataShelf(size int64) *shelf {
	if c.diskRefused || c.disk.cost(size) > c.disk.limit {
		return c.spill
	}
	return c.disk
}

// keep shelves a download: on disk if it can, and otherwise in memory.
func (c *Cache) keep(e *entry, it item, got content) error {
	data := got.data
	e.marks, e.table, e.size = got.marks, got.table, int64(len(data))
	s := c.spill
	if got.table != nil {
		s, e.size = c.tables, it.size
	} else if !it.noDisk {
		switch err := c.writeFile(e, data); {
		case err == nil:
			return c.shelve(c.disk, e)
		case errors.Is(err, errNotKept):
			return err
		}
	}
	if err := c.reserve(s, e); err != nil {
		return err
	}
	e.data = bytes.Clone(data) // spans may outlive the entry, so not a pooled buffer
	return c.shelve(s, e)
}

// reserve takes room for e on s, evicting and waiting as needed.
func (c *Cache) reserve(s *shelf, e *entry) error {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	cost := s.cost(e.size)
	for {
		c.mu.Lock()
		if s == c.disk && cost > s.limit {
			c.mu.Unlock()
			return errOversize
		}
		if s.used == 0 || s.used+cost <= s.limit {
			s.used += cost
			c.mu.Unlock()
			return nil
		}
		victim, wait := s.victim(time.Now(), e.demanded)
		c.mu.Unlock()
		switch {
		case victim != nil:
			c.evict(victim)
		case wait && c.life.Err() == nil:
			time.Sleep(holdTime / 10)
		default:
			return errNotKept
		}
	}
}

// writeFile stores data in a new file. Files are never reused, because a socket
// may still refer to their pages after sendfile has returned.
func (c *Cache) writeFile(e *entry, data []byte) error {
	if err := c.reserve(c.disk, e); err != nil {
		return err
	}
	c.mu.Lock()
	c.files++
	name := filepath.Join(c.options.Dir, strconv.FormatInt(c.files, 10))
	c.mu.Unlock()

	err := c.onCore(func() error {
		f, err := c.create(name)
		if err != nil {
			name = ""
			return err
		}
		e.crc = crc32.Checksum(data, segmentCRC)
		_, err = f.WriteAt(data, 0)
		return errors.Join(err, f.Close())
	})

	c.mu.Lock()
	news := err != nil && !c.diskRefused
	c.diskRefused = err != nil
	c.mu.Unlock()
	if news {
		c.options.Logger.Warn("the disk refuses the chunk cache's files; using memory", "error", err)
	}
	if err != nil {
		c.free(c.disk, e.size, name)
		return err
	}
	e.name, e.file = name, c.options.Files.Handle(name)
	return nil
}

// create makes a file, and the directory if that is missing.
func (c *Cache) create(name string) (vfs.File, error) {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	f, err := c.options.FS.Open(name, flags)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if err := c.options.FS.MkdirAll(c.options.Dir); err != nil {
		return nil, err
	}
	return c.options.FS.Open(name, flags)
}

// shelve puts e in the room that was reserved for it.
func (c *Cache) shelve(s *shelf, e *entry) error {
	now := time.Now()
	c.mu.Lock()
	if c.entries[e.id] != e {
		c.mu.Unlock()
		c.discard(s, e)
		return errNotKept
	}
	defer c.mu.Unlock()
	e.shelf, e.link, e.checked = s, s.order.PushBack(e), now
	s.bytes += e.size
	if e.demanded {
		e.heldUntil = now.Add(holdTime)
	}
	if s != c.tables {
		e.wantedUntil = now.Add(patience)
	}
	return nil
}

// evict takes e off its shelf, and reports whether it was still there.
func (c *Cache) evict(e *entry) bool {
	c.mu.Lock()
	s := e.shelf
	if s != nil {
		s.order.Remove(e.link)
		s.bytes -= e.size
		e.shelving = shelving{}
		c.unlist(e)
	}
	c.mu.Unlock()
	if s != nil {
		c.discard(s, e)
	}
	return s != nil
}

func (c *Cache) discard(s *shelf, e *entry) {
	if e.file != nil {
		e.file.Close()
	}
	c.free(s, e.size, e.name)
}

// free gives back the room of size bytes, after removing their file if they have
// one. A file that cannot be removed keeps its room for good.
func (c *Cache) free(s *shelf, size int64, name string) {
	stuck := false
	if name != "" {
		if err := c.options.FS.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.options.Logger.Warn("cannot remove a cached file", "error", err)
			stuck = true
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.used -= s.cost(size)
	if stuck {
		s.limit -= s.cost(size)
	}
}
