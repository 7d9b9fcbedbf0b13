package itest

import (
	"testing"

	"github.com/tierlog/tierlog/internal/buckettest"
	"github.com/tierlog/tierlog/itest/internal/testbed"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/remote/awss3"
	"github.com/tierlog/tierlog/remote/minios3"
)

func TestBucketContract(t *testing.T) {
	for name, driver := range map[string]buckettest.Driver{
		"aws":   buckettest.DriverOf(awss3.New),
		"minio": buckettest.DriverOf(minios3.New),
	} {
		t.Run(name, func(t *testing.T) {
			bucket := testbed.NewBucket(t)
			buckettest.RunS3(t, driver, remote.S3Config{
				Endpoint:  bucket.Endpoint,
				Region:    testbed.Region,
				Bucket:    bucket.Name,
				AccessKey: testbed.AccessKey,
				SecretKey: testbed.SecretKey,
			})
		})
	}
}
