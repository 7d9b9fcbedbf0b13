package engine

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
)

// This file tells tools that work on a stopped node where its files are, and
// what its settings come to.

// Resolved returns the options with the defaults filled in, except for those
// that depend on the volumes.
func (o Options) Resolved() (Options, error) { return o.withDefaults() }

// SettingsOf returns the settings that a node with these options gives a topic.
func (o Options) SettingsOf(t manifest.Topic) (settings.Topic, error) {
	defaults, err := settings.Defaults().With(o.TopicDefaults)
	if err != nil {
		return defaults, err
	}
	return (&Engine{defaults: defaults}).resolve(t.Name, t.Settings)
}

// KeepEverything returns the settings under which a topic never drops a record.
func KeepEverything() settings.Overrides {
	return settings.Overrides{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1", "retention.records": "-1"}
}

// LockFile returns the file by which a process holds a data directory.
func LockFile(dataDir string) string { return filepath.Join(dataDir, lockName) }

// ShareLock keeps a server out of a data directory without writing to it, so it
// works on a read-only volume. It fails with vfs.ErrLocked if one is running, and
// with fs.ErrNotExist if none ever has.
func ShareLock(dataDir string) (io.Closer, error) {
	f, err := os.Open(LockFile(dataDir))
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB); err == nil {
		return f, nil
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = vfs.ErrLocked
	}
	return nil, errors.Join(err, f.Close())
}

// AsideDir returns where a data directory keeps what cannot be used.
func AsideDir(dataDir string) string { return filepath.Join(dataDir, asideDirName) }

// SplitPartitionName undoes PartitionName.
func SplitPartitionName(name string) (topic string, n int32, ok bool) {
	i := strings.LastIndexByte(name, '-')
	number, err := strconv.ParseUint(name[i+1:], 10, 31)
	if i <= 0 || err != nil {
		return "", 0, false
	}
	return name[:i], int32(number), PartitionName(name[:i], int32(number)) == name
}
