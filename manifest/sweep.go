package manifest

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/tierlog/tierlog/remote"
)

// Sweep lists the partition's folder and puts its orphans on the deletion list:
// objects of this or an earlier epoch that the manifest does not lead to.
//
// An orphan that may hold the only copy of a record stays, and is among the
// partition's Strays until a later sweep finds it redundant or expired. So a manifest
// that is behind its objects costs no data that Rebuild could bring back.
//
// It holds a bounded number of keys at a time, and lists the folder again for
// the next ones. Each round acts only on a listing that was complete.
func (p *Partition) Sweep(ctx context.Context) error {
	o, folder := p.options, p.options.folder()
	var strays []string
	var after string
	var accounted *nameFilter
	for {
		objects, err := o.Client.ListFirst(ctx, folder, p.shape.sweepKeys, func(key string) bool {
			return key > after && (accounted == nil || !accounted.mayHave(strings.TrimPrefix(key, folder)))
		})
		if err != nil {
			return locate(folder, err)
		}
		kept, err := p.sweepAmong(ctx, objects)
		if err != nil {
			return err
		}
		if strays = append(strays, kept...); len(objects) < p.shape.sweepKeys {
			p.strays.Store(&strays)
			return nil
		}
		// Passing over what the manifest leads to lets the next round reach the folder's end.
		if after = objects[len(objects)-1].Key; accounted == nil {
			accounted = newNameFilter()
			if err := markKnown(ctx, o, p.View(), accounted.add); err != nil {
				return err
			}
		}
	}
}

// sweepAmong lists the orphans among some objects for deletion, and returns those that must stay.
func (p *Partition) sweepAmong(ctx context.Context, objects []remote.Object) (strays []string, _ error) {
	o, folder := p.options, p.options.folder()
	// Taken after the listing and between commits, these account for every
	// listed object of ours that is, or can still become, referenced.
	p.turn <- struct{}{}
	p.mu.Lock()
	reserved, v := maps.Clone(p.reserved), p.View()
	p.mu.Unlock()
	<-p.turn

	unknown := make(map[string]bool, len(objects))
	for _, object := range objects {
		unknown[strings.TrimPrefix(object.Key, folder)] = true
	}
	if err := markKnown(ctx, o, v, func(name string) { delete(unknown, name) }); err != nil {
		return nil, err
	}
	var orphans []deletion
	for _, object := range objects {
		name := strings.TrimPrefix(object.Key, folder)
		epoch, ours := KeyEpoch(object.Key)
		ours = ours && epoch <= o.Epoch || v.Deleted && strings.HasPrefix(name, asidePrefix)
		if _, spared := reserved[object.Key]; spared || !ours || !unknown[name] {
			continue
		}
		if strings.HasSuffix(name, segmentSuffix) && !v.Deleted {
			if ok, err := redundant(ctx, o.Client, v, object); err != nil {
				return nil, err
			} else if !ok {
				strays = append(strays, object.Key)
				continue
			}
		}
		orphans = append(orphans, deletion{Name: name})
	}
	for some := range slices.Chunk(orphans, p.shape.deletionPage) {
		err := p.commit(nil, func(d *draft) error {
			d.list(some...)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return strays, nil
}

// A nameFilter of this size, 4 MiB, errs for 6 names in a million when it holds a million.
const (
	nameFilterBits   = 32 << 20
	nameFilterHashes = 8
)

// nameFilter is a set of names in fixed memory. An error hides an orphan from
// one sweep, and the salt keeps the next from making the same one.
type nameFilter struct {
	bits *bloom.BloomFilter
	salt string
}

func newNameFilter() *nameFilter {
	return &nameFilter{bits: bloom.New(nameFilterBits, nameFilterHashes), salt: rand.Text()}
}

func (f *nameFilter) add(name string) { f.bits.AddString(f.salt + name) }

func (f *nameFilter) mayHave(name string) bool { return f.bits.TestString(f.salt + name) }

// Strays returns the keys of the orphans that the last Sweep kept. The caller
// must not change the slice.
func (p *Partition) Strays() []string {
	if keys := p.strays.Load(); keys != nil {
		return *keys
	}
	return nil
}

// markKnown calls mark for every object that a view leads to, live or listed for deletion.
func markKnown(ctx context.Context, o Options, v *View, mark func(name string)) error {
	if err := markLive(ctx, v.tree, v.doc.page, mark); err != nil {
		return err
	}
	return markListed(ctx, o, v.doc.Deletions, mark)
}

func markLive(ctx context.Context, t pageTree, p page, mark func(name string)) error {
	for _, e := range p.Segments {
		mark(e.Name)
	}
	for _, ref := range p.Pages {
		mark(ref.Name)
		child, err := t.open(ctx, ref)
		if err == nil {
			err = markLive(ctx, t, child, mark)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// redundant reports whether each offset of an orphan has expired or is held,
// with the same leader epoch, by a sound segment that is in the bucket.
func redundant(ctx context.Context, c *remote.Client, v *View, orphan remote.Object) (bool, error) {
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
		if live.Damaged && (!s.Damaged || live.Records < s.Records) {
			return false, nil
		}
		if _, err := c.ReadAt(ctx, live.Key, make([]byte, 1), 0); errors.Is(err, remote.ErrNotFound) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return true, nil
}

// unreadable reports whether err is about the object, not the way to it.
func unreadable(err error) bool {
	_, damaged := errors.AsType[*remote.DamageError](err)
	return damaged || errors.Is(err, remote.ErrNotFound)
}
