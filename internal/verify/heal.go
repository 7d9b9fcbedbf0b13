package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// repair makes the bucket hold the best of both tiers, and only then lets go of
// what is damaged on the disk.
func (p *partition) repair(ctx context.Context) (err error) {
	if err := p.openLocal(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.closeLocal()) }()
	if err := p.examine(ctx, p.lease.deep[p.id]); err != nil {
		return err
	}
	if p.rebuild || p.cluster != nil && p.view != nil && len(p.view.Tails) == 0 {
		if err := p.rebuildManifest(ctx); err != nil {
			return err
		}
	}
	if p.view == nil && p.rebuild {
		return fmt.Errorf("the rebuilt manifest cannot be read: %w", manifest.ErrCorrupt)
	} else if p.view == nil {
		return nil // its topic is deleted
	}
	claimed, err := manifest.Claim(ctx, p.manifestOptions())
	if err != nil {
		return err
	}
	if v := claimed.View(); v.End != p.view.End || v.LogStart != p.view.LogStart || v.Size != p.view.Size {
		// A writer that had been paused committed before the claim.
		if err := p.examine(ctx, true); err != nil {
			return err
		}
	}
	slices.SortFunc(p.flawed, func(a, b flaw) int { return cmp.Compare(a.Base, b.Base) })
	for _, f := range p.flawed {
		if err := p.rewrite(ctx, claimed, f); err != nil {
			return err
		}
	}
	if p.view = claimed.View(); p.cluster != nil {
		return p.extendShared(ctx, claimed)
	}
	if err := p.regainEnd(ctx); err != nil {
		return err
	}
	l := p.local
	if p.short || !p.tail.sound() || l.continues() && (len(l.damage) > 0 || l.Damaged()) {
		if err := p.tierEverything(ctx, claimed); err != nil {
			return err
		}
	}
	return p.mendLocal()
}

func (p *partition) lost(where string, r remote.Range, message string) {
	p.lease.actions.add(p.finding(Lost, where, r, message))
}

func (p *partition) rebuildManifest(ctx context.Context) error {
	key, start := p.folder()+manifestName, int64(-1)
	if p.view != nil {
		start = p.logStart
	} else if p.local.continues() || p.cluster != nil && p.local.usable() {
		start = p.local.Bounds().LogStart
	}
	if err := p.holdStart(ctx, start); err != nil {
		return err
	}
	rebuild := func(ctx context.Context) (manifest.Rebuilt, error) { return manifest.Rebuild(ctx, p.manifestOptions()) }
	if p.cluster != nil {
		rebuild = p.rebuildShared
	}
	rebuilt, err := rebuild(ctx)
	if err != nil {
		return err
	}
	v, message := rebuilt.View, "rebuilt from the segment objects"
	if rebuilt.Aside != "" {
		message += "; the old one is set aside as " + rebuilt.Aside
	}
	p.did(key, remote.Range{Base: v.LogStart, End: v.End}, message)
	if start >= 0 && start < v.LogStart {
		p.lost(key, remote.Range{Base: start, End: v.LogStart}, "no object holds these offsets, so the log now starts after them; they may have expired")
		if err := p.setAsideSegments(func(s hot.Segment) bool { return s.Base < v.LogStart && s.End > start }); err != nil {
			return err
		}
	}
	if err := p.examine(ctx, true); err != nil {
		return err
	}
	if len(p.unreadable) == 0 {
		return nil
	}
	// An object that cannot be described has left a gap, or the end is short of it.
	for s, err := range p.view.Segments(ctx, p.logStart) {
		if err != nil {
			return err
		}
		listed := slices.ContainsFunc(p.flawed, func(f flaw) bool { return f.Key == s.Key })
		if s.Damaged && !listed && len(p.streamsAt(ctx, s.Base)) > 0 {
			p.flawed = append(p.flawed, flaw{Segment: s})
		}
	}
	if len(p.streamsAt(ctx, p.view.End)) > 0 && !p.short && p.end == p.view.End && !p.local.continues() {
		p.lost(key, remote.Range{Base: p.end, End: -1}, "the object that holds these offsets cannot be described; it is kept, and tierlog dump reads it")
	}
	return nil
}

