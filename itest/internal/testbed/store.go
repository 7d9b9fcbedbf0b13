package testbed

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/minio/minio-go/v7"
)

// A missingError says which component is not installed.
type missingError string

func (e missingError) Error() string { return string(e) }

// storeAddr returns the host:port of the S3 store that all tests of this process share.
func storeAddr(tb testing.TB) string {
	tb.Helper()
	addr, err := store()
	if missing, ok := errors.AsType[missingError](err); ok {
		Missing(tb, missing.Error())
	}
	if err != nil {
		tb.Fatalf("starting the S3 store: %v", err)
	}
	return addr
}

var store = sync.OnceValues(func() (string, error) {
	switch kind := cmp.Or(os.Getenv("ITEST_STORE"), "minio"); kind {
	case "minio":
		if dockerEngine() == nil {
			return startMinIOContainer()
		}
		return startMinIOProcess()
	case "minio-container":
		if err := dockerEngine(); err != nil {
			return "", err
		}
		return startMinIOContainer()
	case "seaweedfs":
		return startSeaweedFS()
	default:
		return "", fmt.Errorf("ITEST_STORE is %q; want minio, minio-container or seaweedfs", kind)
	}
})

func startMinIOProcess() (string, error) {
	program, err := findProgram("minio")
	if err != nil {
		return "", missingError("there is no Docker engine and no minio on PATH: run make testbed")
	}
	addr, err := sharedAddr()
	if err != nil {
		return "", err
	}
	cmd := exec.Command(program, "server", sharedPath("minio"), "--address", addr, "--certs-dir", sharedPath("certs"))
	cmd.Env = []string{"HOME=" + sharedPath("home")}
	for name, value := range minioEnv() {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return addr, serveStore(cmd, addr)
}

func minioEnv() map[string]string {
	return map[string]string{
		"MINIO_ROOT_USER":     AccessKey,
		"MINIO_ROOT_PASSWORD": SecretKey,
		"MINIO_UPDATE":        "off",
		"MINIO_BROWSER":       "off",
	}
}

func startSeaweedFS() (string, error) {
	program, err := findProgram("weed")
	if err != nil {
		return "", missingError("weed is not on PATH: run make testbed")
	}
	dir := sharedPath("seaweedfs")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	identities := fmt.Appendf(nil, `{"identities": [
		{"name": "admin", "credentials": [{"accessKey": %q, "secretKey": %[3]q}], "actions": ["Admin", "Read", "Write", "List"]},
		{"name": "writer", "credentials": [{"accessKey": %[2]q, "secretKey": %[3]q}], "actions": ["Read", "Write", "List"]}
	]}`, AccessKey, seaweedWriter, SecretKey)
	if err := os.WriteFile(sharedPath("identities.json"), identities, 0o600); err != nil {
		return "", err
	}
	// Each bucket takes volumes of its own, so there must be room for many small ones.
	args := []string{
		"server", "-dir", dir, "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=2000",
		"-s3", "-s3.ip.bind", "127.0.0.1", "-s3.port.iceberg=0", "-s3.config", sharedPath("identities.json"),
		"-filer.localSocket", sharedPath("filer.sock"), "-s3.localSocket", sharedPath("s3.sock"),
	}
	var addr string
	for _, service := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{"port.grpc", "port"} {
			if addr, err = sharedAddr(); err != nil {
				return "", err
			}
			_, port, _ := net.SplitHostPort(addr)
			args = append(args, fmt.Sprintf("-%s.%s=%s", service, flag, port))
		}
	}
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Env = CredentialsEnv()
	return addr, serveStore(cmd, addr) // the last address is that of -s3.port
}

const seaweedWriter = AccessKey + "-writer"

// MissingBucket returns an access key whose writes do not create a missing
// bucket, as those of SeaweedFS's administrator do, and a pattern for what the
// store answers them with.
func MissingBucket() (accessKey, answer string) {
	if os.Getenv("ITEST_STORE") == "seaweedfs" {
		return seaweedWriter, `AccessDenied`
	}
	return AccessKey, `(?i)no ?such ?bucket|does not exist`
}

func sharedAddr() (string, error) {
	addr, release, err := reserveAddr()
	if err == nil {
		atExit(release)
	}
	return addr, err
}

// serveStore runs cmd until the tests end, and returns once it is ready.
func serveStore(cmd *exec.Cmd, addr string) error {
	c, err := startChild(cmd, sharedPath("store.log"))
	if err != nil {
		return err
	}
	atExit(c.Kill)
	if err := awaitStore(c.exited, addr); err != nil {
		return fmt.Errorf("%w\n%s", err, tail(c.Log()))
	}
	return nil
}

// awaitStore waits until the store takes a conditional write, which can be well after it first answers.
func awaitStore(exited <-chan struct{}, addr string) error {
	client, err := s3Client(addr)
	if err != nil {
		return err
	}
	const bucket = "ready"
	return poll(exited, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		made := client.MakeBucket(ctx, bucket, minio.MakeBucketOptions{})
		body := bytes.NewReader(make([]byte, 1<<10))
		var ifAbsent minio.PutObjectOptions
		ifAbsent.SetMatchETagExcept("*")
		if _, err := client.PutObject(ctx, bucket, rand.Text(), body, body.Size(), ifAbsent); err != nil {
			return errors.Join(made, err)
		}
		return nil
	})
}
