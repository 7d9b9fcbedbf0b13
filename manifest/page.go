package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"sort"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// maxPageBytes bounds a page once decompressed. Ours stay far below it.
const maxPageBytes = 4 << 20

// entry is a segment object as stored: named within the partition's folder, so
// that a bucket can be copied to another prefix. Its Key is empty.
type entry struct {
	Name string `json:"name"`
	remote.Segment
}

func (e entry) in(folder string) remote.Segment {
	e.Key = folder + e.Name
	return e.Segment
}

func entriesOf(segments []remote.Segment, folder string) []entry {
	entries := make([]entry, len(segments))
	for i, s := range segments {
		entries[i] = entry{Name: strings.TrimPrefix(s.Key, folder), Segment: s}
		entries[i].Key = ""
	}
	return entries
}

// summary describes a run of segments, so that a search can skip it unread.
type summary struct {
	Base         int64 `json:"base"`
	End          int64 `json:"end"`
	Count        int64 `json:"count"`
	Size         int64 `json:"size"`
	LogBytes     int64 `json:"log"`
	Records      int64 `json:"recs"`
	MaxTimestamp int64 `json:"ts"`
}

func (e entry) summary() summary {
	return summary{e.Base, e.End, 1, e.Size, e.LogBytes, e.Records, e.MaxTimestamp}
}

// then returns the summary of s followed by next.
func (s summary) then(next summary) summary {
	if s.Count == 0 {
		return next
	}
	return summary{s.Base, next.End, s.Count + next.Count, s.Size + next.Size,
		s.LogBytes + next.LogBytes, s.Records + next.Records, max(s.MaxTimestamp, next.MaxTimestamp)}
}

// pageRef points to a stored page.
type pageRef struct {
	Name string `json:"name"`
	summary
}

// deletion is an object that nothing refers to any more.
type deletion struct {
	Name string `json:"name"`
	// Tree says that the object is a page, and that all it leads to goes too.
	Tree bool `json:"tree,omitempty"`
	// listed is when this process learnt that the entry was committed. It is
	// not stored: another machine's clock must not shorten the grace period.
	listed time.Time
}

// page is a node of a partition's copy-on-write tree. A stored page has just
// one kind of item. The root, inside the manifest, may have all three, and its
// Segments follow its Pages. Pages and their slices are never changed in place.
type page struct {
	Pages     []pageRef  `json:"pages,omitempty"`
	Segments  []entry    `json:"segments,omitempty"`
	Deletions []deletion `json:"deletions,omitempty"`
}

func (p page) len() int { return len(p.Pages) + len(p.Segments) }

// item summarises the i-th of the page's pages and segments.
func (p page) item(i int) summary {
	if i < len(p.Pages) {
		return p.Pages[i].summary
	}
	return p.Segments[i-len(p.Pages)].summary()
}

// search returns the index of the first item that ends above offset.
func (p page) search(offset int64) int {
	return sort.Search(p.len(), func(i int) bool { return p.item(i).End > offset })
}

func (p page) total() (s summary) {
	for i := range p.len() {
		s = s.then(p.item(i))
	}
	return s
}

func (p page) check() error {
	for i := range p.len() {
		s := p.item(i)
		if s.Count <= 0 || s.Base >= s.End || i > 0 && s.Base != p.item(i-1).End {
			return fmt.Errorf("%w: the entry for offsets [%d, %d) is out of place", ErrCorrupt, s.Base, s.End)
		}
	}
	return nil
}

func encodePage(p page) ([]byte, error) {
	doc, err := encode(p)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	w, err := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(doc)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func decodePage(data []byte) (p page, err error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, maxPageBytes))
	}
	if err != nil {
		return page{}, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	if err := decode(data, &p); err != nil {
		return page{}, err
	}
	return p, p.check()
}

// partitionDocument is the body of manifest.json.
type partitionDocument struct {
	Topic     TopicID `json:"topic"`
	Partition int32   `json:"partition"`
	Epoch     int64   `json:"epoch"`
	// Claims counts claims. It keeps key serials rising when an epoch claims twice.
	Claims   int64         `json:"claims"`
	LogStart int64         `json:"log_start"`
	End      int64         `json:"end"`
	Epochs   record.Epochs `json:"leader_epochs,omitempty"`
	Deleted  bool          `json:"deleted,omitempty"`
	Tails    []TailRef     `json:"tails,omitempty"`
	Cleaning
	// CleanBytes and Oldest are derived from the tree. They let retention see
	// that it has nothing to do without reading a page.
	CleanBytes int64  `json:"clean_bytes,omitempty"`
	Oldest     *entry `json:"oldest,omitempty"`
	page
}

func (d *partitionDocument) check(o Options) error {
	if d.Topic != o.Topic || d.Partition != o.Partition {
		return fmt.Errorf("%w: it belongs to partition %d of topic %s", ErrCorrupt, d.Partition, d.Topic)
	}
	all := d.total()
	if all.Count == 0 {
		all.Base, all.End = math.MinInt64, d.LogStart
	}
	if all.Base > d.LogStart || d.LogStart > d.End || all.End != d.End {
		return fmt.Errorf("%w: its entries do not cover offsets [%d, %d)", ErrCorrupt, d.LogStart, d.End)
	}
	return d.page.check()
}

// locate names the object that err is about, and the remedy for damage.
func locate(key string, err error) error {
	if errors.Is(err, ErrCorrupt) || errors.Is(err, ErrLost) {
		return fmt.Errorf("%s: %w; `tierlog verify --repair` rebuilds the manifest from the segment objects", key, err)
	}
	return fmt.Errorf("%s: %w", key, err)
}
