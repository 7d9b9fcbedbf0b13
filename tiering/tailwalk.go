package tiering

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// tailReadsAtOnce bounds the parallel GETs for tail tables and runs.
const tailReadsAtOnce = 32

// tailTable is the outcome of reading one object's table.
type tailTable struct {
	id      tailID
	entries []tailEntry
	// err is nil, remote.ErrNotFound or ErrTailDamaged.
	err error
}

func (t tailTable) isSeal() bool { return t.err == nil && len(t.entries) == 0 }

func readTailTables(ctx context.Context, c *remote.Client, ids []tailID) ([]tailTable, error) {
	tables := make([]tailTable, len(ids))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(tailReadsAtOnce)
	for i, id := range ids {
		g.Go(func() error {
			entries, err := readTailTable(ctx, c, id)
			tables[i] = tailTable{id, entries, err}
			if errors.Is(err, remote.ErrNotFound) || errors.Is(err, ErrTailDamaged) {
				return nil
			}
			return err
		})
	}
	return tables, g.Wait()
}

// readKept indexes the objects that a node record lists by number, and returns
// those that are missing.
func (x *tailIndex) readKept(ctx context.Context, c *remote.Client, node manifest.Node) (missing []tailID, err error) {
	var ids []tailID
	for _, t := range node.Tails {
		for _, sequence := range t.Kept {
			if id := (tailID{node.ID, t.Epoch, sequence}); !x.has(id) {
				ids = append(ids, id)
			}
		}
	}
	tables, err := readTailTables(ctx, c, ids)
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		if errors.Is(t.err, remote.ErrNotFound) {
			missing = append(missing, t.id)
		} else {
			x.add(&tailObject{id: t.id, damage: t.err}, t.entries, nil)
		}
	}
	return missing, nil
}

// walk indexes the unbroken run of objects from id on. It returns the place at
// which the run ends, and whether a seal is there.
func (x *tailIndex) walk(ctx context.Context, c *remote.Client, id tailID) (end tailID, sealed bool, err error) {
	for x.has(id) {
		id.sequence++
	}
	for window := 1; ; window = min(4*window, tailReadsAtOnce) {
		ids := make([]tailID, window)
		for i := range ids {
			ids[i] = id.after(int64(i))
		}
		tables, err := readTailTables(ctx, c, ids)
		if err != nil {
			return id, false, err
		}
		for _, t := range tables {
			if t.isSeal() || errors.Is(t.err, remote.ErrNotFound) {
				return id, t.isSeal(), nil
			}
			x.add(&tailObject{id: id, damage: t.err}, t.entries, nil)
			id.sequence++
		}
	}
}

// inherit indexes the tails of a newly claimed node record, and seals those of
// earlier writers. From then on none of them can add an object, and so none can
// acknowledge a write that the index lacks.
func (x *tailIndex) inherit(ctx context.Context, c *remote.Client, node manifest.Node) error {
	missing, err := x.readKept(ctx, c, node)
	if err != nil {
		return err
	}
	for _, id := range missing {
		x.addMissing(id)
	}
	tails := make([]manifest.Tail, len(node.Tails))
	for i, t := range node.Tails {
		id := tailID{node.ID, t.Epoch, t.Floor}
		if !t.Sealed && t.Epoch < node.Epoch {
			if id, err = x.seal(ctx, c, id); err != nil {
				return err
			}
			t.Sealed = true
		}
		tails[i] = manifest.Tail{Epoch: t.Epoch, Floor: id.sequence, Sealed: t.Sealed}
	}
	x.setTails(tails)
	return nil
}

// seal indexes a tail from id on, seals its end, and returns the seal's place.
func (x *tailIndex) seal(ctx context.Context, c *remote.Client, id tailID) (tailID, error) {
	seal := encodeTailTable(nil)
	for {
		end, sealed, err := x.walk(ctx, c, id)
		if sealed || err != nil {
			return end, err
		}
		id = end
		// Objects are written one at a time, so one that follows a gap shows a loss, not the end.
		if _, err = readTailTable(ctx, c, id.after(1)); err == nil {
			if _, err := readTailTable(ctx, c, id); errors.Is(err, remote.ErrNotFound) {
				x.addMissing(id)
			}
			continue
		}
		if errors.Is(err, remote.ErrNotFound) || errors.Is(err, ErrTailDamaged) {
			err = c.Create(ctx, id.key(), bytes.NewReader(seal), int64(len(seal)))
		}
		if !errors.Is(err, remote.ErrConflict) {
			return id, err
		}
	}
}

func (x *tailIndex) addMissing(id tailID) {
	x.add(&tailObject{id: id, damage: fmt.Errorf("%s is missing: %w", id.key(), ErrTailDamaged)}, nil, nil)
}

// refresh brings the index up to date with a writer that may be running, and
// returns that writer's record. An object can vanish at any time, but only
// after the record has retired it, so the record is read again to tell the
// tail's end from such a hole.
func (x *tailIndex) refresh(ctx context.Context, c *remote.Client, node manifest.Node) (manifest.Node, error) {
	for {
		missing, err := x.readKept(ctx, c, node)
		if err != nil {
			return node, err
		}
		var ends []tailID
		for _, t := range node.Tails {
			if t.Sealed {
				continue
			}
			end, _, err := x.walk(ctx, c, tailID{node.ID, t.Epoch, t.Floor})
			if err != nil {
				return node, err
			}
			ends = append(ends, end)
		}
		latest, err := manifest.ReadNode(ctx, c, node.ID)
		if err != nil {
			return node, err
		}
		complete := latest.Epoch == node.Epoch
		for _, id := range append(ends, missing...) {
			complete = complete && !latest.Retired(id.epoch, id.sequence)
		}
		for _, t := range latest.Tails {
			for _, end := range ends {
				complete = complete && (t.Epoch != end.epoch || t.Floor <= end.sequence)
			}
		}
		if complete {
			for _, id := range missing {
				x.addMissing(id)
			}
			x.follow(latest)
			return latest, nil
		}
		node = latest
	}
}
