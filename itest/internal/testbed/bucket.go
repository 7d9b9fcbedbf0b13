package testbed

import (
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// What every S3 store of the testbed accepts.
const (
	AccessKey = "testbed"
	SecretKey = "testbed-secret"
	Region    = "us-east-1"
)

// Prefix is where in a [Bucket] its configuration puts a node's objects.
const Prefix = "logs"

// Drivers returns the values of remote.driver that speak S3.
func Drivers() []string { return []string{"aws", "minio"} }

// CredentialsEnv returns the variables that give a process the store's credentials, and keep
// its SDK from looking for any others.
func CredentialsEnv() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + AccessKey,
		"AWS_SECRET_ACCESS_KEY=" + SecretKey,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=/dev/null",
		"AWS_SHARED_CREDENTIALS_FILE=/dev/null",
	}
}

// A Bucket is one test's own bucket in the shared S3 store. To reach it through a proxy, copy
// it and change Endpoint.
type Bucket struct {
	Endpoint string // http://host:port
	Name     string
	Client   *minio.Client

	tb testing.TB
}

// NewBucket creates an empty bucket, starting the store if this is its first use.
func NewBucket(tb testing.TB) Bucket {
	tb.Helper()
	addr := storeAddr(tb)
	client, err := s3Client(addr)
	if err != nil {
		tb.Fatal(err)
	}
	b := Bucket{Endpoint: "http://" + addr, Name: strings.ToLower(rand.Text()), Client: client, tb: tb}
	if err := client.MakeBucket(tb.Context(), b.Name, minio.MakeBucketOptions{}); err != nil {
		tb.Fatal(err)
	}
	return b
}

func s3Client(addr string) (*minio.Client, error) {
	return minio.New(addr, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: Region})
}

// URL returns the value of remote.url.
func (b Bucket) URL() string { return "s3://" + b.Name + "/" + Prefix }

// Config returns the configuration that points a [Node] at the bucket through one of [Drivers].
func (b Bucket) Config(driver string) string {
	return fmt.Sprintf("remote: {url: %q, endpoint: %q, region: %s, driver: %s}", b.URL(), b.Endpoint, Region, driver)
}

// Objects lists the whole bucket in key order.
func (b Bucket) Objects() []minio.ObjectInfo {
	b.tb.Helper()
	var objects []minio.ObjectInfo
	for o := range b.Client.ListObjectsIter(b.tb.Context(), b.Name, minio.ListObjectsOptions{Recursive: true}) {
		if o.Err != nil {
			b.tb.Fatal(o.Err)
		}
		objects = append(objects, o)
	}
	return objects
}

// Read returns the bytes of an object.
func (b Bucket) Read(key string) []byte {
	b.tb.Helper()
	object, err := b.Client.GetObject(b.tb.Context(), b.Name, key, minio.GetObjectOptions{})
	if err != nil {
		b.tb.Fatal(err)
	}
	defer object.Close()
	data, err := io.ReadAll(object)
	if err != nil {
		b.tb.Fatal(err)
	}
	return data
}
