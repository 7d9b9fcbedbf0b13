package dir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/remote"
)

// An upload is two staged files. Parts are written to their final positions in
// the first, so that finishing copies nothing. The second holds the key; it is
// made first and removed last, so that an upload can always be listed.
const (
	dataSuffix = ".data"
	keySuffix  = ".key"
)

func stagedName(m remote.Multipart, suffix string) string {
	return path.Join(stagingDir, path.Base(m.ID+suffix))
}

// StartUpload implements [remote.Bucket].
func (b *Bucket) StartUpload(ctx context.Context, key string) (remote.Multipart, error) {
	if err := checkKey(key); err != nil {
		return remote.Multipart{}, err
	}
	m := remote.Multipart{Key: key, ID: rand.Text()}
	return m, b.writing(ctx, func(root *os.Root) error {
		err := writeSynced(root, stagedName(m, keySuffix), os.O_CREATE|os.O_EXCL, func(file *os.File) error {
			_, err := file.WriteString(key)
			return err
		})
		if err == nil {
			err = root.WriteFile(stagedName(m, dataSuffix), nil, fileMode)
		}
		if err != nil {
			return errors.Join(err, removeUpload(root, m))
		}
		return nil
	})
}

// PutPart implements [remote.Bucket]. Each part is synced as it is written, so
// that the retry after a failed fsync writes the bytes again.
func (b *Bucket) PutPart(ctx context.Context, m remote.Multipart, p remote.Part) (string, error) {
	err := b.within(ctx, func(root *os.Root) error {
		return missingUpload(writeSynced(root, stagedName(m, dataSuffix), 0, func(file *os.File) error {
			return copyAll(ctx, io.NewOffsetWriter(file, p.Pos), p.Body)
		}))
	})
	return strconv.FormatInt(p.Body.Size(), 10), err
}

func missingUpload(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return remote.ErrNotFound
	}
	return err
}

// FinishUpload implements [remote.Bucket].
func (b *Bucket) FinishUpload(ctx context.Context, m remote.Multipart, receipts []string) error {
	if err := checkKey(m.Key); err != nil {
		return err
	}
	var size int64
	for _, receipt := range receipts {
		n, err := strconv.ParseInt(receipt, 10, 64)
		if err != nil {
			return fmt.Errorf("receipt of a part: %w", err)
		}
		size += n
	}
	return b.within(ctx, func(root *os.Root) error {
		data := stagedName(m, dataSuffix)
		info, err := root.Stat(data)
		if err != nil {
			// An earlier attempt may have renamed the file and failed to sync that.
			if err := syncFolder(root, path.Dir(m.Key)); err != nil {
				return err
			}
			return missingUpload(err)
		}
		if info.Size() != size {
			return fmt.Errorf("the upload holds %d bytes, but its receipts are for %d", info.Size(), size)
		}
		if err := b.publish(ctx, root, data, m.Key, remote.PutOptions{}); err != nil {
			return err
		}
		return removeUpload(root, m)
	})
}

// AbortUpload implements [remote.Bucket].
func (b *Bucket) AbortUpload(ctx context.Context, m remote.Multipart) error {
	return ignoreNotFound(b.within(ctx, func(root *os.Root) error { return removeUpload(root, m) }))
}

func removeUpload(root *os.Root, m remote.Multipart) error {
	for _, suffix := range []string{dataSuffix, keySuffix} {
		if err := root.Remove(stagedName(m, suffix)); err != nil && !isAbsent(err) {
			return err
		}
	}
	return nil
}

// ListUploads implements [remote.Bucket].
func (b *Bucket) ListUploads(ctx context.Context, prefix string) iter.Seq2[remote.Multipart, error] {
	return func(yield func(remote.Multipart, error) bool) {
		err := b.within(ctx, func(root *os.Root) error {
			entries, err := fs.ReadDir(root.FS(), stagingDir)
			if err != nil {
				return missingUpload(err)
			}
			for _, entry := range entries {
				id, ok := strings.CutSuffix(entry.Name(), keySuffix)
				if !ok {
					continue
				}
				key, err := root.ReadFile(path.Join(stagingDir, entry.Name()))
				if isAbsent(err) {
					continue
				}
				if err != nil {
					return err
				}
				m := remote.Multipart{Key: string(key), ID: id}
				if strings.HasPrefix(m.Key, prefix) && !yield(m, nil) {
					break
				}
			}
			return nil
		})
		if ignoreNotFound(err) != nil {
			yield(remote.Multipart{}, err)
		}
	}
}
