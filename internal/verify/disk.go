package verify

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

const journalName = "journal.json"

// disk is the node's data directories. Unless it is held it counts as empty.
type disk struct {
	fs      vfs.FS
	held    bool
	dirs    []string
	locks   []io.Closer
	journal manifest.Journal
	// corrupt has the error of each data directory whose journal cannot be read.
	corrupt map[string]error
	// partitions are by name.
	partitions map[string]directory
	// slot is that of the store that the disk belongs to, once that is known.
	slot *int
}

// directory is a partition's.
type directory struct {
	path string
	// topic is zero if it cannot be read.
	topic manifest.TopicID
}

func (d directory) asideDir() string {
	return filepath.Join(engine.AsideDir(filepath.Dir(d.path)), filepath.Base(d.path))
}

func openDisk(o Options, found *findings) (*disk, error) {
	d := &disk{fs: o.Node.FS, corrupt: map[string]error{}, partitions: map[string]directory{}}
	if o.Node.ReadOnly {
		found.add(Finding{Kind: Note, Message: "the disk was not checked: a read replica keeps nothing on it"})
		return d, nil
	}
	for _, dir := range o.Node.DataDirs {
		err := d.lock(filepath.Clean(dir), o.Repair)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			found.add(Finding{Kind: Note, Where: dir, Message: "this data directory does not exist"})
		case errors.Is(err, vfs.ErrLocked) && !o.Repair:
			d.unlock()
			found.add(Finding{Kind: Note, Where: dir, Message: "the disk was not checked: that needs its lock, which a running process holds"})
			return &disk{}, nil
		case err != nil:
			d.unlock()
			return nil, fmt.Errorf("data directory %s: %w", dir, err)
		}
	}
	d.held = len(d.dirs) > 0
	if err := d.read(); err != nil {
		d.unlock()
		return nil, err
	}
	return d, nil
}

func (d *disk) lock(dir string, exclusive bool) error {
	if _, err := d.fs.List(dir); err != nil {
		return err
	}
	take := engine.ShareLock
	if exclusive {
		take = func(dir string) (io.Closer, error) { return d.fs.Lock(engine.LockFile(dir)) }
	}
	switch lock, err := take(dir); {
	case err == nil:
		d.locks = append(d.locks, lock)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	d.dirs = append(d.dirs, dir)
	return nil
}

func (d *disk) unlock() {
	for _, lock := range d.locks {
		_ = lock.Close() // the lock goes whatever the answer
	}
}

func (d *disk) read() error {
	for _, dir := range d.dirs {
		switch j, err := manifest.ReadJournal(d.fs, []string{dir}); {
		case errors.Is(err, manifest.ErrCorrupt):
			d.corrupt[dir] = err
		case err != nil:
			return err
		case j.Sequence > d.journal.Sequence:
			d.journal = j
		}
		entries, err := d.fs.List(dir)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if _, _, ok := engine.SplitPartitionName(e.Name); !ok || !e.Dir {
				continue
			}
			path := filepath.Join(dir, e.Name)
			if other, twice := d.partitions[e.Name]; twice {
				return fmt.Errorf("%s and %s are the same partition; move one away", other.path, path)
			}
			id, err := hot.TopicID(d.fs, path)
			if errors.Is(err, hot.ErrNewer) { // opening the log reports any other failure
				return err
			}
			d.partitions[e.Name] = directory{path, id}
		}
	}
	if d.journal.Known() {
		d.slot = new(d.journal.Slot)
	}
	return nil
}

func (d *disk) checkJournal(found *findings, member bool) {
	lost := member && d.journal.Sequence == 0
	for _, dir := range slices.Sorted(maps.Keys(d.corrupt)) {
		where := filepath.Join(dir, journalName)
		found.add(Finding{Kind: Damage, Where: where, Message: cmp.Or(errors.Unwrap(d.corrupt[dir]), d.corrupt[dir]).Error(), onMember: lost})
	}
	switch {
	case d.journal.Sequence > 0 || len(d.partitions) == 0:
	case d.slot == nil:
		found.add(Finding{Kind: Damage, Where: d.dirs[0], Message: "it has no journal, and its partitions are of no topic in the bucket; " +
			"move it away, and use tierlog import to bring its records in"})
	case len(d.corrupt) == 0:
		found.add(Finding{Kind: Damage, Where: filepath.Join(d.dirs[0], journalName), Message: "the journal is missing", onMember: lost})
	}
}

// adviseMember says what to do if the findings have damage to a member's disk.
func (d *disk) adviseMember(found *findings) {
	if slices.ContainsFunc(found.inOrder(), func(f Finding) bool { return f.onMember }) {
		found.add(Finding{Kind: Note, Where: d.dirs[0], Message: "a repair does not change a member's disk. While the other replicas are in sync, " +
			"move this node's data directories away and start it: replication refills it"})
	}
}

// mendJournal sets corrupt copies aside, and writes the journal if a copy was
// sound or the store's repair has made a new one.
func (d *disk) mendJournal(repairs *findings) error {
	rewrite := d.journal.Known() && d.journal.Sequence == 0 || d.journal.Sequence > 0 && len(d.corrupt) > 0
	for _, dir := range slices.Sorted(maps.Keys(d.corrupt)) {
		name, aside := filepath.Join(dir, journalName), filepath.Join(engine.AsideDir(dir), "journal")
		if err := tiering.SetAside(d.fs, name, aside); err != nil {
			return err
		}
		delete(d.corrupt, dir)
		repairs.add(Finding{Kind: Repaired, Where: name, Message: "set aside in " + aside})
	}
	if !rewrite {
		return nil
	}
	if err := d.journal.Write(d.fs, d.dirs); err != nil {
		return err
	}
	repairs.add(Finding{Kind: Repaired, Where: filepath.Join(d.dirs[0], journalName), Message: "written anew"})
	return nil
}

// bytes returns the size of a partition's segments.
func (d *disk) bytes(name string) (total int64) {
	dir, ok := d.partitions[name]
	if !ok {
		return 0
	}
	entries, _ := d.fs.List(dir.path) // only for the progress bar
	for _, e := range entries {
		if filepath.Ext(e.Name) == ".log" {
			total += e.Size
		}
	}
	return total
}
