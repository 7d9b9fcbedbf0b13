package service

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/engine"
)

// sharesDiskWithBucket returns a data directory that is on the same file system
// as the bucket, or "" if there is none or the bucket is no directory.
func sharesDiskWithBucket(c config.Config) string {
	var bucket, data unix.Stat_t
	if unix.Stat(c.Remote.Location.Dir, &bucket) != nil {
		return ""
	}
	for _, dir := range c.DataDirs {
		if unix.Stat(dir, &data) == nil && data.Dev == bucket.Dev {
			return dir
		}
	}
	return ""
}

// expectNothingToShip is for a node that stops before it has started. It has
// not compared its partitions with the bucket, so it can vouch only for a disk without any.
func expectNothingToShip(c config.Config) error {
	if c.Remote.ReadOnly {
		return nil
	}
	for _, dir := range c.DataDirs {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, e := range entries {
			if _, _, ok := engine.SplitPartitionName(e.Name()); ok && e.IsDir() {
				return fmt.Errorf("the stop was not clean: it came before the node had started, so %s may hold records that the bucket lacks", dir)
			}
		}
	}
	return nil
}
