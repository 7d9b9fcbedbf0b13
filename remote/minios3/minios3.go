// Package minios3 is a [remote.Bucket] on MinIO or any other S3-compatible store,
// through minio-go.
//
// It uses the SDK's calls that make a single request, with retries off, because
// [remote.Client] owns retries and buffers. Each body is sent as it is, with a
// CRC-32C in a header.
package minios3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/tierlog/tierlog/internal/s3wire"
	"github.com/tierlog/tierlog/remote"
)

// Bucket is a prefix of an S3 bucket.
type Bucket struct {
	client      *minio.Core
	credentials *credentials.Credentials
	target      s3wire.Target
	encryption  encrypt.ServerSide // nil without a KMS key
}

var _ remote.Bucket = (*Bucket)(nil)

// New returns the bucket that c describes. It reads the AWS environment, and makes
// no request.
func New(_ context.Context, c remote.S3Config) (*Bucket, error) {
	target, err := s3wire.NewTarget(c)
	if err != nil {
		return nil, err
	}
	b := &Bucket{target: target}
	if err := b.connect(); err != nil {
		return nil, fmt.Errorf("%w: %w", remote.ErrMisconfigured, err)
	}
	return b, nil
}

func (b *Bucket) connect() error {
	// The SDK makes this check for each request, and disguises it as the store's 400.
	if err := s3utils.CheckValidBucketName(b.target.Bucket); err != nil {
		return fmt.Errorf("%q: %w", b.target.Bucket, err)
	}
	transport, err := newTransport()
	if err != nil {
		return err
	}
	if b.target.KMSKey != "" {
		if b.encryption, err = encrypt.NewSSEKMS(b.target.KMSKey, nil); err != nil {
			return err
		}
	}
	b.credentials = newCredentials(b.target.S3Config, transport)
	endpoint := cmp.Or(b.target.URL, &url.URL{Scheme: "https", Host: "s3.amazonaws.com"})
	b.client, err = minio.NewCore(endpoint.Host, &minio.Options{
		Secure:    endpoint.Scheme == "https",
		Transport: listingGuard{transport},
		Creds:     b.credentials,
		// Without a region the SDK asks for the bucket's, which takes a permission
		// and a round trip.
		Region:     cmp.Or(b.target.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), s3wire.DefaultRegion),
		MaxRetries: 1, // attempts, despite the name
	})
	return err
}

func (b *Bucket) name(key string) string { return b.target.Prefix + key }

// translate turns the store's error responses into those of package remote. It
// drops credentials that the store calls expired, which the SDK would keep using.
func (b *Bucket) translate(err error) error {
	refused, ok := errors.AsType[minio.ErrorResponse](err)
	if !ok {
		return err
	}
	if refused.Code == "ExpiredToken" {
		b.credentials.Expire()
	}
	// The SDK invents a code when the body has none, NoSuchKey among them.
	if refused.StatusCode != 0 && refused.XMLName.Local == "" {
		refused.Code, refused.Message = "", http.StatusText(refused.StatusCode)
	}
	return &s3wire.Refusal{Status: refused.StatusCode, Code: refused.Code, Message: refused.Message, Region: refused.Region}
}
