package manifest

import (
	"bytes"
	"context"
	"slices"
)

// treeShape bounds the parts of a manifest, in items.
type treeShape struct {
	rootSegments  int // beyond this many, all but the newest quarter move to pages
	rootPages     int // beyond this many, the tree grows a level
	rootDeletions int // beyond this many, the newer half moves to a page
	fanout        int // per page of segments or pages; all but the outermost are at least half full
	deletionPage  int // per page of deletions
	sweepKeys     int // per round of a sweep
}

// defaultShape keeps an idle manifest to a few KiB, and fits a million segments
// in two levels of pages even if every page is only half full.
var defaultShape = treeShape{rootSegments: 16, rootPages: 64, rootDeletions: 64, fanout: 256, deletionPage: 1024, sweepKeys: 16384}

// draft is the next version of a manifest. A copy of it is a snapshot, since
// changes replace slices and never write to them. Pages are stored as they are
// made; those of a draft that is never committed are left to the sweep.
type draft struct {
	partitionDocument
	options Options
	shape   treeShape
	tree    pageTree
}

func newDraft(o Options, shape treeShape, doc partitionDocument) draft {
	return draft{doc, o, shape, pageTree{o.Pages, o.folder()}}
}

// list puts objects on the deletion list.
func (d *draft) list(objects ...deletion) {
	d.Deletions = slices.Concat(d.Deletions, objects)
}

// asDeletions lists everything that p leads to, without reading any of it.
func (p page) asDeletions() []deletion {
	objects := make([]deletion, 0, p.len())
	for _, ref := range p.Pages {
		objects = append(objects, deletion{Name: ref.Name, Tree: true})
	}
	for _, e := range p.Segments {
		objects = append(objects, deletion{Name: e.Name})
	}
	return objects
}

// cut returns the items [i, j) of p.
func (p page) cut(i, j int) page {
	n := len(p.Pages)
	return page{
		Pages:    slices.Clone(p.Pages[min(i, n):min(j, n)]),
		Segments: slices.Clone(p.Segments[max(i-n, 0):max(j-n, 0)]),
	}
}

func joinPages(a, b page) page {
	return page{Pages: slices.Concat(a.Pages, b.Pages), Segments: slices.Concat(a.Segments, b.Segments)}
}

// take returns the items of stored pages that are being replaced, and lists those pages.
func (d *draft) take(ctx context.Context, refs []pageRef) (items page, err error) {
	for _, ref := range refs {
		p, err := d.tree.open(ctx, ref)
		if err != nil {
			return page{}, err
		}
		items = joinPages(items, p)
		d.list(deletion{Name: ref.Name})
	}
	return items, nil
}

func (d *draft) storePage(ctx context.Context, p page) (name string, err error) {
	data, err := encodePage(p)
	if err != nil {
		return "", err
	}
	name = newPageName(d.options.Epoch)
	return name, d.options.Client.Create(ctx, d.tree.folder+name, bytes.NewReader(data), int64(len(data)))
}

// store writes items to as few pages as hold them. Pages that nothing will be
// added to are packed full; otherwise they share the items evenly.
func (d *draft) store(ctx context.Context, items page, packed bool) ([]pageRef, error) {
	n, fanout := items.len(), d.shape.fanout
	refs := make([]pageRef, (n+fanout-1)/fanout)
	for i := range refs {
		p := items.cut(i*n/len(refs), (i+1)*n/len(refs))
		if packed {
			p = items.cut(i*fanout, min((i+1)*fanout, n))
		}
		name, err := d.storePage(ctx, p)
		if err != nil {
			return nil, err
		}
		d.tree.pages.put(d.tree.folder+name, p)
		refs[i] = pageRef{name, p.total()}
	}
	return refs, nil
}

// splice returns p with the entries in the range of with replaced by it, or
// with it added if it begins where p ends. p has one kind of item. last says
// that no page follows p.
func (d *draft) splice(ctx context.Context, p page, with []entry, last bool) (page, error) {
	i, j := p.search(with[0].Base), min(p.search(with[len(with)-1].End-1)+1, p.len())
	if len(p.Pages) == 0 {
		return page{Segments: slices.Concat(p.Segments[:i], with, p.Segments[j:])}, nil
	}
	i = min(i, j-1)
	items, err := d.take(ctx, p.Pages[i:j])
	if err != nil {
		return page{}, err
	}
	last = last && j == len(p.Pages)
	if items, err = d.splice(ctx, items, with, last); err != nil {
		return page{}, err
	}
	if !last && items.len() < d.shape.fanout/2 {
		var before, after page
		switch {
		case i > 0:
			i--
			before, err = d.take(ctx, p.Pages[i:i+1])
		case j < len(p.Pages):
			after, err = d.take(ctx, p.Pages[j:j+1])
			j++
		}
		if err != nil {
			return page{}, err
		}
		items = joinPages(joinPages(before, items), after)
	}
	refs, err := d.store(ctx, items, last)
	return page{Pages: slices.Concat(p.Pages[:i], refs, p.Pages[j:])}, err
}

