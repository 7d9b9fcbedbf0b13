package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"
)

const (
	fileMode = 0o644
	dirMode  = 0o755

	// maxHolderBytes bounds what is read from a lock file to name its holder.
	maxHolderBytes = 300
)

// OS returns the operating system's file system.
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) Open(name string, flag int) (File, error) {
	f, err := os.OpenFile(name, flag, fileMode)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

func (osFS) Remove(name string) error     { return os.Remove(name) }
func (osFS) RemoveAll(name string) error  { return os.RemoveAll(name) }
func (osFS) Rename(from, to string) error { return os.Rename(from, to) }

func (o osFS) MkdirAll(dir string) error {
	dir = filepath.Clean(dir)
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := o.MkdirAll(parent); err != nil {
			return err
		}
	}
	// Unlike Mkdir, this tolerates a concurrent caller that got there first.
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	return o.SyncDir(parent)
}

func (osFS) List(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, 0, len(found))
	for _, e := range found {
		info, err := os.Stat(filepath.Join(dir, e.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue // Removed since the directory was read.
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{Name: e.Name(), Dir: info.IsDir(), Size: info.Size(), ModTime: info.ModTime()})
	}
	return entries, nil
}

func (osFS) SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

func (osFS) Lock(name string) (io.Closer, error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	file := osFile{f}
	err = file.call("lock", func(fd int) error { return unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = fmt.Errorf("%s is %w by %s", name, ErrLocked, holder(f))
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	// The signature only improves a rival's error message, and a full disk must
	// not stop the start that would free it, so failures are ignored.
	host, _ := os.Hostname()
	n, _ := f.WriteAt(fmt.Appendf(nil, "pid %d on host %s\n", os.Getpid(), host), 0)
	_ = f.Truncate(int64(n))
	return f, nil
}

// holder returns the signature in a lock file.
func holder(f *os.File) string {
	buf := make([]byte, maxHolderBytes)
	n, _ := f.ReadAt(buf, 0)
	if line, _, whole := bytes.Cut(buf[:n], []byte("\n")); whole {
		return string(line)
	}
	return "another process"
}

func (osFS) Space(dir string) (Space, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := blockSize(&st)
	return Space{Total: int64(st.Blocks * block), Free: int64(st.Bavail * block)}, nil
}

type osFile struct{ *os.File }

// call runs a system call on the descriptor, which cannot close meanwhile.
func (f osFile) call(op string, syscall func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = syscall(int(fd))
		}
	})
	if closed != nil {
		err = fs.ErrClosed
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: err}
	}
	return nil
}

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// fill grows the file to size by writing zeros.
func (f osFile) fill(size int64) error {
	pos, err := f.Size()
	zeros := make([]byte, copyBytes)
	for ; err == nil && pos < size; pos += copyBytes {
		_, err = f.WriteAt(zeros[:min(copyBytes, size-pos)], pos)
	}
	return err
}

func (f osFile) Map(size int) (Mapping, error) {
	m, err := mmap.MapRegion(f.File, size, mmap.RDONLY, 0, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "mmap", Path: f.Name(), Err: err}
	}
	return &osMapping{m}, nil
}

type osMapping struct{ mmap.MMap }

func (m *osMapping) Bytes() []byte { return m.MMap }
