package verify

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// filesPerLog bounds the descriptors that one open log holds.
const filesPerLog = 16

// localLog is the disk's copy of a partition.
type localLog struct {
	// Log is nil if the directory cannot be opened, for the reason in err.
	*hot.Log
	err error
	directory
	damage []hot.DamageError
	// own says that its records beyond the bucket's end belong to the log.
	own bool
	// contradicted says that it ought to hold the bucket's records, but has others.
	contradicted atomic.Bool
	// agreed is the offset below which it is known to hold the log's records.
	agreed int64
}

func (l *localLog) usable() bool { return l != nil && l.Log != nil }

// continues reports whether the log goes on here where the bucket's part ends.
func (l *localLog) continues() bool { return l.usable() && l.own && !l.contradicted.Load() }

// openLocal opens and verifies the partition's directory, if it has one. Only a
// repair of a single node lets recovery write to it.
func (p *partition) openLocal(ctx context.Context) (err error) {
	dir, ok := p.disk.partitions[p.name]
	if !ok || !p.ownsDisk() || dir.topic != p.id.Topic && dir.topic != (manifest.TopicID{}) {
		return ctx.Err()
	}
	fsys := p.disk.fs
	if !p.mendsDisk() {
		if fsys, err = newShadow(fsys, dir.path); errors.Is(err, fs.ErrNotExist) {
			return nil // the repair has set it aside
		} else if err != nil {
			return err
		}
	}
	if _, _, err := tiering.ReadWatermarks(p.disk.fs, dir.path); err != nil {
		return err
	}
	l := &localLog{directory: dir}
	p.local = l
	l.Log, l.err = hot.Open(dir.path, hot.Options{
		Shared:  &hot.Shared{FS: fsys, Files: vfs.NewPool(fsys, filesPerLog), Logger: slog.New(recoveryNotes{p}), Used: new(atomic.Int64)},
		TopicID: p.id.Topic, Settings: p.settings, AsideDir: dir.asideDir(),
	})
	if errors.Is(l.err, hot.ErrNewer) || lacksMeans(l.err) {
		return l.err
	} else if l.err != nil {
		p.diskDamage(dir.path, remote.Range{}, l.err.Error())
		return nil
	}
	if l.own = p.cluster == nil && p.inTenure(l.Log); l.own {
		p.holder.Store(true)
	}
	if err := p.verifyLocal(); err != nil {
		return errors.Join(err, p.closeLocal())
	}
	return nil
}

// inTenure reports whether a directory has served in the store's present tenure.
// Its mark goes with a lost checkpoint. On the holder's disk its leader epochs
// then decide, as they do when a start restores it.
func (p *partition) inTenure(l *hot.Log) bool {
	b, journal, tenure := l.Bounds(), p.disk.journal, p.node.Tenure
	return tiering.WrittenIn(l, tenure) || journal.Known() && journal.Tenure == tenure && b.End > b.Start && l.Epochs().At(b.End-1) >= tenure
}

// lacksMeans reports whether an error is for want of room, rights or resources, and so says nothing of the files.
func lacksMeans(err error) bool {
	return slices.ContainsFunc([]error{hot.ErrNoSpace, fs.ErrPermission, syscall.EROFS, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM},
		func(want error) bool { return errors.Is(err, want) })
}

func (s *store) mendsDisk() bool { return s.lease != nil && s.cluster == nil }

// diskDamage reports damage to the disk's copy, which on a member is not for a repair to mend.
func (p *partition) diskDamage(where string, r remote.Range, message string) {
	if p.cluster == nil {
		p.report(Damage, where, r, message)
		return
	}
	f := p.finding(Damage, where, r, message)
	f.onMember = true
	p.found.add(f)
}

func (p *partition) verifyLocal() (err error) {
	l := p.local
	if l.damage, err = l.Verify(); err != nil {
		return err
	}
	for _, d := range l.damage {
		p.diskDamage(d.File, remote.Range{Base: d.Base, End: d.End}, fmt.Sprintf("byte %d: no sound batch begins here", d.Position))
	}
	if l.Damaged() {
		p.diskDamage(l.path, remote.Range{Base: l.Bounds().End, End: -1}, "the log ends before records that it had synced")
	}
	for _, s := range l.Segments() {
		// This has the log check the snapshot, and make a bad one again.
		if _, err := l.Producers(s.Base); err != nil {
			return err
		}
		p.count(Totals{LocalSegments: 1, Bytes: s.Bytes})
	}
	return nil
}

func (p *partition) closeLocal() error {
	l := p.local
	if p.local = nil; !l.usable() {
		return nil
	}
	return l.Close()
}

// recoveryNotes turns what a log says while it recovers into findings.
type recoveryNotes struct{ *partition }

