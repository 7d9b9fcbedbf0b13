package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// partition is one pass over one partition.
type partition struct {
	*store
	id       tiering.Partition
	name     string
	settings settings.Topic
	step     string
	// bytesLeft is its share of the progress bar, guarded by the store's mu.
	bytesLeft int64

	local *localLog
	survey
}

// survey is what the bucket was found to hold of a partition.
type survey struct {
	// view is nil if the manifest cannot be read.
	view *manifest.View
	// lastEpoch, in a cluster, is the highest leader epoch that has left a trace.
	lastEpoch int64
	// held are the runs in the log's tails. Of those, runs continue the log, which begins at logStart, up to end.
	held, runs    []tailRun
	logStart, end int64
	// epochs are those of the whole log, the disk's part included.
	epochs record.Epochs

	// rebuild says that the manifest is missing, corrupt or behind its objects.
	rebuild bool
	// short says that offsets are missing between the manifest's end and the tail or the disk.
	short bool
	// flawed are the objects to write again, guarded by the store's mu.
	flawed []flaw
	// unreadable are the keys of objects outside the manifest that cannot be described.
	unreadable []string
}

// flaw is a segment object that is missing, damaged, or lacks what can be had elsewhere.
type flaw struct {
	remote.Segment
	missing bool
	// tableOnly says that the damage is in the chunk table, and none was found in the chunks.
	tableOnly bool
}

func (p *partition) folder() string { return fmt.Sprintf("topics/%s/%d/", p.id.Topic, p.id.Number) }

func (p *partition) manifestOptions() manifest.Options {
	o := manifest.Options{Client: p.client, Pages: p.pages, Topic: p.id.Topic, Partition: p.id.Number, Epoch: p.node.Epoch, Grace: p.Node.DeleteAfter}
	if p.cluster != nil && p.view != nil {
		o.Epoch = p.view.WriterEpoch() // only etcd gives out new ones
	}
	return o
}

func (p *partition) finding(kind Kind, where string, r remote.Range, message string) Finding {
	return p.locate(Finding{Kind: kind, Partition: p.name, Where: where, Offsets: offsets(r), Message: message, partition: p.id})
}

func (p *partition) report(kind Kind, where string, r remote.Range, message string) {
	p.found.add(p.finding(kind, where, r, message))
	if kind == Damage {
		p.suspect()
	}
}

// suspect has a repair look at the partition.
func (p *partition) suspect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.suspects[p.id] = true
}

func (p *partition) count(t Totals) {
	p.mu.Lock()
	p.checked.add(t)
	p.mu.Unlock()
	p.advance(t.Bytes)
}

func (p *partition) advance(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	bytes = min(bytes, p.bytesLeft)
	p.bytesLeft, p.done = p.bytesLeft-bytes, p.done+bytes
	if p.Progress != nil {
		p.Progress(p.step, p.done, p.total)
	}
}

func (p *partition) check(ctx context.Context) error {
	if err := p.openLocal(ctx); err != nil {
		return err
	}
	return errors.Join(p.examine(ctx, true), p.closeLocal())
}

// examine surveys the bucket, and compares it with the disk. Only with deep
// does it read the segment objects.
func (p *partition) examine(ctx context.Context, deep bool) error {
	p.survey = survey{}
	// The listing comes first, so that the manifest accounts for all that was committed in it.
	listing, err := p.client.List(ctx, p.folder())
	if err != nil {
		return err
	}
	key, outside := p.folder()+manifestName, map[string]remote.Object{}
	for _, o := range listing {
		if strings.HasSuffix(o.Key, objectSuffix) {
			outside[o.Key] = o
		}
	}
	view, err := manifest.Load(ctx, p.manifestOptions())
	if err == nil && len(outside) > 0 && !slices.ContainsFunc(listing, func(o remote.Object) bool { return o.Key == key }) {
		_, _, err = p.client.Read(ctx, key)
	}
	if p.cluster != nil {
		err = cmp.Or(err, p.checkClaim(view, listing))
	}
	if err == nil && view.Deleted {
		return nil
	}
	if err == nil {
		p.view = view
		holes := p.followTail()
		p.compareEpochs()
		if err = p.checkObjects(ctx, outside, deep); err == nil {
			p.checkSeams(holes)
			return p.checkOutside(ctx, outside)
		}
	}
	if !errors.Is(err, manifest.ErrCorrupt) && !errors.Is(err, manifest.ErrLost) && !errors.Is(err, remote.ErrNotFound) {
		return err
	}
	if view != nil && !p.quiet && errors.Is(err, manifest.ErrLost) {
		if latest, err := manifest.Load(ctx, p.manifestOptions()); err == nil && (latest.End != view.End || latest.LogStart != view.LogStart || latest.Size != view.Size) {
			return p.examine(ctx, deep) // the writer has collected a page meanwhile
		}
	}
	p.rebuild = true
	p.report(Damage, key, remote.Range{}, explain(key, err))
	return nil
}

// checkObjects checks the objects that the manifest names, and takes them out of outside.
func (p *partition) checkObjects(ctx context.Context, outside map[string]remote.Object, deep bool) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(objectsAtOnce)
	for s, err := range p.view.Segments(ctx, p.view.LogStart) {
		if err != nil {
			if failure := g.Wait(); failure != nil {
				return failure
			}
			return err
		}
		if delete(outside, s.Key); deep && s.End > p.logStart {
			g.Go(func() error { return p.checkObject(ctx, s) })
		}
	}
	return g.Wait()
}

