// Package awss3 is a [remote.Bucket] on Amazon S3 or a compatible store, through
// aws-sdk-go-v2.
//
// The SDK's retries are off, because [remote.Client] owns them. So are its payload
// hashes and checksum trailers: each body is sent as it is, with a CRC-32C in a
// header.
package awss3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/tierlog/tierlog/internal/s3wire"
	"github.com/tierlog/tierlog/remote"
)

// Bucket is a prefix of an S3 bucket.
type Bucket struct {
	client     *s3.Client
	target     s3wire.Target
	encryption types.ServerSideEncryption
}

var _ remote.Bucket = (*Bucket)(nil)

// New returns the bucket that c describes. It reads the AWS environment and shared
// files, and makes no request.
func New(ctx context.Context, c remote.S3Config) (*Bucket, error) {
	target, err := s3wire.NewTarget(c)
	if err != nil {
		return nil, err
	}
	load := []func(*config.LoadOptions) error{
		config.WithRegion(c.Region),
		config.WithDefaultRegion(s3wire.DefaultRegion),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(s3wire.Tune)),
		config.WithLogger(logging.Nop{}),
		config.WithDefaultsMode(aws.DefaultsModeLegacy), // the auto mode asks the metadata service
	}
	if c.AccessKey != "" {
		static := credentials.NewStaticCredentialsProvider(c.AccessKey, c.SecretKey, c.SessionToken)
		load = append(load, config.WithCredentialsProvider(static))
	}
	shared, err := config.LoadDefaultConfig(ctx, load...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", remote.ErrMisconfigured, err)
	}
	b := &Bucket{target: target}
	b.client = s3.NewFromConfig(shared, func(o *s3.Options) {
		o.BaseEndpoint = cmp.Or(optional(target.Endpoint), o.BaseEndpoint)
		o.UsePathStyle = o.BaseEndpoint != nil
		o.HTTPClient = &http.Client{
			Transport: shared.HTTPClient.(*awshttp.BuildableClient).GetTransport(), // with AWS_CA_BUNDLE applied
			// The SDK would follow a 307, to another host without the signature.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		o.Credentials = requiredCredentials{o.Credentials}
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.ContinueHeaderThresholdBytes = -1 // Expect: 100-continue costs a round trip
	})
	if c.KMSKey != "" {
		b.encryption = types.ServerSideEncryptionAwsKms
	}
	return b, nil
}

// requiredCredentials marks a failure to find credentials as a denial.
type requiredCredentials struct{ chain aws.CredentialsProvider }

func (r requiredCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := r.chain.Retrieve(ctx)
	if err != nil && ctx.Err() == nil {
		err = s3wire.NoCredentials(err)
	}
	return found, err
}

// InvalidateCredentials is how the SDK drops credentials that the store calls expired.
func (r requiredCredentials) InvalidateCredentials(rejected aws.Credentials) {
	if cache, ok := r.chain.(*aws.CredentialsCache); ok {
		cache.InvalidateCredentials(rejected)
	}
}

// unsignedPayload skips the SHA-256 that the SDK takes of a body sent over HTTP.
var unsignedPayload = s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)

func (b *Bucket) name(key string) *string { return aws.String(b.target.Prefix + key) }

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// translate turns the store's error responses into those of package remote.
func translate(err error) error {
	response, responded := errors.AsType[*smithyhttp.ResponseError](err)
	refused, isRefusal := errors.AsType[smithy.APIError](err)
	// An error from the source of credentials is not the store's.
	if !responded || !isRefusal || errors.Is(err, remote.ErrDenied) {
		return err
	}
	return &s3wire.Refusal{
		Status:  response.HTTPStatusCode(),
		Code:    refused.ErrorCode(),
		Message: refused.ErrorMessage(),
		Region:  response.Response.Header.Get("X-Amz-Bucket-Region"),
	}
}
