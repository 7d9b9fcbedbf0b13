package auth

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"

	"github.com/tierlog/tierlog/internal/auth/authtest"
)

// handshake returns the connection's state at each end, and the server's error.
func handshake(t *testing.T, server, client *tls.Config) (atServer, atClient tls.ConnectionState, err error) {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	raw, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer raw.Close()
	seen := make(chan tls.ConnectionState)
	go func() {
		conn := tls.Client(raw, client)
		_, _ = io.Copy(io.Discard, conn) // the server's verdict is the one under test
		seen <- conn.ConnectionState()
	}()
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	conn := accepted.(*tls.Conn)
	err = conn.Handshake()
	conn.Close()
	return conn.ConnectionState(), <-seen, err
}

func TestClientCertificates(t *testing.T) {
	a, ca := newAuthenticator(t), authtest.NewAuthority(t)
	server := ca.Issue(t, "server")
	for _, c := range []struct {
		name     string
		required bool
		clients  []authtest.Identity
		refused  bool
		user     *User
	}{
		{"known", true, []authtest.Identity{ca.Issue(t, "monitor")}, false, a.find("monitor").user},
		{"unknown name", true, []authtest.Identity{ca.Issue(t, "stranger")}, false, nil},
		{"other authority", false, []authtest.Identity{authtest.NewAuthority(t).Issue(t, "monitor")}, true, nil},
		{"none, optional", false, nil, false, nil},
		{"none, required", true, nil, true, nil},
	} {
		config, err := NewTLS(TLSFiles{server.CertFile, server.KeyFile, ca.CertFile, c.required}, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		state, _, err := handshake(t, config, ca.ClientConfig(c.clients...))
		if user := a.Certificate(state); (err != nil) != c.refused || user != c.user {
			t.Errorf("%s: got %v, %v", c.name, user, err)
		}
	}
}

func TestCertificateIsReloadedOnceComplete(t *testing.T) {
	ca := authtest.NewAuthority(t)
	old, renewed := ca.Issue(t, "old"), ca.Issue(t, "renewed")
	config, err := NewTLS(TLSFiles{Cert: old.CertFile, Key: old.KeyFile}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ from, to, want string }{
		{renewed.CertFile, old.CertFile, "old"},
		{renewed.KeyFile, old.KeyFile, "renewed"},
	} {
		if err := os.Rename(step.from, step.to); err != nil {
			t.Fatal(err)
		}
		_, state, err := handshake(t, config, ca.ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		if got := state.PeerCertificates[0].Subject.CommonName; got != step.want {
			t.Errorf("served %q, want %q", got, step.want)
		}
	}
}

func TestAClientFollowsRenewedFiles(t *testing.T) {
	ca, nextCA := authtest.NewAuthority(t), authtest.NewAuthority(t)
	old, renewed := ca.Issue(t, "old"), nextCA.Issue(t, "renewed")
	current, err := NewClientTLS(MutualTLSFiles{old.CertFile, old.KeyFile, ca.CertFile}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		from, to, name string
		trusted        authtest.Identity
	}{
		{renewed.CertFile, old.CertFile, "old", ca}, // it does not match the key yet
		{renewed.KeyFile, old.KeyFile, "renewed", ca},
		{nextCA.CertFile, ca.CertFile, "renewed", nextCA},
	} {
		if err := os.Rename(step.from, step.to); err != nil {
			t.Fatal(err)
		}
		config := current()
		if name := config.Certificates[0].Leaf.Subject.CommonName; name != step.name || !config.RootCAs.Equal(step.trusted.ClientConfig().RootCAs) {
			t.Errorf("after replacing %s it shows %q, or trusts the wrong authority", step.to, name)
		}
	}
}
