package manifest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// ErrNoSegment means that no segment object in a view holds the offset.
var ErrNoSegment = errors.New("no segment object holds the offset")

// Cleaning is the compactor's progress through a partition.
type Cleaning struct {
	// Compacted is the offset below which the log has been compacted.
	Compacted int64 `json:"compacted,omitempty"`
	// CompactedAt is when that was, in Unix milliseconds.
	CompactedAt int64 `json:"compacted_at,omitempty"`
	// Horizons, oldest first, say since when tombstones have been the only
	// trace of their keys.
	Horizons []Horizon `json:"horizons,omitempty"`
	// RetryAt, unless zero, is when to compact again because damage was in the way.
	RetryAt int64 `json:"retry_at,omitempty"`
}

// Horizon records that at a time, in Unix milliseconds, the values that the
// tombstones below an offset delete were gone.
type Horizon struct {
	Offset int64 `json:"offset"`
	At     int64 `json:"at"`
}

// View is a partition's manifest as of one commit. It is immutable and safe for
// concurrent use. The objects and pages it leads to exist for at least the
// grace period after a later commit drops them, so take a new View for each
// operation.
type View struct {
	// Segment objects cover the offsets [LogStart, End). The first may begin
	// below LogStart.
	LogStart, End int64
	// Count is the number of segment objects. Size is what they take in the
	// bucket; LogBytes and Records are what they hold.
	Count, Size, LogBytes, Records int64
	// CleanBytes is the part of LogBytes in objects that end at or below Compacted.
	CleanBytes int64
	Epochs     record.Epochs
	Cleaning
	// Deleted marks the tombstone of a deleted topic's partition.
	Deleted bool
	// Tails may hold what follows End. The last is the last writer's, and there
	// is none only if there is no manifest.
	Tails []TailRef

	tree pageTree
	doc  partitionDocument
}

func newView(o Options, doc partitionDocument) *View {
	all := doc.total()
	return &View{
		LogStart: doc.LogStart, End: doc.End,
		Count: all.Count, Size: all.Size, LogBytes: all.LogBytes, Records: all.Records,
		CleanBytes: doc.CleanBytes, Epochs: doc.Epochs, Cleaning: doc.Cleaning, Deleted: doc.Deleted, Tails: doc.tails(),
		tree: pageTree{o.Pages, o.folder()}, doc: doc,
	}
}

// Load reads a partition's manifest without claiming it. A partition that has
// none gets an empty view.
func Load(ctx context.Context, o Options) (*View, error) {
	doc, _, err := readManifest(ctx, o)
	if err != nil {
		return nil, err
	}
	return newView(o, doc), nil
}

// readManifest returns an empty document and version if there is no manifest.
func readManifest(ctx context.Context, o Options) (doc partitionDocument, version remote.Version, err error) {
	key := o.folder() + manifestName
	data, version, err := o.Client.Read(ctx, key)
	if errors.Is(err, remote.ErrNotFound) {
		return partitionDocument{Topic: o.Topic, Partition: o.Partition}, "", nil
	}
	if err == nil {
		doc, err = decodeManifest(o, data)
	}
	if err != nil {
		return partitionDocument{}, "", locate(key, err)
	}
	return doc, version, nil
}

func decodeManifest(o Options, data []byte) (doc partitionDocument, err error) {
	if err := decode(data, &doc); err != nil {
		return doc, err
	}
	return doc, doc.check(o)
}

// Empty reports whether there are no segments and no deletions pending.
func (v *View) Empty() bool { return v.Count == 0 && len(v.doc.Deletions) == 0 }

// Find returns the segment that holds offset, or ErrNoSegment. If ctx is
// already done it still answers from cached pages.
func (v *View) Find(ctx context.Context, offset int64) (remote.Segment, error) {
	if offset >= v.doc.total().Base {
		for s, err := range v.Segments(ctx, offset) {
			return s, err
		}
	}
	return remote.Segment{}, fmt.Errorf("%s: offset %d: %w", v.tree.folder, offset, ErrNoSegment)
}

// Segments yields the segments that end above from, oldest first. Like the
// other iterators, it stops after an error.
func (v *View) Segments(ctx context.Context, from int64) iter.Seq2[remote.Segment, error] {
	return v.Since(ctx, math.MinInt64, from)
}

// Since yields the segments that end above from and hold a timestamp of at
// least ts, oldest first. It reads only pages that may lead to one.
func (v *View) Since(ctx context.Context, ts, from int64) iter.Seq2[remote.Segment, error] {
	return func(yield func(remote.Segment, error) bool) {
		from := from
		want := func(s summary) bool { return s.End > from && s.MaxTimestamp >= ts }
		if oldest := v.doc.Oldest; oldest != nil && want(oldest.summary()) {
			if !yield(oldest.in(v.tree.folder), nil) {
				return
			}
			from = oldest.End
		}
		v.visit(ctx, false, want, yield)
	}
}

// Backward yields the segments that begin below an offset, newest first.
func (v *View) Backward(ctx context.Context, below int64) iter.Seq2[remote.Segment, error] {
	return func(yield func(remote.Segment, error) bool) {
		v.visit(ctx, true, func(s summary) bool { return s.Base < below }, yield)
	}
}

func (v *View) visit(ctx context.Context, backward bool, want func(summary) bool, yield func(remote.Segment, error) bool) {
	_, err := v.tree.visit(ctx, v.doc.page, backward, want, func(e entry) bool { return yield(e.in(v.tree.folder), nil) })
	if err != nil {
		yield(remote.Segment{}, err)
	}
}
