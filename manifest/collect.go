package manifest

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Collect deletes the objects that have been listed for the grace period, then
// commits the shorter list. It makes no request if none is due. The period runs
// on this process's clock, so it starts afresh for entries found by Claim.
func (p *Partition) Collect(ctx context.Context) error {
	var due []deletion
	for _, d := range p.View().doc.Deletions {
		if time.Since(d.listed) >= p.options.Grace {
			due = append(due, d)
		}
	}
	if len(due) == 0 {
		return nil
	}
	if err := p.erase(ctx, due); err != nil {
		return err
	}
	return p.commit(nil, func(d *draft) error {
		d.Deletions = slices.DeleteFunc(slices.Clone(d.Deletions), func(e deletion) bool { return slices.Contains(due, e) })
		return nil
	})
}

// erase deletes objects, each page after what it leads to. So an interrupted
// erase can be repeated, and a page that is gone needs no more work.
func (p *Partition) erase(ctx context.Context, objects []deletion) error {
	folder := p.options.folder()
	keys := make([]string, len(objects))
	for i, d := range objects {
		keys[i] = folder + d.Name
		below, err := d.below(ctx, p.options)
		if err == nil && len(below) > 0 {
			err = p.erase(ctx, below)
		}
		if err != nil {
			return err
		}
		p.options.Pages.forget(keys[i])
	}
	return p.options.Client.Delete(ctx, keys...)
}

// below returns the objects that go with d. What a corrupt page led to is left
// for the sweep to find.
func (d deletion) below(ctx context.Context, o Options) ([]deletion, error) {
	if !d.Tree {
		return nil, nil
	}
	p, err := readPage(ctx, o.Client, o.folder()+d.Name)
	if errors.Is(err, ErrLost) || errors.Is(err, ErrCorrupt) {
		return nil, nil
	}
	return slices.Concat(p.Deletions, p.asDeletions()), err
}

// markListed calls mark for every object that a deletion list leads to.
func markListed(ctx context.Context, o Options, objects []deletion, mark func(name string)) error {
	for _, d := range objects {
		mark(d.Name)
		below, err := d.below(ctx, o)
		if err == nil {
			err = markListed(ctx, o, below, mark)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
