package engine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

// Names in a data directory. None ends like a partition's.
const (
	lockName       = "lock"
	ballastName    = "ballast"
	asideDirName   = "set-aside"
	trashDirName   = "trash"
	replicaDirName = "replica"
)

// partitionWeight is what a partition counts for beyond its bytes, so that
// empty ones are spread too.
const partitionWeight = 1 << 20

// Ballast is held back on each volume, so that a node can still write its
// journal, and so start, after another program has filled the volume.
const (
	minBallastBytes      = 64 << 10
	ballastBytesPerTopic = 512
)

var partitionDirName = regexp.MustCompile(`-\d+$`)

// disks are a node's data directories.
type disks struct {
	fs     vfs.FS
	logger *slog.Logger
	dirs   []string
	locks  []io.Closer
}

// lockDisks creates and locks the data directories. A read replica keeps nothing
// across starts, and works in a folder of its own so that it cannot harm a writer's files.
func lockDisks(o Options) (*disks, error) {
	d := &disks{fs: o.FS, logger: o.Logger}
	for _, dir := range o.DataDirs {
		if err := d.add(filepath.Clean(dir), o.ReadOnly); err != nil {
			return nil, errors.Join(fmt.Errorf("data directory %s: %w", dir, err), d.unlock())
		}
	}
	return d, nil
}

func (d *disks) add(dir string, replica bool) error {
	if err := d.fs.MkdirAll(dir); err != nil {
		return err
	}
	lock, err := d.fs.Lock(filepath.Join(dir, lockName))
	if err != nil {
		return err
	}
	d.locks = append(d.locks, lock)
	if replica {
		dir = filepath.Join(dir, replicaDirName)
		err = errors.Join(d.fs.RemoveAll(dir), d.fs.MkdirAll(dir))
	}
	d.dirs = append(d.dirs, dir)
	return err
}

func (d *disks) unlock() error {
	var errs []error
	for _, lock := range d.locks {
		errs = append(errs, lock.Close())
	}
	return errors.Join(errs...)
}

// keepBallast takes the ballast on wherever there is room to spare.
func (d *disks) keepBallast(topics int) error {
	ballastBytes := minBallastBytes + ballastBytesPerTopic*int64(topics)
	for _, dir := range d.dirs {
		if space, err := d.fs.Space(dir); err != nil {
			return err
		} else if space.Free < 2*ballastBytes {
			continue
		}
		f, err := d.fs.Open(filepath.Join(dir, ballastName), os.O_RDWR|os.O_CREATE)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Allocate(ballastBytes), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (d *disks) dropBallast() error {
	var errs []error
	for _, dir := range d.dirs {
		errs = append(errs, d.fs.RemoveAll(filepath.Join(dir, ballastName)))
	}
	return errors.Join(errs...)
}

func (d *disks) eachPartition(visit func(dataDir, name string) error) error {
	for _, dir := range d.dirs {
		entries, err := d.fs.List(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry.Dir && partitionDirName.MatchString(entry.Name) {
				if err := visit(dir, entry.Name); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// expectNoPartitions keeps a node without a journal away from somebody else's files.
func (d *disks) expectNoPartitions() error {
	return d.eachPartition(func(dataDir, name string) error {
		return fmt.Errorf("%w: %s holds %s but no journal; use an empty directory, and tierlog import for Kafka's files",
			ErrOtherStore, dataDir, name)
	})
}

// scan returns the data directory of each of a catalog's partitions that is on
// the disk. It removes those of deleted topics, and sets unknown ones aside.
func (d *disks) scan(catalog manifest.Catalog) (map[string]string, error) {
	wanted := map[string]manifest.TopicID{}
	for _, t := range catalog.Topics {
		for n := range t.Partitions {
			wanted[PartitionName(t.Name, n)] = t.ID
		}
	}
	found := map[string]string{}
	err := d.eachPartition(func(dataDir, name string) error {
		dir := filepath.Join(dataDir, name)
		id, err := hot.TopicID(d.fs, dir)
		want, named := wanted[name]
		switch {
		case err == nil && slices.ContainsFunc(catalog.Deleted, func(t manifest.Topic) bool { return t.ID == id }):
			return d.discard(dataDir, name)
		case found[name] != "":
			return fmt.Errorf("%s is in both %s and %s; move one away", name, found[name], dataDir)
		case named && (err != nil || id == want):
			// Opening the log mends or reports an id that cannot be read.
			found[name] = dataDir
			return nil
		}
		aside := filepath.Join(dataDir, asideDirName, name)
		d.logger.Warn("a directory of no topic in the catalog was set aside", "directory", dir, "into", aside)
		return tiering.SetAside(d.fs, dir, aside)
	})
	return found, errors.Join(err, d.emptyTrash())
}

// discard moves a partition's directory into the trash, so that no crash leaves
// a part of it under its name once emptyTrash has returned.
func (d *disks) discard(dataDir, name string) error {
	trash := filepath.Join(dataDir, trashDirName)
	if err := d.fs.MkdirAll(trash); err != nil {
		return err
	}
	if err := d.fs.Rename(filepath.Join(dataDir, name), filepath.Join(trash, rand.Text())); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d *disks) emptyTrash() error {
	var errs []error
	for _, dir := range d.dirs {
		err := d.fs.SyncDir(dir)
		if err == nil {
			err = d.fs.RemoveAll(filepath.Join(dir, trashDirName))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// placer returns a function that picks the emptiest data directory for each new partition.
func (d *disks) placer(topics []*Topic) func() string {
	if len(d.dirs) == 1 {
		return func() string { return d.dirs[0] }
	}
	loads := make([]int64, len(d.dirs))
	for _, t := range topics {
		for n, log := range t.Partitions {
			if i := slices.Index(d.dirs, t.dataDirs[n]); i >= 0 {
				loads[i] += partitionWeight + log.Status().LocalBytes
			}
		}
	}
	return func() string {
		i := slices.Index(loads, slices.Min(loads))
		loads[i] += partitionWeight
		return d.dirs[i]
	}
}

// asideBytes measures what has been set aside.
func (d *disks) asideBytes() (total int64, err error) {
	for _, dir := range d.dirs {
		bytes, err := tiering.Footprint(d.fs, filepath.Join(dir, asideDirName))
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}
