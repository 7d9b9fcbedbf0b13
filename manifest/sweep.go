package manifest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/remote"
)

// Sweep lists the partition's folder and puts its orphans on the deletion list:
// objects of this or an earlier epoch that the manifest does not lead to.
//
// An orphan that may hold the only copy of a record stays, and is among the
// partition's Strays until a later sweep finds it redundant or expired. So a manifest
// that is behind its objects costs no data that Rebuild could bring back.
func (p *Partition) Sweep(ctx context.Context) error {
	o, folder := p.options, p.options.folder()
	objects, err := o.Client.List(ctx, folder)
	if err != nil {
		return locate(folder, err)
	}
	// Taken after the listing and between commits, these account for every
	// listed object of ours that is, or can still become, referenced.
	p.turn <- struct{}{}
	p.mu.Lock()
	reserved, v := maps.Clone(p.reserved), p.View()
	p.mu.Unlock()
	<-p.turn

	known := map[string]bool{}
	if err := markLive(ctx, v.tree, v.doc.page, known); err != nil {
		return err
	}
	if err := markListed(ctx, o, v.doc.Deletions, known); err != nil {
		return err
	}
	slices.SortFunc(objects, func(a, b remote.Object) int { return strings.Compare(a.Key, b.Key) })
	var orphans []deletion
	var strays []string
	for _, object := range objects {
		name := strings.TrimPrefix(object.Key, folder)
		epoch, ours := KeyEpoch(object.Key)
		ours = ours && epoch <= o.Epoch || v.Deleted && strings.HasPrefix(name, asidePrefix)
		if _, spared := reserved[object.Key]; spared || !ours || known[name] {
			continue
		}
		if strings.HasSuffix(name, segmentSuffix) && !v.Deleted {
			if ok, err := redundant(ctx, o.Client, v, object, objects); err != nil {
				return err
			} else if !ok {
				strays = append(strays, object.Key)
				continue
			}
		}
		orphans = append(orphans, deletion{Name: name})
	}
	p.strays.Store(&strays)
	for some := range slices.Chunk(orphans, p.shape.deletionPage) {
		err := p.commit(nil, func(d *draft) error {
			d.list(some...)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Strays returns the keys of the orphans that the last Sweep kept. The caller
// must not change the slice.
func (p *Partition) Strays() []string {
	if keys := p.strays.Load(); keys != nil {
		return *keys
	}
	return nil
}

func markLive(ctx context.Context, t pageTree, p page, names map[string]bool) error {
	for _, e := range p.Segments {
		names[e.Name] = true
	}
	for _, ref := range p.Pages {
		names[ref.Name] = true
		child, err := t.open(ctx, ref)
		if err == nil {
			err = markLive(ctx, t, child, names)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// redundant reports whether each offset of an orphan has expired or is held,
// with the same leader epoch, by a sound segment that is in the sorted listing.
func redundant(ctx context.Context, c *remote.Client, v *View, orphan remote.Object, listing []remote.Object) (bool, error) {
	s, epochs, err := remote.Describe(ctx, c, orphan)
	if unreadable(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if s.End <= v.LogStart {
		return true, nil
	}
	base := max(s.Base, v.LogStart)
	if s.End > v.End || v.Epochs.Diverge(epochs, base, s.End) < s.End {
		return false, nil
	}
	for live, err := range v.Segments(ctx, base) {
		if err != nil {
			return false, err
		}
		if live.Base >= s.End {
			break
		}
		_, present := slices.BinarySearchFunc(listing, live.Key, func(o remote.Object, key string) int { return strings.Compare(o.Key, key) })
		if !present || live.Damaged && (!s.Damaged || live.Records < s.Records) {
			return false, nil
		}
	}
	return true, nil
}

// unreadable reports whether err is about the object, not the way to it.
func unreadable(err error) bool {
	_, damaged := errors.AsType[*remote.DamageError](err)
	return damaged || errors.Is(err, remote.ErrNotFound)
}
