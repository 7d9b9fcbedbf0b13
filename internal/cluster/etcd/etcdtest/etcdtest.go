// Package etcdtest runs the etcd on PATH for tests, on loopback.
package etcdtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/porttest"
)

// logTailBytes is how much of a member's log a failed test shows.
const logTailBytes = 2000

// Server is the process of one member.
type Server struct {
	// Address is the host:port for clients.
	Address string

	t    testing.TB
	dir  string
	args []string
	cmd  *exec.Cmd
}

// Start runs a cluster until the test ends, and does not wait for it to answer.
// Its clients use scheme, "http" or "https". Without etcd the test is skipped, or
// fails if ITEST_REQUIRE is 1.
func Start(t testing.TB, members int, scheme string, flags ...string) (servers []*Server) {
	t.Helper()
	if _, err := exec.LookPath("etcd"); err != nil && os.Getenv("ITEST_REQUIRE") != "1" {
		t.Skip("etcd is not on PATH")
	}
	var addresses []string
	for range 2 * members {
		addresses = append(addresses, porttest.Reserve(t))
	}
	var initial []string
	for i, peer := range addresses[members:] {
		initial = append(initial, fmt.Sprintf("%d=http://%s", i, peer))
	}
	for i, address := range addresses[:members] {
		s := &Server{Address: address, t: t, dir: t.TempDir()}
		client, peer := scheme+"://"+address, "http://"+addresses[members+i]
		s.args = slices.Concat(flags, []string{
			fmt.Sprint("--name=", i), "--data-dir=" + filepath.Join(s.dir, "data"), "--initial-cluster=" + strings.Join(initial, ","),
			"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer,
			"--heartbeat-interval=50", "--election-timeout=500", "--bcrypt-cost=4",
		})
		s.Start()
		t.Cleanup(func() {
			if s.Kill(); t.Failed() {
				log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
				t.Logf("etcd %s:\n%s", address, log[max(len(log)-logTailBytes, 0):])
			}
		})
		servers = append(servers, s)
	}
	return servers
}

// Start starts a member again after Kill.
func (s *Server) Start() {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	check(s.t, err)
	defer log.Close()
	s.cmd = exec.Command("etcd", s.args...)
	s.cmd.Stderr = log
	check(s.t, s.cmd.Start())
}

// Signal sends the process a signal, such as SIGSTOP.
func (s *Server) Signal(signal os.Signal) { check(s.t, s.cmd.Process.Signal(signal)) }

// Kill ends the process, unless it has ended already.
func (s *Server) Kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

// Replace puts an empty etcd at the same address.
func (s *Server) Replace() {
	s.Kill()
	check(s.t, os.RemoveAll(filepath.Join(s.dir, "data")))
	s.Start()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
