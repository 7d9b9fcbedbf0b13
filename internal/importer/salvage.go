package importer

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/vfs"
)

// This file is for a source that is tierlog's own data directory, whose bucket is lost.

// readOwnLogStart takes the log start from tierlog's checkpoint, if there is one.
func (p *Partition) readOwnLogStart() error {
	switch start, err := hot.LogStart(vfs.OS(), p.Directory); {
	case errors.Is(err, fs.ErrNotExist):
	case errors.Is(err, hot.ErrUnreadable):
		p.note("%v, so records that were trimmed may come back", err)
	case err != nil:
		return err
	default:
		if p.logStart = start; len(p.segments) > 0 && start < p.segments[0].base {
			p.note("offsets [%d, %d) were only in the bucket, and are not imported", start, p.segments[0].base)
		}
	}
	return nil
}

// expectNoServer fails if a tierlog process holds the directory.
func expectNoServer(dir string) error {
	switch lock, err := engine.ShareLock(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("tierlog is running on %s; stop it first", dir)
	case err != nil:
		return fmt.Errorf("%s: %w", dir, err)
	default:
		return lock.Close()
	}
}
