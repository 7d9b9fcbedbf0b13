package tiering

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// tailInspectionsAtOnce bounds the tail objects that InspectTail holds in memory.
const tailInspectionsAtOnce = 4

// TailRun is a row of a tail object's table: a partition's log start, and a run
// of its batches, which may be empty.
type TailRun struct {
	Partition
	LogStart, Base, End int64
	LeaderEpoch         int32
	// Position and Size locate the batches in the object.
	Position, Size int64
	// Damaged says that they are cut short or fail their checksum.
	Damaged bool
}

// TailObject is a tail object as InspectTail found it.
type TailObject struct {
	Key             string
	Epoch, Sequence int64
	Runs            []TailRun
	// Err is why the runs are unknown: remote.ErrNotFound, or ErrTailDamaged.
	Err error
}

// DecodeTail returns the runs of a whole tail object. A seal has none.
func DecodeTail(object []byte) ([]TailRun, error) {
	entries, err := decodeTailTable(object)
	if err != nil {
		return nil, err
	}
	runs := make([]TailRun, len(entries))
	position := int64(tailTableSize(len(entries)))
	for i, e := range entries {
		end := position + int64(e.Size)
		runs[i] = TailRun{
			Partition: e.Partition, LogStart: e.LogStart, Base: e.Base, End: e.End, LeaderEpoch: e.Epoch,
			Position: position, Size: int64(e.Size),
			Damaged: end > int64(len(object)) || crc32.Checksum(object[position:end], castagnoli) != e.CRC,
		}
		position = end
	}
	return runs, nil
}

// ListTails describes the tails of a node whose record is lost. Every
// object counts as live, and every tail as one that is still to be sealed.
func ListTails(ctx context.Context, c *remote.Client, node int32) ([]manifest.Tail, error) {
	objects, err := c.List(ctx, tailKeysOf(node))
	if err != nil {
		return nil, err
	}
	var tails []manifest.Tail
	for _, o := range objects {
		id, ok := parseTailKey(o.Key)
		if !ok {
			continue
		}
		if len(tails) == 0 || tails[len(tails)-1].Epoch != id.epoch {
			tails = append(tails, manifest.Tail{Epoch: id.epoch})
		}
		t := &tails[len(tails)-1]
		switch {
		case t.Sealed: // what lies beyond a seal is void
		case o.Size == tailPrefixSize:
			t.Floor, t.Sealed = id.sequence, true
		default:
			t.Floor, t.Kept = id.sequence+1, append(t.Kept, id.sequence)
		}
	}
	slices.SortFunc(tails, func(a, b manifest.Tail) int { return cmp.Compare(a.Epoch, b.Epoch) })
	return tails, nil
}

// InspectTail reads and checks the objects that a node record counts as live.
// Unlike a writer it goes by a listing, so it sees past a missing object. With
// seal, which takes the lease, it first seals the tails of earlier epochs after
// their last objects.
func InspectTail(ctx context.Context, c *remote.Client, node manifest.Node, seal bool) ([]TailObject, error) {
	listing, err := c.List(ctx, tailKeysOf(node.ID))
	if err != nil {
		return nil, err
	}
	var ids []tailID
	for _, t := range node.Tails {
		for _, sequence := range t.Kept {
			ids = append(ids, tailID{node.ID, t.Epoch, sequence})
		}
		if t.Sealed {
			continue
		}
		open, next, sealed := fromFloor(listing, tailID{node.ID, t.Epoch, t.Floor})
		ids = append(ids, open...)
		for ; seal && !sealed && t.Epoch < node.Epoch; next.sequence++ {
			body := encodeTailTable(nil)
			if err := c.Create(ctx, next.key(), bytes.NewReader(body), int64(len(body))); err == nil {
				break
			} else if !errors.Is(err, remote.ErrConflict) {
				return nil, err
			}
			ids = append(ids, next)
		}
	}
	objects := make([]TailObject, len(ids))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(tailInspectionsAtOnce)
	for i, id := range ids {
		g.Go(func() error {
			o := TailObject{Key: id.key(), Epoch: id.epoch, Sequence: id.sequence}
			data, _, err := c.Read(ctx, o.Key)
			if err == nil {
				o.Runs, err = DecodeTail(data)
			}
			if err != nil && !errors.Is(err, remote.ErrNotFound) && !errors.Is(err, ErrTailDamaged) {
				return fmt.Errorf("%s: %w", o.Key, err)
			}
			o.Err = err
			objects[i] = o
			return nil
		})
	}
	err = g.Wait()
	return slices.CompactFunc(objects, func(a, b TailObject) bool { return a.Key == b.Key }), err
}

// fromFloor returns the listed objects of a tail from its floor up to its seal,
// with the first of each stretch of missing ones. If there is no seal, next is
// the place for one.
func fromFloor(listing []remote.Object, floor tailID) (ids []tailID, next tailID, sealed bool) {
	next = floor
	for _, o := range listing {
		id, ok := parseTailKey(o.Key)
		if !ok || id.epoch != floor.epoch || id.sequence < floor.sequence {
			continue
		}
		if id != next {
			ids = append(ids, next)
		}
		if ids = append(ids, id); o.Size == tailPrefixSize {
			return ids, next, true
		}
		next.sequence = id.sequence + 1
	}
	return ids, next, false
}
