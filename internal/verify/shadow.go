package verify

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/internal/vfs"
)

// shadow is a view of one directory whose changes stay in memory. Through it a
// check runs the server's own recovery, and so finds just what the server
// would. Files outside the directory, which are copies set aside, are discarded.
type shadow struct {
	real vfs.FS
	dir  string

	mu    sync.Mutex
	files map[string]*shadowFile
}

// shadowFile has its bytes in the real file at origin until it is written to.
// Recovery only ever shortens a segment, so memory holds just the small files.
type shadowFile struct {
	vfs.Entry
	origin  string
	data    []byte
	discard bool
}

func newShadow(real vfs.FS, dir string) (*shadow, error) {
	entries, err := real.List(dir)
	s := &shadow{real: real, dir: dir, files: map[string]*shadowFile{}}
	for _, e := range entries {
		name := filepath.Join(dir, e.Name)
		s.files[name] = &shadowFile{Entry: e, origin: name}
	}
	return s, err
}

func (s *shadow) Open(name string, flag int) (_ vfs.File, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.files[name]
	switch {
	case filepath.Dir(name) != s.dir:
		f = &shadowFile{discard: true}
	case f == nil && flag&os.O_CREATE == 0:
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	case f == nil || flag&os.O_TRUNC != 0:
		f = new(shadowFile)
		s.files[name] = f
	}
	h := &shadowHandle{mu: &s.mu, file: f}
	if f.origin != "" {
		if h.real, err = s.real.Open(f.origin, os.O_RDONLY); err != nil {
			return nil, err
		}
	}
	return h, nil
}

func (s *shadow) Remove(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.files, name)
	return nil
}

func (s *shadow) Rename(from, to string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files[from] == nil {
		return &fs.PathError{Op: "rename", Path: from, Err: fs.ErrNotExist}
	}
	s.files[to] = s.files[from]
	delete(s.files, from)
	return nil
}

func (s *shadow) List(dir string) (entries []vfs.Entry, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		if e := s.files[name].Entry; filepath.Dir(name) == dir {
			e.Name = filepath.Base(name)
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func (s *shadow) MkdirAll(string) error               { return nil }
func (s *shadow) SyncDir(string) error                { return nil }
func (s *shadow) RemoveAll(string) error              { return errors.ErrUnsupported }
func (s *shadow) Lock(string) (io.Closer, error)      { return nil, errors.ErrUnsupported }
func (s *shadow) Space(dir string) (vfs.Space, error) { return s.real.Space(dir) }

// shadowHandle is an open shadowFile.
type shadowHandle struct {
	mu   *sync.Mutex
	file *shadowFile
	real vfs.File
}

func (h *shadowHandle) ReadAt(p []byte, pos int64) (n int, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch f := h.file; {
	case pos >= f.Size:
	case f.origin != "":
		n, err = h.real.ReadAt(p[:min(int64(len(p)), f.Size-pos)], pos)
	default:
		n = copy(p, f.data[pos:f.Size])
	}
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (h *shadowHandle) WriteAt(p []byte, pos int64) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.file.discard {
		return len(p), nil
	}
	if err := h.grow(pos + int64(len(p))); err != nil {
		return 0, err
	}
	return copy(h.file.data[pos:], p), nil
}

// grow moves the file into memory, and gives it at least size bytes.
func (h *shadowHandle) grow(size int64) error {
	f := h.file
	if f.origin != "" {
		f.data = make([]byte, f.Size)
		if _, err := io.ReadFull(io.NewSectionReader(h.real, 0, f.Size), f.data); err != nil {
			return err
		}
		f.origin = ""
	}
	f.data = append(f.data[:f.Size], make([]byte, max(size-f.Size, 0))...)
	f.Size = int64(len(f.data))
	return nil
}

func (h *shadowHandle) Truncate(size int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if size > h.file.Size {
		return h.grow(size)
	}
	h.file.Size = size
	return nil
}

func (h *shadowHandle) Allocate(size int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.grow(size)
}

func (h *shadowHandle) Size() (int64, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.file.Size, nil
}

func (h *shadowHandle) Map(size int) (vfs.Mapping, error) {
	m := make(copiedMapping, size)
	_, err := h.ReadAt(m, 0)
	return m, err
}

func (h *shadowHandle) Close() error {
	if h.real == nil {
		return nil
	}
	return h.real.Close()
}

func (h *shadowHandle) Sync() error               { return nil }
func (h *shadowHandle) Reserve(_, _ int64)        {}
func (h *shadowHandle) StartWriteback(_, _ int64) {}
func (h *shadowHandle) DropCache(_, _ int64)      {}

type copiedMapping []byte

func (m copiedMapping) Bytes() []byte { return m }
func (m copiedMapping) Unmap() error  { return nil }
