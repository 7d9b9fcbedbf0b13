// Package testbed runs real components for black-box tests and benchmarks: the tierlog binary,
// an S3 store, etcd, Apache Kafka and its tools. Everything listens on loopback.
//
// A package that uses it calls [Main] from TestMain. A test that needs a component which is not
// installed is skipped, and told why. These variables change what runs:
//
//	ITEST_REQUIRE=1  a missing component fails the test
//	ITEST_STORE      the S3 store: minio (the default), minio-container or seaweedfs
//	ITEST_DIR        where "make testbed" put its components; .testbed by default
//	ITEST_BINARY     a tierlog binary to run, in place of one built from this tree
package testbed

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"
)

const (
	// Patience bounds each wait for a condition, a start or a stop. It is long because it
	// only ever runs out when a test fails.
	Patience = 2 * time.Minute

	pollInterval = 20 * time.Millisecond

	// Ports come from below the range that kernels give to outgoing connections, so that
	// a server which restarts finds its port still free.
	firstPort, lastPort = 10000, 32000
	maxPortAttempts     = 100
)

// shared holds what outlives a single test.
var shared struct {
	dir string // set by Main

	mu    sync.Mutex
	stops []func()
}

// Main runs the tests, and then stops the components that they shared.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "testbed")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	shared.dir = dir
	code := m.Run()
	for _, stop := range slices.Backward(shared.stops) {
		stop()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func atExit(stop func()) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	shared.stops = append(shared.stops, stop)
}

// sharedPath names a file that lasts until the tests end.
func sharedPath(name string) string {
	if shared.dir == "" {
		panic("testbed: TestMain must call testbed.Main")
	}
	return filepath.Join(shared.dir, name)
}

// Root returns the top directory of the repository.
func Root() string { return root() }

// root looks above the test's own directory, since -trimpath takes the sources' paths out of a binary.
var root = sync.OnceValue(func() string {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	panic("testbed: the tests must run in a directory of the repository")
})

// Missing skips the test for want of a component, or fails it under ITEST_REQUIRE=1.
func Missing(tb testing.TB, why string) {
	tb.Helper()
	if os.Getenv("ITEST_REQUIRE") == "1" {
		tb.Fatalf("ITEST_REQUIRE is set, but %s", why)
	}
	tb.Skip(why)
}

func installDir() string {
	return cmp.Or(os.Getenv("ITEST_DIR"), filepath.Join(Root(), ".testbed"))
}

// Installed returns the path of something that "make testbed" installs, such as "jars/kafka".
func Installed(tb testing.TB, name string) string {
	tb.Helper()
	path := filepath.Join(installDir(), name)
	if _, err := os.Stat(path); err != nil {
		Missing(tb, fmt.Sprintf("%s is not installed: run make testbed", path))
	}
	return path
}

// Program returns the path of a program that "make testbed" installed, or that is on PATH.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := findProgram(name)
	if err != nil {
		Missing(tb, name+" is not on PATH: run make testbed")
	}
	return path
}

func findProgram(name string) (string, error) {
	if path, err := exec.LookPath(filepath.Join(installDir(), "conda", "bin", name)); err == nil {
		return path, nil
	}
	return exec.LookPath(name)
}

// FreeAddr returns a loopback address that is the test's own until it ends.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	addr, release, err := reserveAddr()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(release)
	return addr
}

// reserveAddr finds a free TCP port, and holds the UDP port of the same number to keep other
// test processes from choosing it.
func reserveAddr() (addr string, release func(), err error) {
	for range maxPortAttempts {
		addr = fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(lastPort-firstPort))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		release = func() { _ = claim.Close() }
		var l net.Listener
		if l, err = net.Listen("tcp", addr); err == nil {
			return addr, release, l.Close()
		}
		release()
	}
	return "", nil, fmt.Errorf("no free port: %w", err)
}

// Eventually calls check until it returns nil, and fails with its last error after [Patience].
func Eventually(tb testing.TB, check func() error) {
	tb.Helper()
	if err := poll(nil, check); err != nil {
		tb.Fatal(err)
	}
}

// poll calls check until it returns nil, the process that it waits for exits, or patience ends.
func poll(exited <-chan struct{}, check func() error) error {
	deadline := time.After(Patience)
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			return fmt.Errorf("the process exited: %w", err)
		case <-deadline:
			return fmt.Errorf("still after %v: %w", Patience, err)
		case <-time.After(pollInterval):
		}
	}
}
