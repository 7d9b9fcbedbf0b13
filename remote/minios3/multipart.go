package minios3

import (
	"context"
	"iter"
	"net/http"

	"github.com/minio/minio-go/v7"

	"github.com/tierlog/tierlog/internal/s3wire"
	"github.com/tierlog/tierlog/remote"
)

// uploadsPerPage is the most that S3 lists at once.
const uploadsPerPage = 1000

// StartUpload implements [remote.Bucket].
func (b *Bucket) StartUpload(ctx context.Context, key string) (remote.Multipart, error) {
	options := minio.PutObjectOptions{ServerSideEncryption: b.encryption, StorageClass: b.target.StorageClass}
	if b.target.Checksums {
		options.UserMetadata = map[string]string{"X-Amz-Checksum-Algorithm": "CRC32C"}
	}
	id, err := b.client.NewMultipartUpload(ctx, b.target.Bucket, b.name(key), options)
	if err == nil && id == "" {
		err = s3wire.ErrNoResult
	}
	return remote.Multipart{Key: key, ID: id}, b.translate(err)
}

// PutPart implements [remote.Bucket].
func (b *Bucket) PutPart(ctx context.Context, m remote.Multipart, p remote.Part) (string, error) {
	checksum, err := b.target.Checksum(p.Body)
	if err != nil {
		return "", err
	}
	options := minio.PutObjectPartOptions{DisableContentSha256: true}
	if checksum != "" {
		options.CustomHeader = http.Header{checksumHeader: {checksum}}
	}
	part, err := b.client.PutObjectPart(ctx, b.target.Bucket, b.name(m.Key), m.ID, p.Number, p.Body, p.Body.Size(), options)
	return s3wire.Receipt(checksum, part.ETag), b.translate(err)
}

// FinishUpload implements [remote.Bucket].
func (b *Bucket) FinishUpload(ctx context.Context, m remote.Multipart, receipts []string) error {
	parts := make([]minio.CompletePart, len(receipts))
	for i, receipt := range receipts {
		checksum, etag := s3wire.SplitReceipt(receipt)
		parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: etag, ChecksumCRC32C: checksum}
	}
	_, err := b.client.CompleteMultipartUpload(ctx, b.target.Bucket, b.name(m.Key), m.ID, parts, minio.PutObjectOptions{})
	return b.translate(err)
}

// AbortUpload implements [remote.Bucket].
func (b *Bucket) AbortUpload(ctx context.Context, m remote.Multipart) error {
	err := b.client.AbortMultipartUpload(ctx, b.target.Bucket, b.name(m.Key), m.ID)
	// For this request the SDK replaces every 404 with a NoSuchUpload of its own.
	if minio.ToErrorResponse(err).Code == minio.NoSuchUpload {
		return nil
	}
	return b.translate(err)
}

// ListUploads implements [remote.Bucket]. It asks for the uploads of the whole
// bucket, because MinIO takes a prefix for a complete key.
func (b *Bucket) ListUploads(ctx context.Context, prefix string) iter.Seq2[remote.Multipart, error] {
	return func(yield func(remote.Multipart, error) bool) {
		var keyMarker, idMarker string
		for {
			page, err := b.client.ListMultipartUploads(ctx, b.target.Bucket, "", keyMarker, idMarker, "", uploadsPerPage)
			if err != nil {
				yield(remote.Multipart{}, b.translate(err))
				return
			}
			for _, u := range page.Uploads {
				key, ok := b.target.Relative(u.Key, prefix)
				if ok && !yield(remote.Multipart{Key: key, ID: u.UploadID}, nil) {
					return
				}
			}
			if !page.IsTruncated {
				return
			}
			nextKey, nextID := page.NextKeyMarker, page.NextUploadIDMarker
			if nextKey+nextID == "" || nextKey == keyMarker && nextID == idMarker {
				yield(remote.Multipart{}, s3wire.ErrNoNextPage)
				return
			}
			keyMarker, idMarker = nextKey, nextID
		}
	}
}