// splicePages applies splice to the pages below the root.
func (d *draft) splicePages(ctx context.Context, with []entry) error {
	p, err := d.splice(ctx, page{Pages: d.Pages}, with, true)
	for err == nil && (len(p.Segments) > 0 || len(p.Pages) > d.shape.rootPages) {
		var refs []pageRef
		refs, err = d.store(ctx, p, true)
		p = page{Pages: refs}
	}
	d.Pages = p.Pages
	return err
}

// spill moves the root's oldest n segments to pages.
func (d *draft) spill(ctx context.Context, n int) error {
	older := d.Segments[:n]
	d.Segments = slices.Clone(d.Segments[n:])
	return d.splicePages(ctx, older)
}

// replace puts entries in the place of those with the same range of offsets.
func (d *draft) replace(ctx context.Context, with []entry) error {
	base, end := with[0].Base, with[len(with)-1].End
	if len(d.Segments) > 0 && base >= d.Segments[0].Base {
		p, err := d.splice(ctx, page{Segments: d.Segments}, with, true)
		d.Segments = p.Segments
		return err
	}
	if n := (page{Segments: d.Segments}).search(end); n > 0 {
		if err := d.spill(ctx, n); err != nil {
			return err
		}
	}
	return d.splicePages(ctx, with)
}

// dropBelow returns p without the segments that end at or below offset.
func (d *draft) dropBelow(ctx context.Context, p page, offset int64) (rest page, changed bool, err error) {
	n := p.search(offset)
	d.list(p.cut(0, n).asDeletions()...)
	rest = p.cut(n, p.len())
	if len(rest.Pages) == 0 || rest.Pages[0].Base >= offset {
		return rest, n > 0, nil
	}
	first, err := d.tree.open(ctx, rest.Pages[0])
	if err == nil {
		first, changed, err = d.dropBelow(ctx, first, offset)
	}
	if err != nil || !changed {
		return rest, n > 0, err
	}
	d.list(deletion{Name: rest.Pages[0].Name})
	refs, err := d.store(ctx, first, true)
	rest.Pages = slices.Concat(refs, rest.Pages[1:])
	return rest, true, err
}

// derive brings Oldest and CleanBytes up to date with the tree.
func (d *draft) derive(ctx context.Context) error {
	d.Oldest, d.CleanBytes = nil, 0
	if len(d.Pages) > 0 {
		_, err := d.tree.visit(ctx, d.page, false, func(summary) bool { return true }, func(e entry) bool {
			d.Oldest = &e
			return false
		})
		if err != nil {
			return err
		}
	}
	straddles := func(s summary) bool {
		if s.End <= d.Compacted {
			d.CleanBytes += s.LogBytes
		}
		return s.Base < d.Compacted && d.Compacted < s.End
	}
	_, err := d.tree.visit(ctx, d.page, false, straddles, func(entry) bool { return true })
	return err
}

// add appends entries that begin at End.
func (d *draft) add(ctx context.Context, entries []entry) error {
	d.Segments = slices.Concat(d.Segments, entries)
	d.End = entries[len(entries)-1].End
	if len(d.Segments) <= d.shape.rootSegments {
		return nil
	}
	if len(d.Pages) == 0 {
		oldest := d.Segments[0]
		d.Oldest = &oldest
	}
	return d.spill(ctx, len(d.Segments)-d.shape.rootSegments/4)
}

// foldDeletions bounds the deletion list by moving entries to pages, which are
// listed in turn. That restarts their grace period, so the oldest stay put:
// however busy the partition, they come due.
func (d *draft) foldDeletions(ctx context.Context) error {
	for len(d.Deletions) > d.shape.rootDeletions {
		i := d.shape.rootDeletions / 2
		j := min(len(d.Deletions), i+d.shape.deletionPage)
		name, err := d.storePage(ctx, page{Deletions: d.Deletions[i:j]})
		if err != nil {
			return err
		}
		d.Deletions = slices.Concat(d.Deletions[:i], d.Deletions[j:], []deletion{{Name: name, Tree: true}})
	}
	return nil
}
