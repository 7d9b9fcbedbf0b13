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
	if aws.ToString(out.UploadId) == "" {
		return remote.Multipart{}, s3wire.ErrNoResult
	}
	return remote.Multipart{Key: key, ID: *out.UploadId}, nil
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
	out, err := b.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: &b.target.Bucket, Key: b.name(m.Key), UploadId: &m.ID,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	// S3 sends the 200 before it joins the parts, so only the body tells of success.
	if err == nil && out.ETag == nil && out.Key == nil {
		return s3wire.ErrNoResult
	}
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
				EncodingType: types.EncodingTypeUrl,
			})
			if err != nil {
				yield(remote.Multipart{}, translate(err))
				return
			}
			for _, u := range page.Uploads {
				name, err := listedName(u.Key, page.EncodingType)
				if err != nil {
					yield(remote.Multipart{}, err)
					return
				}
				key, ok := b.target.Relative(name, prefix)
				if ok && !yield(remote.Multipart{Key: key, ID: aws.ToString(u.UploadId)}, nil) {
					return
				}
			}
			if page.IsTruncated != nil && !*page.IsTruncated {
				return
			}
			nextKey, err := listedName(page.NextKeyMarker, page.EncodingType)
			nextID := aws.ToString(page.NextUploadIdMarker)
			if err != nil || nextKey+nextID == "" || nextKey == keyMarker && nextID == idMarker {
				yield(remote.Multipart{}, s3wire.ErrNoNextPage)
				return
			}
			keyMarker, idMarker = nextKey, nextID
		}
	}
}
