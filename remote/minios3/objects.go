package minios3

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/tierlog/tierlog/internal/s3wire"
	"github.com/tierlog/tierlog/remote"
)

const checksumHeader = "X-Amz-Checksum-Crc32c"

// Get implements [remote.Bucket].
func (b *Bucket) Get(ctx context.Context, key string, pos, n int64) (io.ReadCloser, remote.Version, error) {
	var options minio.GetObjectOptions
	if byteRange := s3wire.Range(pos, n); byteRange != "" {
		options.Set("Range", byteRange)
	}
	body, info, header, err := b.client.GetObject(ctx, b.target.Bucket, b.name(key), options)
	if err = b.translate(err); s3wire.PastEnd(err) {
		return http.NoBody, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	if err := s3wire.CheckRange(header.Get("Content-Range"), pos); err != nil {
		body.Close()
		return nil, "", err
	}
	return body, remote.Version(info.ETag), nil
}

// Put implements [remote.Bucket].
func (b *Bucket) Put(ctx context.Context, key string, body *io.SectionReader, o remote.PutOptions) (remote.Version, error) {
	checksum, err := b.target.Checksum(body)
	if err != nil {
		return "", err
	}
	options := minio.PutObjectOptions{
		ServerSideEncryption: b.encryption, StorageClass: b.target.Class(o), DisableContentSha256: true,
	}
	if checksum != "" {
		options.UserMetadata = map[string]string{checksumHeader: checksum}
	}
	if o.IfAbsent {
		options.SetMatchETagExcept("*")
	}
	if o.IfVersion != "" {
		options.SetMatchETag(strings.Trim(string(o.IfVersion), `"`))
	}
	info, err := b.client.PutObject(ctx, b.target.Bucket, b.name(key), body, body.Size(), "", "", options)
	return remote.Version(info.ETag), s3wire.PutError(b.translate(err))
}

// List implements [remote.Bucket].
func (b *Bucket) List(ctx context.Context, prefix string) iter.Seq2[remote.Object, error] {
	return func(yield func(remote.Object, error) bool) {
		options := minio.ListObjectsOptions{Prefix: b.name(prefix), Recursive: true, FetchOwner: new(false)}
		for o := range b.client.ListObjectsIter(ctx, b.target.Bucket, options) {
			if o.Err != nil {
				yield(remote.Object{}, b.translate(o.Err))
				return
			}
			key, ok := b.target.Relative(o.Key, prefix)
			if ok && !yield(remote.Object{Key: key, Size: o.Size, Modified: o.LastModified}, nil) {
				return
			}
		}
		// The SDK ends a cancelled listing without an error.
		if err := ctx.Err(); err != nil {
			yield(remote.Object{}, err)
		}
	}
}

// Delete implements [remote.Bucket].
func (b *Bucket) Delete(ctx context.Context, keys []string) error {
	objects := make([]minio.ObjectInfo, len(keys))
	for i, key := range keys {
		objects[i].Key = b.name(key)
	}
	results, err := b.client.RemoveObjectsWithIter(ctx, b.target.Bucket, slices.Values(objects), minio.RemoveObjectsOptions{})
	if err != nil {
		return b.translate(err)
	}
	for result := range results {
		if err := s3wire.IgnoreNotFound(b.translate(result.Err)); err != nil {
			return fmt.Errorf("%s: %w", result.ObjectName, err)
		}
	}
	return ctx.Err() // under a cancelled context the SDK does nothing and reports nothing
}