// holdStart keeps a rebuild from starting the log after records that the disk
// still has. If no object begins where they do, it writes one that lists them as
// damaged, and the repair then fills that from the disk like any other. In a
// compacted topic their tombstones may be gone, so there they stay out.
func (p *partition) holdStart(ctx context.Context, start int64) error {
	if !p.local.continues() && (p.cluster == nil || !p.local.usable()) || p.settings.Compact {
		return nil
	}
	held := slices.DeleteFunc(slices.Clone(p.local.Segments()), func(s hot.Segment) bool { return s.End <= start })
	if len(held) == 0 {
		return nil
	}
	listing, err := p.client.List(ctx, p.folder())
	if err != nil {
		return err
	}
	r := remote.Range{Base: held[0].Base, End: math.MaxInt64}
	var next remote.Object
	for _, o := range listing {
		digits, _, _ := strings.Cut(strings.TrimPrefix(o.Key, p.folder()), "-")
		if base, err := strconv.ParseInt(digits, 10, 64); err == nil && base >= r.Base && base < r.End {
			r.End, next = base, o
		}
	}
	if r.End <= max(r.Base, start) || r.End == math.MaxInt64 {
		return nil
	}
	// A member's copy is the log's only if it leads into the same history.
	if p.cluster != nil {
		_, epochs, err := remote.Describe(ctx, p.client, next)
		if _, damaged := errors.AsType[*remote.DamageError](err); err != nil && !damaged {
			return err
		}
		if p.local.Bounds().End <= r.End || p.local.Epochs().At(r.End) != epochs.At(r.End) {
			return nil
		}
	}
	held = slices.DeleteFunc(held, func(s hot.Segment) bool { return s.Base >= r.End })
	w := remote.NewSegmentWriter(ctx, p.client, manifest.RebuildKey(p.manifestOptions(), r.Base, start), remote.WriterOptions{Base: r.Base})
	defer w.Abort()
	w.AddDamage(r.Base, r.End)
	_, err = w.Finish(remote.Trailer{
		End: r.End, Epochs: p.local.Epochs().Between(r.Base, r.End),
		FirstAppend: held[0].FirstAppend.UnixMilli(), LastAppend: held[len(held)-1].LastAppend.UnixMilli(),
	})
	return err
}

// streamsAt returns the objects outside the manifest that begin at an offset and cannot be described.
func (p *partition) streamsAt(ctx context.Context, base int64) (sources []source) {
	for _, key := range p.unreadable {
		if strings.HasPrefix(path.Base(key), fmt.Sprintf("%020d-", base)) {
			sources = append(sources, p.fromStream(ctx, key, base, false))
		}
	}
	return sources
}

// rewrite replaces an object with one made of what is sound in it, and of what
// the disk and the tail hold of the rest.
func (p *partition) rewrite(ctx context.Context, claimed *manifest.Partition, f flaw) error {
	producers, err := remote.Producers(ctx, p.client, f.Segment)
	if _, damaged := errors.AsType[*remote.DamageError](err); damaged || f.missing {
		producers, err = p.producersAt(f.End)
	}
	if err != nil {
		return err
	}
	sources := slices.Concat(
		[]source{p.fromObject(ctx, f.Segment), p.fromDisk, p.fromTail(ctx), p.fromStream(ctx, f.Key, f.Base, f.tableOnly && !f.Damaged)}, p.streamsAt(ctx, f.Base))
	key, done := claimed.NewKey(f.Base)
	defer done()
	r := remote.Range{Base: f.Base, End: f.End}
	trailer := remote.Trailer{FirstAppend: f.FirstAppend, LastAppend: f.LastAppend, MaxTimestamp: f.MaxTimestamp, Producers: producers}
	s, err := p.writeObject(ctx, key, r, trailer, sources)
	if err != nil {
		return err
	}
	message := "written again as " + path.Base(key)
	if !f.missing {
		aside, err := p.copyAside(ctx, f.Key, p.folder()+"aside/"+path.Base(f.Key))
		if err != nil {
			return err
		}
		message += "; the old one is set aside as " + aside
	}
	if err := claimed.Replace([]remote.Segment{f.Segment}, []remote.Segment{s}); err != nil {
		return err
	}
	p.did(f.Key, r, message)
	return nil
}

