// Package dir is a [remote.Bucket] in a directory, with a plain file for each
// object.
//
// A write goes to a file in the hidden folder .staging, is fsynced, and is renamed
// into place under a file lock, which makes conditions hold across processes. A
// version is a hash of the content, so it survives a copy of the directory. Reads
// take no lock and create nothing, so they work on a read-only volume.
package dir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/zeebo/xxh3"

	"github.com/tierlog/tierlog/remote"
)

// Bucket keeps objects below one directory. Neither a key nor a symbolic link
// leads out of it. It holds no open files between calls.
type Bucket struct {
	path    string
	writer  chan struct{} // the turn, within this process, to take the file lock
	cleaned atomic.Bool   // of staged files that killed processes left
}

var _ remote.Bucket = (*Bucket)(nil)

// New returns the bucket at path. The first write creates the directory, and
// until then the bucket is empty.
func New(path string) (*Bucket, error) {
	if path == "" {
		return nil, fmt.Errorf("%w: the bucket's directory is not set", remote.ErrMisconfigured)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return &Bucket{path: path, writer: make(chan struct{}, 1)}, nil
}

func checkKey(key string) error {
	if key == "." || !fs.ValidPath(key) || isStaging(key) {
		return fmt.Errorf("object key %q: %w", key, fs.ErrInvalid)
	}
	return nil
}

// isStaging ignores case, because the file system may.
func isStaging(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	return strings.EqualFold(first, stagingDir)
}

// isAbsent reports whether err says that nothing is at a path below the root.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// within calls f on the open directory, and translates the error. If there is no
// directory it returns remote.ErrNotFound.
func (b *Bucket) within(ctx context.Context, f func(*os.Root) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// The slash makes a path that names a file fail with ENOTDIR.
	root, err := os.OpenRoot(b.path + "/")
	if errors.Is(err, fs.ErrNotExist) {
		return remote.ErrNotFound
	}
	if err == nil {
		defer root.Close()
		err = f(root)
	}
	return b.translate(err)
}

func (b *Bucket) translate(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%w in %s: %w", remote.ErrDenied, b.path, err)
	case errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%w: %w", remote.ErrMisconfigured, err)
	}
	return err
}

func ignoreNotFound(err error) error {
	if errors.Is(err, remote.ErrNotFound) {
		return nil
	}
	return err
}

// Get implements [remote.Bucket].
func (b *Bucket) Get(ctx context.Context, key string, pos, n int64) (io.ReadCloser, remote.Version, error) {
	if err := checkKey(key); err != nil {
		return nil, "", err
	}
	var file *os.File
	err := b.within(ctx, func(root *os.Root) (err error) {
		file, err = openObject(root, key)
		return err
	})
	if err != nil {
		return nil, "", err
	}
	var version remote.Version
	if n < 0 {
		n = math.MaxInt64 - pos
		if version, err = copyVersioned(ctx, io.Discard, file); err != nil {
			file.Close()
			return nil, "", err
		}
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, pos, n), file}, version, nil
}

func openObject(root *os.Root, key string) (*os.File, error) {
	file, err := root.Open(key)
	if isAbsent(err) {
		return nil, remote.ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.IsDir() {
		err = remote.ErrNotFound
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

type copyBuffer [256 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// copyAll is io.Copy in large steps that stops when ctx ends.
func copyAll(ctx context.Context, dst io.Writer, src io.Reader) error {
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	for ctx.Err() == nil {
		n, readErr := src.Read(buffer[:])
		if _, err := dst.Write(buffer[:n]); err != nil {
			return err
		}
		if readErr == io.EOF {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
	return ctx.Err()
}

// copyVersioned copies src and returns the version of its content.
func copyVersioned(ctx context.Context, dst io.Writer, src io.Reader) (remote.Version, error) {
	hash := xxh3.New()
	err := copyAll(ctx, io.MultiWriter(dst, hash), src)
	return remote.Version(fmt.Sprintf("%x", hash.Sum128().Bytes())), err
}

// List implements [remote.Bucket].
func (b *Bucket) List(ctx context.Context, prefix string) iter.Seq2[remote.Object, error] {
	return func(yield func(remote.Object, error) bool) {
		folder := "."
		if end := strings.LastIndexByte(prefix, '/'); end >= 0 {
			folder = prefix[:end]
			if checkKey(folder) != nil {
				return // no key begins like this
			}
		}
		err := b.within(ctx, func(root *os.Root) error {
			return walk(ctx, root, folder, prefix, yield)
		})
		if ignoreNotFound(err) != nil && !errors.Is(err, fs.SkipAll) {
			yield(remote.Object{}, err)
		}
	}
}

// listBatchEntries is how many entries of one folder a listing holds at a time.
const listBatchEntries = 1024

// folderEntries yields what a folder holds, in the file system's order. An error is the last.
func folderEntries(root *os.Root, folder string) iter.Seq2[fs.DirEntry, error] {
	return func(yield func(fs.DirEntry, error) bool) {
		f, err := root.Open(folder)
		if err != nil {
			yield(nil, err)
			return
		}
		defer f.Close()
		for err == nil {
			var batch []fs.DirEntry
			batch, err = f.ReadDir(listBatchEntries)
			for _, entry := range batch {
				if !yield(entry, nil) {
					return
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(nil, err)
		}
	}
}

// walk yields the objects below folder that begin with prefix. It returns
// fs.SkipAll if yield asks for no more.
func walk(ctx context.Context, root *os.Root, folder, prefix string, yield func(remote.Object, error) bool) error {
	for entry, err := range folderEntries(root, folder) {
		if isAbsent(err) {
			return nil // never made, or emptied and removed meanwhile
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		key := path.Join(folder, entry.Name())
		// A bucket that is a volume of its own has a lost+found that only root may read.
		if !strings.HasPrefix(key, prefix) || isStaging(key) || key == "lost+found" {
			continue
		}
		if entry.IsDir() {
			if err := walk(ctx, root, key, prefix, yield); err != nil {
				return err
			}
			continue
		}
		info, err := entry.Info()
		if isAbsent(err) {
			continue
		}
		if err != nil {
			return err
		}
		if !yield(remote.Object{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil) {
			return fs.SkipAll
		}
	}
	return nil
}