func (p *partition) checkObject(ctx context.Context, s remote.Segment) error {
	damage, err := remote.Verify(ctx, p.client, s)
	f, flawed := flaw{Segment: s, missing: errors.Is(err, remote.ErrNotFound)}, false
	if f.missing {
		if named, err := p.stillNamed(ctx, s); err != nil || !named {
			return err
		}
		flawed = true
		p.report(Damage, s.Key, p.retained(remote.Range{Base: s.Base, End: s.End}), "it is missing")
	} else if err != nil {
		return err
	}
	p.count(Totals{SegmentObjects: 1, Bytes: s.Size})
	f.tableOnly = len(damage) == 1 && damage[0].Position == s.TableAt
	for _, d := range damage {
		r := p.retained(remote.Range{Base: d.Base, End: d.End})
		switch {
		case !d.Recorded:
			flawed = true
			p.report(Damage, s.Key, r, fmt.Sprintf("byte %d: %s", d.Position, d.Reason))
		case r.Base == r.End:
		default:
			_, mendable, err := firstBatch(merge(r, p.fromDisk, p.fromTail(ctx)))
			if err != nil {
				return err
			}
			if flawed = flawed || mendable; mendable {
				p.report(Damage, s.Key, r, "the object lacks records that the disk or the tail still holds")
			} else {
				p.report(Lost, s.Key, r, "neither tier holds these records; reading them is an error")
			}
		}
	}
	if flawed {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.flawed = append(p.flawed, f)
		return nil
	}
	return p.compareBatches(ctx, s)
}

// retained returns the part of a range that is not below the log start.
func (p *partition) retained(r remote.Range) remote.Range {
	return remote.Range{Base: min(max(r.Base, p.logStart), r.End), End: r.End}
}

// stillNamed tells a lost object from one that a running writer has collected.
func (p *partition) stillNamed(ctx context.Context, s remote.Segment) (bool, error) {
	latest, err := manifest.Load(ctx, p.manifestOptions())
	if err != nil {
		return false, err
	}
	for now, err := range latest.Segments(ctx, s.Base) {
		return now.Key == s.Key, err
	}
	return false, nil
}

// checkSeams checks that the tail and the disk begin where the objects end.
func (p *partition) checkSeams(holes []remote.Range) {
	for _, r := range p.runs {
		if r.Damaged {
			p.report(Damage, r.key, p.retained(remote.Range{Base: r.Base, End: r.End}), "the tail's copy of these records is damaged")
		}
	}
	key := p.folder() + manifestName
	if !p.tail.moved {
		for _, hole := range holes {
			if p.short = true; p.cluster != nil {
				p.report(Note, key, hole, "the tail lacks these offsets; the next leader ships them again, or, if its disk lacks them too, sets the later ones aside")
			} else {
				p.report(Damage, key, hole, "neither the manifest nor the tail has these offsets, though the tail has later ones")
			}
		}
	}
	if r := p.evicted(); r.Base < r.End {
		p.short = true
		p.report(Damage, key, r, "the manifest lacks offsets that were evicted from the disk")
	}
}

// evicted returns the offsets that the manifest lacks, although the disk has let go of them.
func (p *partition) evicted() remote.Range {
	if l := p.local; l.continues() || p.cluster != nil && l.usable() {
		b := l.Bounds()
		return remote.Range{Base: min(max(p.view.End, p.logStart, b.LogStart), b.Start), End: b.Start}
	}
	return remote.Range{}
}

// checkOutside looks among the objects that the manifest does not name for
// signs that it has gone back to an earlier version.
func (p *partition) checkOutside(ctx context.Context, outside map[string]remote.Object) error {
	covered := p.end
	if p.local.continues() {
		covered = max(covered, p.local.Bounds().End)
	}
	for _, key := range slices.Sorted(maps.Keys(outside)) {
		s, epochs, err := remote.Describe(ctx, p.client, outside[key])
		_, damaged := errors.AsType[*remote.DamageError](err)
		switch {
		case damaged:
			p.unreadable = append(p.unreadable, key)
			p.report(Note, key, remote.Range{}, "the manifest does not name this damaged object; tierlog dump shows what is left of it")
			continue
		case errors.Is(err, remote.ErrNotFound):
			continue
		case err != nil:
			return err
		}
		r := remote.Range{Base: s.Base, End: s.End}
		replaces := slices.ContainsFunc(p.flawed, func(f flaw) bool { return f.missing && s.Base < f.End && f.Base < s.End })
		beyond := s.End > max(p.view.End, p.logStart) && (p.short || s.End > covered)
		// A later leader that has claimed the manifest may hold other records there, on its disk alone.
		keyEpoch, _ := manifest.KeyEpoch(key)
		switch {
		case !replaces && !beyond:
		case epochs.At(s.End-1) < p.epochs.At(s.End-1) || p.cluster != nil && !replaces && keyEpoch < p.view.WriterEpoch():
			p.report(Note, key, r, "a writer was superseded before it committed this object, and the log went on without it")
		case p.quiet || p.short || replaces:
			p.rebuild = true
			p.report(Damage, key, r, "the manifest does not name this object, though it lacks its offsets")
		default:
			p.suspect()
			p.report(Note, key, r, "the manifest does not name this object yet; that is normal while a server uploads")
		}
	}
	return nil
}
