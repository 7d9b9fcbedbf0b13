package importer

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/engine"
)

// This file is for a source that is tierlog's own data directory, whose bucket is lost.

// readOwnLogStart takes the log start from tierlog's checkpoint, if there is
// one. That is two copies of a magic number, a version, JSON and a CRC.
func (p *Partition) readOwnLogStart() error {
	const head = "TLCP\x00\x01"
	name := filepath.Join(p.Directory, "tierlog.checkpoint")
	data, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, c := range [][]byte{data[:len(data)/2], data[len(data)/2:]} {
		var checkpoint struct {
			LogStart int64 `json:"log_start"`
		}
		n := len(c) - crc32.Size
		if n >= len(head) && string(c[:len(head)]) == head && crc32.Checksum(c[:n], castagnoli) == binary.BigEndian.Uint32(c[n:]) &&
			json.Unmarshal(c[len(head):n], &checkpoint) == nil {
			if p.logStart = checkpoint.LogStart; len(p.segments) > 0 && p.logStart < p.segments[0].base {
				p.note("offsets [%d, %d) were only in the bucket, and are not imported", p.logStart, p.segments[0].base)
			}
			return nil
		}
	}
	p.note("%s cannot be read, so records that were trimmed may come back", name)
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
