package dir

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/remote"
)

const (
	stagingDir = ".staging"
	lockFile   = stagingDir + "/lock"
	putSuffix  = ".put"

	// stalePutAge is the age past which the staged file of a Put must have been
	// left by a killed process.
	stalePutAge = time.Hour
	// lockPoll is the pause between tries for a lock that another process holds.
	lockPoll = time.Millisecond

	fileMode = 0o644
	dirMode  = 0o755
)

// Put implements [remote.Bucket]. IfVersion fails on a missing key.
func (b *Bucket) Put(ctx context.Context, key string, body *io.SectionReader, o remote.PutOptions) (remote.Version, error) {
	if err := checkKey(key); err != nil {
		return "", err
	}
	var version remote.Version
	err := b.writing(ctx, func(root *os.Root) error {
		staged := path.Join(stagingDir, rand.Text()+putSuffix)
		err := writeSynced(root, staged, os.O_CREATE|os.O_EXCL, func(file *os.File) (err error) {
			version, err = copyVersioned(ctx, file, body)
			return err
		})
		if err == nil {
			err = b.publish(ctx, root, staged, key, o)
		}
		if err != nil {
			_ = root.Remove(staged) // failing that, removeStalePuts will
		}
		return err
	})
	if err != nil {
		return "", err
	}
	return version, nil
}

// writing is within for calls that stage a file: it makes what they need.
func (b *Bucket) writing(ctx context.Context, f func(*os.Root) error) error {
	if err := makeDurableDir(filepath.Join(b.path, stagingDir)); err != nil {
		return b.translate(err)
	}
	return b.within(ctx, func(root *os.Root) error {
		if !b.cleaned.Swap(true) {
			removeStalePuts(root)
		}
		return f(root)
	})
}

// makeDurableDir is os.MkdirAll, and syncs the parents of what it creates.
func makeDurableDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := makeDurableDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, dirMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncAndClose(os.Open(parent))
}

// removeStalePuts only frees space, so its failures stop no write.
func removeStalePuts(root *os.Root) {
	entries, _ := fs.ReadDir(root.FS(), stagingDir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && strings.HasSuffix(entry.Name(), putSuffix) && time.Since(info.ModTime()) > stalePutAge {
			_ = root.Remove(path.Join(stagingDir, entry.Name()))
		}
	}
}

func writeSynced(root *os.Root, name string, flag int, write func(*os.File) error) error {
	file, err := root.OpenFile(name, os.O_WRONLY|flag, fileMode)
	if err != nil {
		return err
	}
	if err := write(file); err != nil {
		file.Close()
		return err
	}
	return syncAndClose(file, nil)
}

func syncAndClose(file *os.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// syncFolder syncs a folder, unless it has been emptied and removed.
func syncFolder(root *os.Root, folder string) error {
	if err := syncAndClose(root.Open(folder)); !isAbsent(err) {
		return err
	}
	return nil
}

// publish renames a staged file to key if o's condition holds.
func (b *Bucket) publish(ctx context.Context, root *os.Root, staged, key string, o remote.PutOptions) error {
	err := b.locked(ctx, root, func() error {
		if err := checkCondition(ctx, root, key, o); err != nil {
			return err
		}
		if err := makeFolder(root, path.Dir(key)); err != nil {
			return err
		}
		return root.Rename(staged, key)
	})
	if err != nil && !errors.Is(err, remote.ErrConflict) {
		return err
	}
	// Sync after a conflict too: the caller goes on to rely on what is there,
	// and its writer may not have synced it yet.
	if err := syncFolder(root, path.Dir(key)); err != nil {
		return err
	}
	return err
}

func checkCondition(ctx context.Context, root *os.Root, key string, o remote.PutOptions) error {
	if !o.IfAbsent && o.IfVersion == "" {
		return nil
	}
	file, err := openObject(root, key)
	if errors.Is(err, remote.ErrNotFound) {
		if o.IfAbsent {
			return nil
		}
		return remote.ErrConflict
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if o.IfAbsent {
		return remote.ErrConflict
	}
	version, err := copyVersioned(ctx, io.Discard, file)
	if err == nil && version != o.IfVersion {
		return remote.ErrConflict
	}
	return err
}

// makeFolder is makeDurableDir within the root. It needs the lock.
func makeFolder(root *os.Root, folder string) error {
	if _, err := root.Stat(folder); folder == "." || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := path.Dir(folder)
	if err := makeFolder(root, parent); err != nil {
		return err
	}
	if err := root.Mkdir(folder, dirMode); err != nil {
		return err
	}
	return syncFolder(root, parent)
}

// locked calls f while no other writer, in any process, can publish an object or
// remove a folder. The kernel releases the lock of a process that dies.
func (b *Bucket) locked(ctx context.Context, root *os.Root, f func() error) error {
	select {
	case b.writer <- struct{}{}:
		defer func() { <-b.writer }()
	case <-ctx.Done():
		return ctx.Err()
	}
	lock, err := root.OpenFile(lockFile, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	defer lock.Close()
	// A blocking flock could not be cancelled.
	for {
		err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return f()
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return &fs.PathError{Op: "flock", Path: lock.Name(), Err: err}
		}
		if err := pause.For(ctx, lockPoll); err != nil {
			return err
		}
	}
}

// Delete implements [remote.Bucket]. It also removes the folders that it empties.
func (b *Bucket) Delete(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := checkKey(key); err != nil {
			return err
		}
	}
	return ignoreNotFound(b.within(ctx, func(root *os.Root) error {
		var folders []string
		for _, key := range keys {
			// A folder that is not empty is no object either.
			switch err := root.Remove(key); {
			case err == nil:
				folders = append(folders, path.Dir(key))
			case !isAbsent(err) && !errors.Is(err, syscall.ENOTEMPTY):
				return err
			}
		}
		slices.Sort(folders)
		for _, folder := range slices.Compact(folders) {
			if err := syncFolder(root, folder); err != nil {
				return err
			}
			b.prune(ctx, root, folder)
		}
		return nil
	}))
}

// prune removes folder and its parents as far as they are empty. A folder that
// stays does no harm.
func (b *Bucket) prune(ctx context.Context, root *os.Root, folder string) {
	_ = b.locked(ctx, root, func() error {
		for ; folder != "."; folder = path.Dir(folder) {
			// The slash keeps this from removing an object that has taken the name.
			if err := root.Remove(folder + "/"); err != nil {
				return err
			}
		}
		return nil
	})
}
