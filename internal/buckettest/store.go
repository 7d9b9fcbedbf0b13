package buckettest

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tierlog/tierlog/internal/porttest"
	"github.com/tierlog/tierlog/remote"
)

// startTimeout bounds the wait for a store to take its first request.
const startTimeout = time.Minute

// Driver opens a bucket with one of the S3 drivers.
type Driver func(context.Context, remote.S3Config) (remote.Bucket, error)

// DriverOf adapts a driver's constructor.
func DriverOf[B remote.Bucket](open func(context.Context, remote.S3Config) (B, error)) Driver {
	return func(ctx context.Context, c remote.S3Config) (remote.Bucket, error) { return open(ctx, c) }
}

func (d Driver) open(t testing.TB, c remote.S3Config) remote.Bucket {
	t.Helper()
	b, err := d(t.Context(), c)
	check(t, err)
	return b
}

// StartMinIO runs the minio on PATH until the test ends, and returns the settings of
// an empty bucket in it. Without minio the test is skipped, or fails if
// ITEST_REQUIRE is 1.
func StartMinIO(t testing.TB) remote.S3Config {
	t.Helper()
	program, err := exec.LookPath("minio")
	if err != nil && os.Getenv("ITEST_REQUIRE") != "1" {
		t.Skip("minio is not on PATH")
	}
	check(t, err)
	address := porttest.Reserve(t)

	store := remote.S3Config{
		Endpoint: "http://" + address, Region: "us-east-1", Bucket: "tierlog",
		AccessKey: "tierlog", SecretKey: rand.Text(),
	}
	home := t.TempDir()
	log, err := os.Create(filepath.Join(home, "log"))
	check(t, err)
	defer log.Close()
	server := exec.Command(program, "server", filepath.Join(home, "data"), "--address", address, "--quiet")
	server.Stdout, server.Stderr = log, log
	server.Env = []string{
		"HOME=" + home, "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_SITE_REGION=" + store.Region,
		"MINIO_ROOT_USER=" + store.AccessKey, "MINIO_ROOT_PASSWORD=" + store.SecretKey,
		"MINIO_KMS_SECRET_KEY=" + minioKMSKey + ":" + "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=",
		"MINIO_API_REQUESTS_MAX=1000", // its default shrinks with the machine's free memory
	}
	check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
		if output, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("minio's output:\n%s", output)
		}
	})
	createBucket(t, store)
	return store
}

// minioKMSKey names the key that StartMinIO's server can encrypt with.
const minioKMSKey = "test-key"

// createBucket makes the bucket that store names, waiting for the store to start.
func createBucket(t testing.TB, store remote.S3Config) {
	t.Helper()
	endpoint, err := url.Parse(store.Endpoint)
	check(t, err)
	admin, err := minio.New(endpoint.Host, &minio.Options{
		Secure: endpoint.Scheme == "https", Region: store.Region, MaxRetries: 1,
		Creds: credentials.NewStaticV4(store.AccessKey, store.SecretKey, ""),
	})
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), startTimeout)
	defer cancel()
	for {
		err := admin.MakeBucket(ctx, store.Bucket, minio.MakeBucketOptions{Region: store.Region})
		if err == nil || minio.ToErrorResponse(err).Code == minio.BucketAlreadyOwnedByYou {
			return
		}
		select {
		case <-ctx.Done():
			t.Fatalf("creating a bucket at %s: %v", store.Endpoint, err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// RunS3 checks the contract with a driver on a real store, whose bucket must exist.
// It works below random prefixes, and deletes what it wrote.
func RunS3(t *testing.T, driver Driver, store remote.S3Config) {
	isolate(t)
	Run(t, func(t *testing.T) remote.Bucket {
		store.Prefix = rand.Text()
		b := driver.open(t, store)
		t.Cleanup(func() { empty(t, client(b)) })
		return b
	})
}

func empty(t *testing.T, c *remote.Client) {
	ctx := context.WithoutCancel(t.Context())
	objects, err := c.List(ctx, "")
	check(t, err)
	for _, o := range objects {
		check(t, c.Delete(ctx, o.Key))
	}
}

// GivenStore returns the existing bucket that the BUCKETTEST_ variables describe,
// and skips the test if they name no endpoint.
func GivenStore(t testing.TB) remote.S3Config {
	store := remote.S3Config{
		Endpoint: os.Getenv("BUCKETTEST_ENDPOINT"), Region: os.Getenv("BUCKETTEST_REGION"), Bucket: os.Getenv("BUCKETTEST_BUCKET"),
		AccessKey: os.Getenv("BUCKETTEST_ACCESS_KEY"), SecretKey: os.Getenv("BUCKETTEST_SECRET_KEY"),
	}
	if store.Endpoint == "" {
		t.Skip("BUCKETTEST_ENDPOINT names no store to try")
	}
	return store
}

// isolate hides the machine's AWS settings and metadata service from a test.
func isolate(t testing.TB) {
	for _, name := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_SESSION_TOKEN",
		"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE",
		"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN", "AWS_REQUEST_CHECKSUM_CALCULATION",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
		"AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
}