// writeObject uploads a range, and lists as damaged what no source holds.
func (p *partition) writeObject(ctx context.Context, key string, r remote.Range, t remote.Trailer, sources []source) (remote.Segment, error) {
	w := remote.NewSegmentWriter(ctx, p.client, key, remote.WriterOptions{
		Base: r.Base, KeyFilters: p.settings.KeyIndex(), CountTombstones: true, IndexInterval: p.settings.IndexIntervalBytes,
	})
	defer w.Abort()
	at, endsLost, greatest := r.Base, false, int64(0)
	for b, err := range merge(r, sources...) {
		if err == nil && (b.BaseOffset() < at || b.EndOffset() > r.End) {
			err = gap{max(b.BaseOffset(), at), min(b.EndOffset(), r.End)}
		}
		if g, ok := errors.AsType[gap](err); ok {
			w.AddDamage(g.Base, g.End)
			at, endsLost, err = g.End, true, nil
		} else if err == nil {
			at, endsLost, greatest, err = b.EndOffset(), false, max(greatest, b.MaxTimestamp()), w.Add(b)
		}
		if err != nil {
			return remote.Segment{}, err
		}
	}
	// A search by time passes over the object unless it asks for at most its
	// greatest timestamp, so that has to account for what is lost at its end.
	if endsLost && t.MaxTimestamp <= greatest {
		var err error
		if t.MaxTimestamp, err = p.timestampFrom(ctx, r.End, t.LastAppend); err != nil {
			return remote.Segment{}, err
		}
	}
	t.End, t.Epochs = r.End, p.epochs.Between(r.Base, r.End)
	return w.Finish(t)
}

// timestampFrom returns the greatest timestamp of the first sound batch from an offset on, or otherwise if there is none.
func (p *partition) timestampFrom(ctx context.Context, offset, otherwise int64) (int64, error) {
	for b, err := range merge(remote.Range{Base: offset, End: math.MaxInt64}, p.fromDisk, p.fromManifest(ctx), p.fromTail(ctx)) {
		if err == nil {
			return b.MaxTimestamp(), nil
		}
		if _, isGap := errors.AsType[gap](err); !isGap {
			return 0, err
		}
	}
	return otherwise, nil
}

// producersAt returns the disk's producer state at an offset, or nil if it has none.
func (p *partition) producersAt(offset int64) ([]byte, error) {
	l := p.local
	if !l.usable() || offset > l.agreed || !slices.ContainsFunc(l.Segments(), func(s hot.Segment) bool { return s.Base == offset }) {
		return nil, nil
	}
	return l.Producers(offset)
}

// regainEnd gives a log that has lost its end what the bucket holds of that.
func (p *partition) regainEnd(ctx context.Context) error {
	l := p.local
	if !l.continues() || !l.Damaged() {
		return nil
	}
	from := l.Bounds().End
	for b, err := range merge(remote.Range{Base: from, End: p.end}, p.fromManifest(ctx), p.fromTail(ctx)) {
		if _, isGap := errors.AsType[gap](err); isGap {
			break
		}
		if err == nil {
			err = l.Replicate(b)
		}
		if err != nil {
			return err
		}
	}
	if l.agreed = l.Bounds().End; l.agreed > from {
		p.did(l.path, remote.Range{Base: from, End: l.agreed}, "restored from the bucket")
	}
	if l.Damaged() {
		p.lost(l.path, remote.Range{Base: max(l.agreed, p.end), End: -1}, "the disk had synced records here that never reached the bucket")
	}
	return nil
}

// tierEverything extends the manifest to the end of the log, so that neither
// the tail nor the disk is needed for any of it.
func (p *partition) tierEverything(ctx context.Context, claimed *manifest.Partition) error {
	p.suspect()
	now := time.Now()
	var pieces []hot.Segment
	if l := p.local; l.continues() {
		if err := errors.Join(l.Roll(), l.Sync(l.Bounds().End)); err != nil {
			return err
		}
		pieces = append([]hot.Segment{{End: l.Bounds().Start, FirstAppend: now, LastAppend: now}}, l.Segments()...)
	} else if p.tail.blind {
		p.lost(p.folder()+manifestName, remote.Range{Base: p.end, End: -1}, "if the unreadable part of the tail held records here, they are lost")
	}
	if err := claimed.Trim(p.logStart); err != nil {
		return err
	}
	for _, piece := range append(pieces, hot.Segment{End: p.end, FirstAppend: now, LastAppend: now}) {
		if piece.End > claimed.View().End {
			if err := p.extend(ctx, claimed, piece); err != nil {
				return err
			}
		}
	}
	p.view = claimed.View()
	return nil
}

