package awss3

import (
	"context"
	"iter"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/tierlog/tierlog/internal/s3wire"
	"github.com/tierlog/tierlog/remote"
)

// StartUpload implements [remote.Bucket].
func (b *Bucket) StartUpload(ctx context.Context, key string) (remote.Multipart, error) {
	in := &s3.CreateMultipartUploadInput{
		Bucket: &b.target.Bucket, Key: b.name(key),
		ServerSideEncryption: b.encryption, SSEKMSKeyId: optional(b.target.KMSKey),
		StorageClass: types.StorageClass(b.target.StorageClass),
	}
	if b.target.Checksums {
		in.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32c
	}
	out, err := b.client.CreateMultipartUpload(ctx, in)
	if err != nil {
		return remote.Multipart{}, translate(err)
	}
	return remote.Multipart{Key: key, ID: aws.ToString(out.UploadId)}, nil
}

// PutPart implements [remote.Bucket].
func (b *Bucket) PutPart(ctx context.Context, m remote.Multipart, p remote.Part) (string, error) {
	checksum, err := b.target.Checksum(p.Body)
	if err != nil {
		return "", err
	}
	out, err := b.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: &b.target.Bucket, Key: b.name(m.Key), UploadId: &m.ID, PartNumber: aws.Int32(int32(p.Number)),
		Body: p.Body, ContentLength: aws.Int64(p.Body.Size()), ChecksumCRC32C: optional(checksum),
	}, unsignedPayload)
	if err != nil {
		return "", translate(err)
	}
	return s3wire.Receipt(checksum, aws.ToString(out.ETag)), nil
}

// FinishUpload implements [remote.Bucket].
func (b *Bucket) FinishUpload(ctx context.Context, m remote.Multipart, receipts []string) error {
	parts := make([]types.CompletedPart, len(receipts))
	for i, receipt := range receipts {
		checksum, etag := s3wire.SplitReceipt(receipt)
		parts[i] = types.CompletedPart{PartNumber: aws.Int32(int32(i + 1)), ETag: &etag, ChecksumCRC32C: optional(checksum)}
	}
	_, err := b.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: &b.target.Bucket, Key: b.name(m.Key), UploadId: &m.ID,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return translate(err)
}

// AbortUpload implements [remote.Bucket].
func (b *Bucket) AbortUpload(ctx context.Context, m remote.Multipart) error {
	_, err := b.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{
		Bucket: &b.target.Bucket, Key: b.name(m.Key), UploadId: &m.ID,
	})
	return s3wire.IgnoreNotFound(translate(err))
}

// ListUploads implements [remote.Bucket]. It asks for the uploads of the whole
// bucket, because MinIO takes a prefix for a complete key.
func (b *Bucket) ListUploads(ctx context.Context, prefix string) iter.Seq2[remote.Multipart, error] {
	return func(yield func(remote.Multipart, error) bool) {
		var keyMarker, idMarker string
		for {
			page, err := b.client.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{
				Bucket: &b.target.Bucket, KeyMarker: optional(keyMarker), UploadIdMarker: optional(idMarker),
			})
			if err != nil {
				yield(remote.Multipart{}, translate(err))
				return
			}
			for _, u := range page.Uploads {
				key, ok := b.target.Relative(aws.ToString(u.Key), prefix)
				if ok && !yield(remote.Multipart{Key: key, ID: aws.ToString(u.UploadId)}, nil) {
					return
				}
			}
			if !aws.ToBool(page.IsTruncated) {
				return
			}
			nextKey, nextID := aws.ToString(page.NextKeyMarker), aws.ToString(page.NextUploadIdMarker)
			if nextKey+nextID == "" || nextKey == keyMarker && nextID == idMarker {
				yield(remote.Multipart{}, s3wire.ErrNoNextPage)
				return
			}
			keyMarker, idMarker = nextKey, nextID
		}
	}
}
