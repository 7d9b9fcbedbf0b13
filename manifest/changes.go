package manifest

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// ErrChanged means that the segments a change builds on are no longer in the
// manifest: they were trimmed or replaced, or the partition was dropped.
var ErrChanged = errors.New("the manifest has changed")

// edit commits a change to a partition that has not been dropped.
func (p *Partition) edit(added []remote.Segment, apply func(*draft) error) error {
	keys := make([]string, len(added))
	for i, s := range added {
		if s.Base >= s.End || i > 0 && s.Base != added[i-1].End {
			return fmt.Errorf("object %s: offsets [%d, %d) are empty or do not follow the object before", s.Key, s.Base, s.End)
		}
		keys[i] = s.Key
	}
	return p.commit(keys, func(d *draft) error {
		if d.Deleted {
			return fmt.Errorf("%s: %w: the topic is deleted", d.tree.folder, ErrChanged)
		}
		return apply(d)
	})
}

// Append adds uploaded segments, and the leader epochs of their offsets, at the
// end of the log. Their keys come from NewKey. Segments that a trim has
// overtaken are listed for deletion instead.
func (p *Partition) Append(segments []remote.Segment, epochs record.Epochs) error {
	return p.edit(segments, func(d *draft) error {
		all := page{Segments: entriesOf(segments, d.tree.folder)}
		if all.len() == 0 {
			return errUnchanged
		}
		n := all.search(d.LogStart)
		d.list(all.cut(0, n).asDeletions()...)
		live := all.Segments[n:]
		if len(live) == 0 {
			return nil
		}
		if base := live[0].Base; base > d.End || base < d.End && d.len() > 0 {
			return fmt.Errorf("object %s begins at offset %d, but the manifest ends at %d", segments[n].Key, base, d.End)
		}
		d.Epochs = d.Epochs.Extend(epochs.Between(d.LogStart, all.total().End))
		return d.add(p.life, live)
	})
}

// Trim raises the log start, and lists the segments wholly below it for
// deletion. A log start above End moves End up to it.
func (p *Partition) Trim(logStart int64) error {
	return p.edit(nil, func(d *draft) error {
		if logStart <= d.LogStart {
			return errUnchanged
		}
		d.LogStart, d.End = logStart, max(d.End, logStart)
		d.Epochs = d.Epochs.Between(logStart, math.MaxInt64)
		if d.Oldest != nil && d.Oldest.End > logStart {
			return nil
		}
		rest, _, err := d.dropBelow(p.life, d.page, logStart)
		if err != nil {
			return err
		}
		d.Pages, d.Segments = rest.Pages, rest.Segments
		return d.derive(p.life)
	})
}

// Replace puts uploaded segments in the place of neighbours that cover the same
// offsets, and lists those for deletion. The new keys come from NewKey. It
// fails with ErrChanged unless all of old is still in the manifest.
func (p *Partition) Replace(old, replacement []remote.Segment) error {
	return p.edit(replacement, func(d *draft) error {
		before := page{Segments: entriesOf(old, d.tree.folder)}
		after := page{Segments: entriesOf(replacement, d.tree.folder)}
		was, is := before.total(), after.total()
		if is.Count == 0 || was.Base != is.Base || was.End != is.End {
			return fmt.Errorf("%s: offsets [%d, %d) cannot replace [%d, %d)", d.tree.folder, is.Base, is.End, was.Base, was.End)
		}
		var current []entry
		overlaps := func(s summary) bool { return s.End > was.Base && s.Base < was.End }
		_, err := d.tree.visit(p.life, d.page, false, overlaps, func(e entry) bool {
			current = append(current, e)
			return true
		})
		if err != nil {
			return err
		}
		if !slices.Equal(current, before.Segments) {
			return fmt.Errorf("%s: offsets [%d, %d): %w", d.tree.folder, was.Base, was.End, ErrChanged)
		}
		d.list(before.asDeletions()...)
		if err := d.replace(p.life, after.Segments); err != nil {
			return err
		}
		return d.derive(p.life)
	})
}

// SetCleaning records the compactor's progress.
func (p *Partition) SetCleaning(c Cleaning) error {
	return p.edit(nil, func(d *draft) error {
		if c.Compacted > d.End {
			return fmt.Errorf("%s: compacted to offset %d, but the manifest ends at %d", d.tree.folder, c.Compacted, d.End)
		}
		d.Cleaning = c
		d.Horizons = slices.Clone(c.Horizons)
		return d.derive(p.life)
	})
}

// Drop lists everything for deletion. The manifest itself stays for good, as a
// tombstone that a stale writer cannot bring back into use.
func (p *Partition) Drop() error {
	return p.commit(nil, func(d *draft) error {
		if d.Deleted {
			return errUnchanged
		}
		d.list(d.asDeletions()...)
		d.Pages, d.Segments, d.Epochs, d.Cleaning = nil, nil, nil, Cleaning{}
		d.Deleted, d.LogStart = true, d.End
		return d.derive(p.life)
	})
}
