package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// maxOpenFiles bounds the segment and cache files that stay open. They get
// half of the process's limit if that is less.
const maxOpenFiles = 4096

// Options configure an Engine. DataDirs and Bucket are required; a zero value
// in any other field means its default.
type Options struct {
	DataDirs []string
	Bucket   remote.Bucket
	FS       vfs.FS
	Logger   *slog.Logger
	Observer tiering.Observer

	MaxLag, Linger, Lease, DeleteAfter, CheckInterval, OffsetRetention time.Duration

	Slots                             int
	NoFencing, ReadOnly, NoAutoCreate bool

	MemoryBytes, DiskBytes, CacheBytes int64
	// BackgroundBytesPerSecond limits compaction and merging.
	BackgroundBytesPerSecond int64

	// Cluster makes the node a member of one, as NodeID.
	Cluster Cluster
	NodeID  int32

	TopicDefaults settings.Overrides
	// Topics are created or changed at start, and cannot be changed afterwards.
	Topics map[string]settings.Overrides
}

func (o Options) withDefaults() (Options, error) {
	if len(o.DataDirs) == 0 || o.Bucket == nil {
		return o, errors.New("a data directory and a bucket are required")
	}
	if min(o.MaxLag, o.Linger, o.Lease, o.DeleteAfter, o.CheckInterval) < 0 || min(o.DiskBytes, o.CacheBytes, int64(o.Slots)) < 0 {
		return o, errors.New("durations, limits and the number of slots cannot be negative")
	}
	if o.Cluster != nil && (o.Slots > 0 || o.NoFencing || o.ReadOnly || o.NodeID < 0) {
		return o, errors.New("a member of a cluster needs fencing and a node id of 0 or more, and can neither use slots nor be a read replica")
	}
	if o.FS == nil {
		o.FS = vfs.OS()
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.MaxLag = max(cmp.Or(o.MaxLag, 10*time.Second), time.Millisecond)
	o.Linger = cmp.Or(o.Linger, 100*time.Millisecond)
	o.Lease = max(cmp.Or(o.Lease, 15*time.Second), time.Millisecond)
	o.DeleteAfter = cmp.Or(o.DeleteAfter, 5*time.Minute)
	o.CheckInterval = cmp.Or(o.CheckInterval, 30*time.Second)
	o.OffsetRetention = cmp.Or(o.OffsetRetention, 7*24*time.Hour)
	o.BackgroundBytesPerSecond = cmp.Or(o.BackgroundBytesPerSecond, 64<<20)
	if o.MemoryBytes = cmp.Or(o.MemoryBytes, settings.DefaultMemoryBytes); o.MemoryBytes < settings.MinMemoryBytes {
		return o, fmt.Errorf("the memory limit must be at least %s", settings.FormatSize(settings.MinMemoryBytes))
	}
	return o, nil
}

// sizeDisk fills in the limits that depend on the volumes, which must exist.
func (o *Options) sizeDisk() error {
	if o.DiskBytes == 0 {
		var total int64
		// Directories on one volume report the same size, and count once.
		counted := map[int64]bool{}
		for _, dir := range o.DataDirs {
			space, err := o.FS.Space(dir)
			if err != nil {
				return err
			}
			if !counted[space.Total] {
				counted[space.Total], total = true, total+space.Total
			}
		}
		o.DiskBytes = min(settings.DefaultDiskBytes, total/5*4)
	}
	if o.CacheBytes = cmp.Or(o.CacheBytes, o.DiskBytes/10); o.CacheBytes > settings.MaxCacheBytes(o.DiskBytes) {
		return fmt.Errorf("a cache of %s leaves no room for segments in a disk limit of %s",
			settings.FormatSize(o.CacheBytes), settings.FormatSize(o.DiskBytes))
	}
	return nil
}

func openFileLimit() (int, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur/2, maxOpenFiles)), err
}
