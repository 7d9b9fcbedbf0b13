package testbed

import (
	"context"
	"debug/elf"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/modules/minio"
)

// minioImage is pulled when there is no MinIO binary to make an image of.
const minioImage = "quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z"

// Docker skips the test unless a Docker engine answers.
func Docker(tb testing.TB) {
	tb.Helper()
	if err := dockerEngine(); err != nil {
		Missing(tb, err.Error())
	}
}

var dockerEngine = sync.OnceValue(func() error {
	provider, err := testcontainers.NewDockerProvider()
	if err == nil {
		defer provider.Close()
		err = provider.Health(context.Background())
	}
	if err != nil {
		return missingError(fmt.Sprintf("there is no Docker engine: %v", err))
	}
	return nil
})

// MinIOImage returns the name of an image whose entry point is MinIO.
func MinIOImage(tb testing.TB) string {
	tb.Helper()
	Docker(tb)
	image, err := buildMinIOImage()
	if err != nil {
		tb.Fatal(err)
	}
	return image
}

var buildMinIOImage = sync.OnceValues(func() (string, error) {
	program, err := findProgram("minio")
	if err != nil || !runsOnLinux(program) {
		return minioImage, nil
	}
	data, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	dir := sharedPath("minio-image")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	for name, content := range map[string][]byte{
		"minio":      data,
		"Dockerfile": []byte("FROM scratch\nCOPY minio /minio\nENTRYPOINT [\"/minio\"]\n"),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o755); err != nil {
			return "", err
		}
	}
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return "", err
	}
	defer provider.Close()
	return provider.BuildImage(context.Background(), &testcontainers.ContainerRequest{
		FromDockerfile: testcontainers.FromDockerfile{Context: dir, Repo: "tierlog-testbed-minio", Tag: "local", KeepImage: true},
	})
})

func runsOnLinux(program string) bool {
	f, err := elf.Open(program)
	return err == nil && f.Close() == nil
}

func startMinIOContainer() (string, error) {
	image, err := buildMinIOImage()
	if err != nil {
		return "", err
	}
	ctx := context.Background()
	ctr, err := minio.Run(ctx, image,
		testcontainers.WithEnv(minioEnv()),
		testcontainers.WithHostConfigModifier(func(c *container.HostConfig) {
			c.PortBindings = network.PortMap{
				network.MustParsePort("9000/tcp"): {{HostIP: netip.MustParseAddr("127.0.0.1")}},
			}
		}))
	if ctr != nil {
		atExit(func() { _ = testcontainers.TerminateContainer(ctr) })
	}
	if err != nil {
		return "", err
	}
	addr, err := ctr.ConnectionString(ctx)
	if err != nil {
		return "", err
	}
	return addr, awaitStore(nil, addr)
}
