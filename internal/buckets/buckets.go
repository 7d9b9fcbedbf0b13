// Package buckets picks and opens the driver that the configuration asks for.
package buckets

import (
	"context"
	"net/url"
	"strings"

	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/remote/awss3"
	"github.com/tierlog/tierlog/remote/dir"
	"github.com/tierlog/tierlog/remote/minios3"
)

// Open returns the bucket at c.Location. It makes no network call.
func Open(ctx context.Context, c config.Remote) (remote.Bucket, error) {
	s3 := remote.S3Config{
		Endpoint: c.Endpoint, Region: c.Region, Bucket: c.Location.Bucket, Prefix: c.Location.Prefix,
		KMSKey: c.KMSKey, StorageClass: c.StorageClass,
	}
	switch Driver(c) {
	case "aws":
		return awss3.New(ctx, s3)
	case "minio":
		return minios3.New(ctx, s3)
	}
	return dir.New(c.Location.Dir)
}

// Driver names the driver that Open uses: "directory", "aws" or "minio".
func Driver(c config.Remote) string {
	switch {
	case c.Location.Dir != "":
		return "directory"
	case c.Driver != "auto":
		return c.Driver
	case c.Endpoint == "" || isAWS(c.Endpoint):
		return "aws"
	}
	return "minio"
}

func isAWS(endpoint string) bool {
	u, err := url.Parse(strings.ToLower(endpoint))
	return err == nil && strings.HasSuffix(strings.TrimSuffix(u.Hostname(), ".cn"), ".amazonaws.com")
}
