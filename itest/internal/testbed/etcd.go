package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/internal/auth/authtest"
)

// etcdPrefix is the default of cluster.prefix, and all that a secured etcd lets a node touch.
const etcdPrefix = "tierlog"

// An Etcd is an etcd cluster of one member, whose address and disk last across restarts.
type Etcd struct {
	*Process

	Addr string // host:port

	tb            testing.TB
	scheme        string
	dataDir, peer string
	// serverFlags and clientFlags are for etcd and etcdctl, and login is for a node.
	serverFlags, clientFlags []string
	login                    string
}

func newEtcd(tb testing.TB, scheme string) *Etcd {
	return &Etcd{Addr: FreeAddr(tb), tb: tb, scheme: scheme, dataDir: filepath.Join(tb.TempDir(), "etcd"), peer: "http://" + FreeAddr(tb)}
}

// StartEtcd runs an etcd that asks for no credentials.
func StartEtcd(tb testing.TB) *Etcd {
	tb.Helper()
	e := newEtcd(tb, "http")
	e.Start()
	return e
}

// StartSecureEtcd runs an etcd that asks for a certificate from ca, and for a password.
func StartSecureEtcd(tb testing.TB, ca authtest.Identity, password string) *Etcd {
	tb.Helper()
	const user = "node"
	e, passwordFile := newEtcd(tb, "https"), filepath.Join(tb.TempDir(), "password")
	if err := os.WriteFile(passwordFile, []byte(password+"\n"), 0o600); err != nil {
		tb.Fatal(err)
	}
	// etcd takes a certificate's name for a user's. This one is no user, so only the password gives rights.
	server, root, client := ca.Issue(tb, "etcd"), ca.Issue(tb, "root"), ca.Issue(tb, "nobody")
	e.serverFlags = []string{
		"--cert-file", server.CertFile, "--key-file", server.KeyFile, "--trusted-ca-file", ca.CertFile, "--client-cert-auth", "--bcrypt-cost=4",
	}
	e.clientFlags = []string{"--cacert", ca.CertFile, "--cert", root.CertFile, "--key", root.KeyFile}
	e.login = fmt.Sprintf("cluster: {etcd_user: %s, etcd_password_file: %q, etcd_tls: {cert_file: %q, key_file: %q, ca_file: %q}}",
		user, passwordFile, client.CertFile, client.KeyFile, ca.CertFile)
	e.Start()
	for _, args := range [][]string{
		{"user", "add", "root:root-" + password}, {"user", "grant-role", "root", "root"},
		{"user", "add", user + ":" + password}, {"role", "add", user}, {"user", "grant-role", user, user},
		{"role", "grant-permission", user, "--prefix", "readwrite", etcdPrefix + "/"},
		{"auth", "enable"},
	} {
		Run(tb, e.control(args...))
	}
	return e
}

// Start runs etcd and waits until it answers a read.
func (e *Etcd) Start() {
	e.tb.Helper()
	// etcd grants no lease that is shorter than one and a half election timeouts.
	cmd := exec.Command(Program(e.tb, "etcd"), append([]string{
		"--data-dir", e.dataDir, "--listen-client-urls", e.url(e.Addr), "--advertise-client-urls", e.url(e.Addr),
		"--listen-peer-urls", e.peer, "--initial-advertise-peer-urls", e.peer, "--initial-cluster", "default=" + e.peer,
		"--heartbeat-interval=50", "--election-timeout=500",
	}, e.serverFlags...)...)
	e.Process = Start(e.tb, cmd)
	e.Await(func() error {
		_, err := Try(e.control("get", etcdPrefix, "--command-timeout=500ms"))
		return err
	})
}

func (e *Etcd) url(addr string) string { return e.scheme + "://" + addr }

func (e *Etcd) control(args ...string) *exec.Cmd {
	timeout := "--command-timeout=" + Patience.String()
	return exec.Command(Program(e.tb, "etcdctl"), slices.Concat([]string{"--endpoints", e.url(e.Addr), timeout}, e.clientFlags, args)...)
}