// extend adds an object that reaches from the manifest's end to that of piece.
func (p *partition) extend(ctx context.Context, claimed *manifest.Partition, piece hot.Segment) error {
	r := remote.Range{Base: claimed.View().End, End: piece.End}
	sources := append([]source{p.fromDisk, p.fromTail(ctx)}, p.streamsAt(ctx, r.Base)...)
	if claimed.View().Count == 0 {
		// The log start may lie inside the first batch.
		base, ok, err := firstBatch(merge(r, sources...))
		if err != nil {
			return err
		} else if ok {
			r.Base = min(r.Base, base)
		}
	}
	producers, err := p.producersAt(r.End)
	if err != nil {
		return err
	}
	key, done := claimed.NewKey(r.Base)
	defer done()
	trailer := remote.Trailer{
		FirstAppend: piece.FirstAppend.UnixMilli(), LastAppend: piece.LastAppend.UnixMilli(), MaxTimestamp: piece.MaxTimestamp, Producers: producers,
	}
	s, err := p.writeObject(ctx, key, r, trailer, sources)
	if err == nil {
		err = claimed.Append([]remote.Segment{s}, p.epochs.Between(r.Base, r.End))
	}
	if err == nil {
		p.did(key, r, "written from what the disk and the tail hold")
	}
	return err
}

// mendLocal sets aside and evicts what is damaged, so that the bucket serves it.
func (p *partition) mendLocal() error {
	l := p.local
	switch {
	case l == nil || errors.Is(l.err, hot.ErrFormat) && l.topic != manifest.TopicID{}:
		return nil // files that tierlog did not write are for an operator to judge
	case l.err != nil || l.contradicted.Load() || !l.own && (len(l.damage) > 0 || l.Damaged()):
		if l.err != nil {
			p.lost(l.path, remote.Range{Base: p.end, End: -1}, "if the directory that does not open held records here, the log lacks them; tierlog dump reads it")
		} else if l.contradicted.Load() && l.Bounds().End > p.end {
			p.lost(l.path, remote.Range{Base: p.end, End: l.Bounds().End}, "only a directory that contradicts the bucket holds these; tierlog dump reads it")
		}
		if err := errors.Join(p.closeLocal(), tiering.SetAside(p.disk.fs, l.path, l.asideDir())); err != nil {
			return err
		}
		p.did(l.path, remote.Range{}, "set aside in "+l.asideDir()+"; the next start restores the partition from the bucket")
		return nil
	}
	var below int64
	err := p.setAsideSegments(func(s hot.Segment) bool {
		damaged := slices.ContainsFunc(l.damage, func(d hot.DamageError) bool { return path.Base(d.File) == fmt.Sprintf("%020d.log", s.Base) })
		if damaged {
			below = s.End
		}
		return damaged
	})
	if err != nil {
		return err
	}
	start := l.Bounds().Start
	if l.Damaged() {
		err = p.restartLocal()
	} else {
		err = l.Evict(min(below, p.view.End))
	}
	if b := l.Bounds(); b.Start > start {
		p.did(l.path, remote.Range{Base: start, End: b.Start}, "evicted from the disk; the bucket serves them")
	}
	if err != nil || l.Bounds().End >= max(p.view.End, p.end) {
		return err
	}
	return tiering.MarkBehind(l.Log)
}

// restartLocal empties a log whose records are all in the manifest, which makes it forget its lost end.
func (p *partition) restartLocal() error {
	producers, err := p.producersAt(p.view.End)
	if err != nil {
		return err
	}
	return p.local.Reset(p.view.End, p.epochs, producers)
}

func (p *partition) setAsideSegments(pick func(hot.Segment) bool) error {
	if !p.local.usable() || !p.mendsDisk() {
		return nil
	}
	for _, s := range p.local.Segments() {
		if pick(s) {
			if err := p.local.SetAside(s.Base); err != nil {
				return err
			}
		}
	}
	return nil
}
