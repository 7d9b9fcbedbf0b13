package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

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
	f, err := os.Open(engine.LockFile(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("tierlog is running on %s; stop it first", dir)
	} else if err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	return nil
}
