package service

import (
	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/config"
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
