package hot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/tierlog/tierlog/internal/vfs"
)

// maxAsidePrefix bounds the characters of a directory's name that go into the name of a copy.
const maxAsidePrefix = 200

// SetAside copies the segment with this base to the aside directory. The segment stays in the log.
func (l *Log) SetAside(base int64) error {
	list, err := l.listThrough(base)
	if err != nil {
		return err
	}
	return l.setAsideFrom(list[len(list)-1].base, border{offset: base})
}

// setAsideFrom keeps a copy of the bytes of the segment with this base, from a border on.
func (l *Log) setAsideFrom(base int64, at border) error {
	return l.copyAside(l.stem(base)+logSuffix, at.pos, filepath.Base(l.stem(at.offset))+logSuffix)
}

// moveAside takes a closed segment's .log out of the directory, without copying it.
func (l *Log) moveAside(file vfs.Entry) error {
	name, target := filepath.Join(l.dir, file.Name), l.asideName(file.Name)
	if err := l.shared.FS.MkdirAll(l.asideDir); err != nil {
		return err
	}
	if err := l.shared.FS.Rename(name, target); err != nil {
		return err
	}
	l.reportAside(name, 0, file.Size, target)
	return l.shared.FS.SyncDir(l.asideDir)
}

// asideName returns an unused name in the aside directory that ends in label.
func (l *Log) asideName(label string) string {
	return filepath.Join(l.asideDir, fmt.Sprintf("%.*s-%.8s-%s", maxAsidePrefix, filepath.Base(l.dir), rand.Text(), label))
}

func (l *Log) reportAside(name string, pos, bytes int64, target string) {
	l.shared.Logger.Warn("bytes set aside", "file", name, "position", pos, "bytes", bytes, "copy", target)
	if l.shared.OnAside != nil {
		l.shared.OnAside(bytes)
	}
}

// copyAside durably copies a file, from pos on, to a new file whose name ends in label.
func (l *Log) copyAside(name string, pos int64, label string) error {
	fsys := l.shared.FS
	src, err := fsys.Open(name, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer src.Close()
	size, err := src.Size()
	if err != nil || size <= pos {
		return err
	}
	if err := fsys.MkdirAll(l.asideDir); err != nil {
		return noSpace(err)
	}
	target := l.asideName(label)
	dst, err := fsys.Open(target, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return noSpace(err)
	}
	buf := scanBuffers.Get().(*[scanBytes]byte)
	defer scanBuffers.Put(buf)
	if _, err = io.CopyBuffer(io.NewOffsetWriter(dst, 0), io.NewSectionReader(src, pos, size-pos), buf[:]); err == nil {
		err = dst.Sync()
	}
	if err = errors.Join(err, dst.Close()); err == nil {
		err = fsys.SyncDir(l.asideDir)
	}
	if err != nil {
		_ = fsys.Remove(target) // half a copy only takes room
		return noSpace(err)
	}
	l.reportAside(name, pos, size-pos, target)
	return nil
}
