package hot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/record"
)

// resume takes the checkpoint's word for what it describes, and reads what follows.
func (r *recovery) resume(c *checkpoint, files []logFile) (err error) {
	r.checkpointID, r.checkpointEnd = c.ID, c.last().End
	r.logStart.Store(c.LogStart)
	r.tenure, r.lostEnd, r.epochs = c.Tenure, c.LostEnd, c.Epochs
	r.needCheckpoint, r.stale = c.Cut, r.stale || c.Cut
	r.newFiles = true // a process that was killed may have left names unsynced

	// An eviction removes files and changes the checkpoint in either order.
	for ; len(files) > 0 && files[0].base < c.Segments[0].Base; files = files[1:] {
		if err := r.removeFiles(files[0].base); err != nil {
			return err
		}
	}
	if len(files) > 0 && files[0].base > c.last().Base {
		// A full disk kept the checkpoint from following the evictions.
		r.stale = true
		if err := r.loadFirstSnapshot(files[0].base); err != nil {
			return err
		}
		return r.readTails(r.begin(files[0]), files)
	}
	saved := c.Segments
	for len(saved) > 1 && (len(files) == 0 || saved[0].Base < files[0].base) {
		saved = saved[1:]
	}

	var s *segment
	var file logFile
	for _, d := range saved {
		s, file = r.newSegment(d.Base, d.summary, d.Index), logFile{base: d.Base, modified: d.LastAppend}
		r.found = append(r.found, s)
		switch {
		case len(files) > 0 && files[0].base < d.Base:
			return fmt.Errorf("%s overlaps the log's segments; move it out of the directory", r.stem(files[0].base)+logSuffix)
		case len(files) > 0 && files[0].base == d.Base:
			file, files = files[0], files[1:]
			if !r.has(s, index.OffsetSuffix) || !r.has(s, index.TimeSuffix) {
				r.prepare(s)
			}
		default:
			// Reads will report what it should have held as damaged.
			if err := r.createFiles(s); err != nil {
				return err
			}
		}
	}
	if r.producers, err = decodeProducers(c.Producers); err != nil {
		return err
	}
	if c.Cut {
		s.setSnapshot(c.Producers)
	}
	m, err := r.readMark(c)
	if err != nil {
		return err
	}
	if file.size < m.size {
		return r.salvage(m, file, files)
	}
	if file.size > s.Size {
		r.prepare(s)
		s.LastAppend = max(s.LastAppend, file.modified)
		if s.Size == 0 {
			s.FirstAppend = s.LastAppend
			if m.size > 0 {
				s.FirstAppend = m.firstAppend
			}
		}
		v := r.view(s)
		v.Size = m.size // the checkpoint's epochs hold up to the mark
		if err := r.replay(v, border{offset: m.end, pos: m.size}, keepDamage); err != nil {
			return err
		}
		r.stale = true
	}
	return r.readTails(s, slices.Insert(files, 0, file))
}

// readTails reads what was written after the last known fsync: the rest of s,
// whose file is the first of files, and the segments after it. The log ends at
// the first thing that is wrong there.
func (r *recovery) readTails(s *segment, files []logFile) error {
	for {
		if size := files[0].size; size > s.Size {
			if err := r.hold(s, size); err != nil {
				return err
			}
			if err := r.replay(r.view(s), s.furthest(size), stopAtDamage); err != nil {
				return err
			}
		}
		if s.Size < files[0].size || len(files) == 1 || files[1].base != s.End {
			return r.cutOff(s, files, true)
		}
		s.finish(s.End)
		files = files[1:]
		s = r.begin(files[0])
		if err := r.hold(s, 0); err != nil {
			return err
		}
	}
}

// salvage keeps what it can of a last segment whose file is shorter than what was synced.
func (r *recovery) salvage(m mark, file logFile, later []logFile) (err error) {
	r.shared.Logger.Error("synced records are missing", "file", r.stem(file.base)+logSuffix, "bytes", file.size, "synced", m.size)
	r.segments.Store(&r.found)
	if r.producers, err = r.producersAt(r.found); err != nil {
		return err
	}
	old := r.found[len(r.found)-1]
	r.closeSegment(old)
	s := r.newSegment(old.base, emptySummary(old.base, m.firstAppend), index.State{})
	s.LastAppend, s.Gaps, s.Snapshot, s.snapshot = old.LastAppend, old.Gaps, old.Snapshot, old.snapshot
	r.found[len(r.found)-1] = s
	r.prepare(s)
	v := r.view(s)
	v.Size = file.size
	if err := r.replay(v, border{offset: m.end, pos: file.size}, stopAtLastDamage); err != nil {
		return err
	}
	r.epochs, r.lostEnd, r.mustSave = epochsBelow(r.epochs, s.End), max(r.lostEnd, m.end), true
	return r.cutOff(s, slices.Insert(later, 0, file), false)
}

