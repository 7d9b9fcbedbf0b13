package awss3

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/tierlog/tierlog/internal/s3wire"
	"github.com/tierlog/tierlog/remote"
)

// Get implements [remote.Bucket].
func (b *Bucket) Get(ctx context.Context, key string, pos, n int64) (io.ReadCloser, remote.Version, error) {
	out, err := b.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: &b.target.Bucket, Key: b.name(key), Range: optional(s3wire.Range(pos, n)),
	})
	if err = translate(err); s3wire.PastEnd(err) {
		return http.NoBody, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	if err := s3wire.CheckRange(aws.ToString(out.ContentRange), pos); err != nil {
		out.Body.Close()
		return nil, "", err
	}
	return out.Body, remote.Version(aws.ToString(out.ETag)), nil
}

// Put implements [remote.Bucket].
func (b *Bucket) Put(ctx context.Context, key string, body *io.SectionReader, o remote.PutOptions) (remote.Version, error) {
	checksum, err := b.target.Checksum(body)
	if err != nil {
		return "", err
	}
	in := &s3.PutObjectInput{
		Bucket: &b.target.Bucket, Key: b.name(key),
		Body: body, ContentLength: aws.Int64(body.Size()), ChecksumCRC32C: optional(checksum),
		ServerSideEncryption: b.encryption, SSEKMSKeyId: optional(b.target.KMSKey),
		StorageClass: types.StorageClass(b.target.Class(o)),
		IfMatch:      optional(string(o.IfVersion)),
	}
	if o.IfAbsent {
		in.IfNoneMatch = aws.String("*")
	}
	out, err := b.client.PutObject(ctx, in, unsignedPayload)
	if err != nil {
		return "", s3wire.PutError(translate(err))
	}
	return remote.Version(aws.ToString(out.ETag)), nil
}

// List implements [remote.Bucket].
func (b *Bucket) List(ctx context.Context, prefix string) iter.Seq2[remote.Object, error] {
	return func(yield func(remote.Object, error) bool) {
		in := &s3.ListObjectsV2Input{Bucket: &b.target.Bucket, Prefix: b.name(prefix), EncodingType: types.EncodingTypeUrl}
		for {
			page, err := b.client.ListObjectsV2(ctx, in)
			if err != nil {
				yield(remote.Object{}, translate(err))
				return
			}
			for _, o := range page.Contents {
				name, err := listedName(o.Key, page.EncodingType)
				if err != nil {
					yield(remote.Object{}, err)
					return
				}
				key, ok := b.target.Relative(name, prefix)
				if ok && !yield(remote.Object{Key: key, Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified)}, nil) {
					return
				}
			}
			if page.IsTruncated != nil && !*page.IsTruncated {
				return
			}
			next := aws.ToString(page.NextContinuationToken)
			if next == "" || next == aws.ToString(in.ContinuationToken) {
				yield(remote.Object{}, s3wire.ErrNoNextPage)
				return
			}
			in.ContinuationToken = &next
		}
	}
}

// listedName decodes a name, which the SDK leaves to its caller. Listings ask for
// encoded names because one that XML cannot carry would fail its whole page.
func listedName(name *string, encoding types.EncodingType) (string, error) {
	if encoding == types.EncodingTypeUrl {
		return url.QueryUnescape(aws.ToString(name))
	}
	return aws.ToString(name), nil
}

// Delete implements [remote.Bucket].
func (b *Bucket) Delete(ctx context.Context, keys []string) error {
	objects := make([]types.ObjectIdentifier, len(keys))
	for i, key := range keys {
		objects[i].Key = b.name(key)
	}
	in := &s3.DeleteObjectsInput{Bucket: &b.target.Bucket, Delete: &types.Delete{Objects: objects, Quiet: aws.Bool(true)}}
	out, err := b.client.DeleteObjects(ctx, in, s3.WithAPIOptions(md5ForCRC))
	if err != nil {
		return translate(err)
	}
	for _, failed := range out.Errors {
		refusal := &s3wire.Refusal{Code: aws.ToString(failed.Code), Message: aws.ToString(failed.Message)}
		if err := s3wire.IgnoreNotFound(refusal); err != nil {
			return fmt.Errorf("%s: %w", aws.ToString(failed.Key), err)
		}
	}
	return nil
}

// md5ForCRC brings back the Content-MD5 that the SDK has replaced with a CRC. Many
// stores insist on the one, and some refuse the other.
func md5ForCRC(stack *middleware.Stack) error {
	if _, err := stack.Finalize.Remove("AWSChecksum:ComputeInputPayloadChecksum"); err != nil {
		return err
	}
	return smithyhttp.AddContentChecksumMiddleware(stack)
}