func (n recoveryNotes) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (n recoveryNotes) WithAttrs([]slog.Attr) slog.Handler { return n }
func (n recoveryNotes) WithGroup(string) slog.Handler      { return n }

func (n recoveryNotes) Handle(_ context.Context, r slog.Record) error {
	attrs := map[string]slog.Value{}
	r.Attrs(func(a slog.Attr) bool {
		attrs[a.Key] = a.Value
		return true
	})
	err, _ := attrs["err"].Any().(error)
	_, damage := errors.AsType[*hot.DamageError](err)
	copied, setAside := attrs["copy"]
	switch {
	case setAside && n.mendsDisk():
		n.did(attrs["file"].String(), remote.Range{}, fmt.Sprintf("%s bytes from byte %s were set aside as %s", attrs["bytes"], attrs["position"], copied))
	case setAside:
		n.report(Note, attrs["file"].String(), remote.Range{},
			fmt.Sprintf("the next start sets aside %s bytes from byte %s, as it does with a write that a crash cut short", attrs["bytes"], attrs["position"]))
	case damage || err == nil: // verifyLocal reports these with their offsets
	case n.cluster != nil:
		n.report(Note, n.local.path, remote.Range{}, "the node mends this by itself: "+strings.ReplaceAll(err.Error(), n.local.path+"/", ""))
	case n.lease != nil:
		n.did(n.local.path, remote.Range{}, r.Message+": "+strings.ReplaceAll(err.Error(), n.local.path+"/", ""))
	default:
		n.report(Damage, n.local.path, remote.Range{}, strings.ReplaceAll(err.Error(), n.local.path+"/", ""))
	}
	return nil
}

// compareEpochs finds how far the disk holds the log that the bucket does.
func (p *partition) compareEpochs() {
	p.epochs = p.view.Epochs
	if l := p.local; l.usable() {
		b, diverged := l.Bounds(), false
		l.agreed = b.Start
		compare := func(epochs record.Epochs, base, end int64) {
			if base, end = max(base, b.Start, p.logStart), min(end, b.End); base < end && !diverged {
				l.agreed = l.Epochs().Diverge(epochs, base, end)
				diverged = l.agreed < end
			}
		}
		compare(p.view.Epochs, p.view.LogStart, p.view.End)
		for _, r := range p.runs {
			compare(record.Epochs{{Epoch: r.LeaderEpoch, Offset: r.Base}}, r.Base, r.End)
		}
		rest := remote.Range{Base: l.agreed, End: b.End}
		switch {
		case l.own && diverged:
			l.own = false
			l.contradicted.Store(true)
			p.report(Damage, l.path, rest, "the disk and the bucket hold these offsets under different leader epochs")
		case l.own:
			l.agreed, p.logStart, p.epochs = b.End, max(p.logStart, b.LogStart), p.epochs.Extend(l.Epochs())
		case p.cluster != nil && diverged:
			p.report(Note, l.path, rest, "a later leader wrote other records at these offsets; the node sets these aside when it follows again")
		case p.cluster == nil && l.agreed < b.End && b.End > p.logStart:
			p.report(Note, l.path, rest, "another disk has held the store since; the next start sets aside what the bucket does not have")
		}
	}
	for _, r := range p.runs {
		p.epochs = p.epochs.Extend(record.Epochs{{Epoch: r.LeaderEpoch, Offset: r.Base}})
	}
}

// compareBatches checks that the disk and a sound object hold the same batches.
// Compaction changes an object before the disk's copy is evicted, so it is left out.
func (p *partition) compareBatches(ctx context.Context, s remote.Segment) error {
	l := p.local
	if !l.usable() || len(l.damage) > 0 || s.Damaged || p.settings.Compact {
		return nil
	}
	r := remote.Range{Base: max(s.Base, l.Bounds().Start, p.logStart, p.view.Compacted), End: min(s.End, l.agreed)}
	if r.Base >= r.End {
		return nil
	}
	here, err := digest(l.Scan(r.Base, r.End))
	if err != nil {
		return err
	}
	there, err := digest(merge(r, p.fromObject(ctx, s)))
	if _, vanished := errors.AsType[gap](err); vanished {
		return nil // a writer on another disk has collected it
	}
	if err == nil && here != there {
		l.contradicted.Store(true)
		p.diskDamage(s.Key, r, "the disk holds other records at these offsets")
	}
	return err
}

// digest sums the headers of batches, which hold their offsets, epochs and CRCs.
func digest(batches iter.Seq2[record.Batch, error]) (sum uint32, _ error) {
	for b, err := range batches {
		if err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, crc32.IEEETable, b[:record.HeaderSize])
	}
	return sum, nil
}
