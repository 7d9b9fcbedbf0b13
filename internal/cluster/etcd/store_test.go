package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/etcd/etcdtest"
)

func TestPrefixesAreApart(t *testing.T) {
	t.Parallel()
	s := etcdtest.Start(t, 1, "http")[0]
	one, other := ready(t, open(t, Options{Prefix: "log"}, s)), open(t, Options{Prefix: "log2"}, s)
	w := running(t, one, "a")
	write(t, other, put("a", "v"), put("theirs", "v"))
	write(t, one, put("b", "v"))
	if got, _ := load(t, one); len(got) != 2 || w.next()[0].Key != "b" {
		t.Errorf("got %+v", got)
	}
	if _, err := one.Swap(t.Context(), cluster.Guard{}, put("c", "v"), put("huge", strings.Repeat("v", maxTxnBytes))); !strings.Contains(fmt.Sprint(err), "the limit is") {
		t.Errorf("a value past the limit: %v", err)
	}
}

func TestLoadIsOfOneRevision(t *testing.T) {
	t.Parallel()
	s := ready(t, open(t, Options{Prefix: "tierlog"}, etcdtest.Start(t, 1, "http")...))
	var writes []cluster.Write
	for i := range pageKeys {
		writes = append(writes, put(fmt.Sprint("a/", i), "v"))
	}
	write(t, s, writes...)
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 200 && err == nil; i++ {
			_, err = s.Swap(t.Context(), cluster.Guard{}, put(fmt.Sprint("z/", i), "v"))
		}
		done <- err
	}()
	for len(done) == 0 {
		entries, revision := load(t, s)
		for _, e := range entries {
			if e.Version > revision {
				t.Fatalf("%+v is in a load of revision %d", e, revision)
			}
		}
	}
	check(t, <-done)
}

func TestAMinorityOfMembersMayFail(t *testing.T) {
	t.Parallel()
	servers := etcdtest.Start(t, 3, "http")
	s := ready(t, open(t, Options{Prefix: "tierlog"}, servers...))
	lease := leased(t, s, "member", time.Minute)
	inUse := func() *etcdtest.Server { return servers[s.preferred.Load()] }

	// A paused process keeps its connections open, and says nothing.
	paused := inUse()
	w := running(t, open(t, Options{Prefix: "tierlog"}, paused), "a")
	paused.Signal(syscall.SIGSTOP)
	w.fails()
	check(t, s.Renew(t.Context(), lease))
	running(t, s, "b")
	paused.Signal(syscall.SIGCONT)
	ready(t, open(t, Options{Prefix: "tierlog"}, paused))

	dead := inUse()
	dead.Kill()
	ready(t, s)
	check(t, s.Renew(t.Context(), lease))

	// The last member has no leader, so it cannot know what it misses.
	last := inUse()
	w = running(t, open(t, Options{Prefix: "tierlog"}, last), "c")
	for _, server := range servers {
		if server != last {
			server.Kill()
		}
	}
	w.fails()
	dead.Start()
	check(t, ready(t, s).Renew(t.Context(), lease))
}

// TestASilentEndpointIsPassedOver has the first endpoint accept a connection and never answer.
func TestASilentEndpointIsPassedOver(t *testing.T) {
	t.Parallel()
	live := etcdtest.Start(t, 1, "http")[0]
	ready(t, open(t, Options{}, live))
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	go func() {
		if conn, err := silent.Accept(); err == nil {
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	s := open(t, Options{Prefix: "tierlog", Endpoints: []string{silent.Addr().String()}}, live)
	write(t, s, put("a", "v"))
	if s.preferred.Load() != 1 {
		t.Error("the next request would go to the silent endpoint")
	}
}

// failure returns why a store cannot be reached.
func failure(t *testing.T, s *Store) error {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, _, err := s.Load(ctx)
	return err
}

func failsWith(t *testing.T, s *Store, want string) {
	t.Helper()
	eventually(t, func() error {
		if err := failure(t, s); !strings.Contains(fmt.Sprint(err), want) {
			return fmt.Errorf("got %q, want %q", fmt.Sprint(err), want)
		}
		return nil
	})
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	server := etcdtest.Start(t, 1, "http")[0]
	s := ready(t, open(t, Options{Prefix: "tierlog", User: "node", Password: "hunter2"}, server))
	anonymous := open(t, Options{Prefix: "tierlog"}, server)
	enableAuth := func() {
		admin, ctx := ready(t, anonymous).members[0].client, t.Context()
		ok := func(_ any, err error) { t.Helper(); check(t, err) }
		ok(admin.UserAdd(ctx, "root", "root's"))
		ok(admin.UserGrantRole(ctx, "root", "root"))
		ok(admin.UserAdd(ctx, "node", "hunter2"))
		ok(admin.RoleAdd(ctx, "node"))
		ok(admin.RoleGrantPermission(ctx, "node", "tierlog/", "tierlog0", clientv3.PermissionType(clientv3.PermReadWrite)))
		ok(admin.UserGrantRole(ctx, "node", "node"))
		ok(admin.AuthEnable(ctx))
	}
	enableAuth()

	lease := leased(t, s, "member", time.Minute)
	token := s.members[0].token.Load()
	running(t, s, "a")
	check(t, s.Renew(t.Context(), lease))
	if s.members[0].token.Load() != token {
		t.Error("it logged in again, with a good token")
	}

	// etcd takes a token that it does not know for one that has expired.
	s.members[0].token.Store(new("expired.1"))
	running(t, s, "b")
	s.members[0].token.Store(new("expired.1"))
	check(t, s.Revoke(t.Context(), lease))

	for want, store := range map[error]*Store{
		rpctypes.ErrUserEmpty:        anonymous,
		rpctypes.ErrAuthFailed:       open(t, Options{Prefix: "tierlog", User: "node", Password: "hunter3"}, server),
		rpctypes.ErrPermissionDenied: open(t, Options{Prefix: "other", User: "node", Password: "hunter2"}, server),
	} {
		if _, _, err := store.Load(t.Context()); !errors.Is(err, want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("got %v, want %v", err, want)
		}
	}

	// The token of the old etcd has an index that the new one has not reached.
	for i := range 50 {
		write(t, s, put(fmt.Sprint(i), "v"))
	}
	s.members[0].token.Store(nil)
	load(t, s)
	server.Replace()
	enableAuth()
	eventually(t, func() error { return failure(t, s) })
}

func TestTLS(t *testing.T) {
	t.Parallel()
	ca := authtest.NewAuthority(t)
	identity, client := ca.Issue(t, "etcd"), ca.Issue(t, "node")
	server := etcdtest.Start(t, 1, "https", "--cert-file="+identity.CertFile, "--key-file="+identity.KeyFile, "--trusted-ca-file="+ca.CertFile, "--client-cert-auth")[0]
	var config atomic.Pointer[tls.Config]
	config.Store(authtest.NewAuthority(t).ClientConfig(client))
	s := open(t, Options{Prefix: "tierlog", TLS: config.Load}, server)
	failsWith(t, s, "unknown authority")
	failsWith(t, open(t, Options{TLS: func() *tls.Config { return ca.ClientConfig() }}, server), "remote error: tls")

	config.Store(ca.ClientConfig(client))
	check(t, s.Renew(t.Context(), leased(t, ready(t, s), "member", time.Minute)))
	running(t, s, "a")
	server.Kill()
	failsWith(t, s, "connection refused")
}