// adopt builds a log from its segments alone: a new one, Kafka's, or one whose
// checkpoint is lost. Nothing says what was synced, so only damage at the very
// end counts as a torn write.
func (r *recovery) adopt(files []logFile) error {
	r.mustSave = true
	if len(files) == 0 {
		// The checkpoint's own directory sync covers the new files.
		return r.createFiles(r.begin(logFile{modified: time.Now().UnixMilli()}))
	}
	if err := r.loadFirstSnapshot(files[0].base); err != nil {
		return err
	}
	for _, file := range files {
		if err := r.refuseOldFormat(file); err != nil {
			return err
		}
	}
	for i, file := range files {
		s := r.begin(file)
		v := r.view(s)
		v.Gaps = true
		to, policy := s.furthest(file.size), stopAtLastDamage
		if i+1 < len(files) {
			to.offset, policy = min(to.offset, files[i+1].base), keepDamage
		}
		if err := r.replay(v, to, policy); err != nil {
			return err
		}
		if i+1 < len(files) {
			s.finish(files[i+1].base)
		} else if err := r.cutOff(s, files[i:], false); err != nil {
			return err
		}
		if err := s.cutFile(); err != nil { // at its full length, this only syncs it
			return err
		}
		r.flushIndex(s.index, true)
	}
	return nil
}

// loadFirstSnapshot takes the producers from before the first segment, if their snapshot is sound.
func (r *recovery) loadFirstSnapshot(base int64) (err error) {
	s := r.newSegment(base, summary{Snapshot: true}, index.State{})
	if r.has(s, snapshotSuffix) {
		r.segments.Store(&[]*segment{s})
		r.producers, err = r.producersAt(r.list())
	}
	return err
}

// refuseOldFormat looks at a file's first entry: formats only ever rose along a Kafka log.
func (r *recovery) refuseOldFormat(file logFile) error {
	name := r.stem(file.base) + logSuffix
	handle := r.shared.Files.Handle(name)
	defer handle.Close()
	f, err := handle.Acquire()
	if err != nil {
		return err
	}
	defer handle.Release()
	sc := scanner{file: f, to: border{pos: file.size}}
	head, err := sc.read(0, magicAt+1)
	if head != nil && head[magicAt] < 2 && binary.BigEndian.Uint32(head[8:]) != 0 {
		return fmt.Errorf("%w: %s has message format v%d: %w", ErrFormat, name, head[magicAt], record.ErrOldFormat)
	}
	return err
}

// begin adds a segment that no checkpoint describes.
func (r *recovery) begin(file logFile) *segment {
	s := r.newSegment(file.base, emptySummary(file.base, file.modified), index.State{})
	s.setSnapshot(r.producers.encode(file.modified))
	r.prepare(s)
	r.found = append(r.found, s)
	return s
}

// prepare readies a segment's index files for more entries. Without them the entries stay in memory.
func (r *recovery) prepare(s *segment) {
	if err := s.index.Create(); err != nil {
		r.warn("index files not created", err)
	}
}

// hold has the bytes of s up to size synced before the log opens. After a failed
// fsync the page cache can hold what the disk does not, so clean pages are dropped first.
func (r *recovery) hold(s *segment, size int64) error {
	f, err := s.file.Acquire()
	if err != nil {
		return err
	}
	if size > s.Size {
		f.DropCache(s.Size, size-s.Size)
	}
	if s.pinned {
		s.file.Release()
		return nil
	}
	s.pinned = true
	r.unsynced = append(r.unsynced, unsyncedFile{s, f})
	r.shared.unsynced.Add(1)
	return nil
}

// What replay does at damage.
type damagePolicy int

const (
	keepDamage       damagePolicy = iota // it becomes a damaged range
	stopAtLastDamage                     // the same, unless nothing good follows it
	stopAtDamage
)

// replay counts the batches from the end of v's segment up to a border, as if they were being appended.
func (r *recovery) replay(v view, to border, policy damagePolicy) error {
	s, interval := v.segment, r.settings.Load().IndexIntervalBytes
	for b, err := range v.batches(region{from: border{offset: s.End, pos: s.Size}, to: to}) {
		switch d := asDamage(err); {
		case err == nil:
			r.count(s, b, interval)
		case d == nil:
			return err
		case policy == stopAtDamage, policy == stopAtLastDamage && d.resume == to.pos:
			return nil
		default:
			r.shared.Logger.Error("segment is damaged", "err", d)
			s.passDamage(d)
		}
	}
	return nil
}

// cutOff sets aside and removes what follows the end of s, whose file is the
// first of files. A torn write goes even when there is no room for a copy: it
// was never promised to last, and a full disk must not prevent a start.
func (r *recovery) cutOff(s *segment, files []logFile, torn bool) error {
	setAside := func(base int64, at border) error {
		err := r.setAsideFrom(base, at)
		if torn && errors.Is(err, ErrNoSpace) {
			r.warn("no room to keep a torn write", err)
			return nil
		}
		return err
	}
	for _, file := range slices.Backward(files[1:]) {
		if err := setAside(file.base, border{offset: file.base}); err != nil {
			return err
		}
		if err := r.removeFiles(file.base); err != nil {
			return err
		}
	}
	if files[0].size <= s.Size {
		return nil
	}
	if err := setAside(s.base, border{offset: s.End, pos: s.Size}); err != nil {
		return err
	}
	return s.cutFile()
}

// furthest returns the last border that a file of this size could have.
func (s *segment) furthest(size int64) border {
	return border{offset: s.base + min(maxSegmentOffsets, math.MaxInt64-s.base), pos: size}
}

// passDamage extends a segment that is being read over a damaged range.
func (s *segment) passDamage(d *DamageError) {
	s.damage = append(s.damage, *d)
	s.End, s.Size, s.Damaged = d.End, d.resume, true
}

// finish closes a segment that is being read, where the next begins.
func (s *segment) finish(end int64) {
	s.Gaps = s.Gaps || end != s.End
	s.End = end
	s.index.AddPeak(s.Peak)
}
