package hot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// maxAsidePrefix bounds the characters of a directory's name that go into the name of a copy.
const maxAsidePrefix = 200

// SetAside copies the segment with this base to the aside directory. The segment stays in the log.
func (l *Log) SetAside(base int64) error {
	list, err := l.listThrough(base)
	if err != nil {
		return err
	}
	return l.setAsideFrom(list[len(list)-1], border{offset: base})
}

// setAsideFrom keeps a copy of a segment's bytes from a border on.
func (l *Log) setAsideFrom(s *segment, at border) error {
	return l.copyAside(s.stem+logSuffix, at.pos, filepath.Base(l.stem(at.offset))+logSuffix)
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
	target := filepath.Join(l.asideDir, fmt.Sprintf("%.*s-%.8s-%s", maxAsidePrefix, filepath.Base(l.dir), rand.Text(), label))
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
	l.shared.Logger.Warn("bytes set aside", "file", name, "position", pos, "bytes", size-pos, "copy", target)
	return nil
}
