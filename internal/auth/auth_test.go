package auth

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sasl"
	franzplain "github.com/twmb/franz-go/pkg/sasl/plain"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
)

const password = "correct, horse=é"

func newAuthenticator(t testing.TB) *Authenticator {
	t.Helper()
	a, err := New(
		Account{
			Name: "app", Password: NewSecret(password),
			Topics: Grants{Read: {"orders.*", "audit"}, Append: {"events"}, Admin: {"tmp-*"}},
			Groups: Grants{Read: {"app-*"}},
		},
		Account{Name: "monitor", Topics: Grants{Read: {Everything}}},
	)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestRights(t *testing.T) {
	a := newAuthenticator(t)
	open, err := New()
	if err != nil {
		t.Fatal(err)
	}
	app, monitor, nobody, anyone := a.find("app").user, a.find("monitor").user, a.Anonymous(), open.Anonymous()
	for name, c := range map[string]struct{ got, want bool }{
		"prefix":                     {app.CanTopic(Read, "orders.eu"), true},
		"short of the prefix":        {app.CanTopic(Read, "orders"), false},
		"whole name":                 {app.CanTopic(Read, "audit"), true},
		"whole name is no prefix":    {app.CanTopic(Read, "audit2"), false},
		"read is not append":         {app.CanTopic(Append, "audit"), false},
		"append is not read":         {app.CanTopic(Read, "events"), false},
		"append is not admin":        {app.CanTopic(Admin, "events"), false},
		"admin includes append":      {app.CanTopic(Append, "tmp-1"), true},
		"append sees":                {app.SeesTopic("events"), true},
		"no right, no sight":         {app.SeesTopic("other"), false},
		"group":                      {app.CanGroup(Read, "app-1"), true},
		"group admin":                {app.CanGroup(Admin, "app-1"), false},
		"topic rights are not group": {app.CanGroup(Read, "audit"), false},
		"some topics, cluster read":  {app.CanCluster(Read), false},
		"some topics, producer id":   {app.CanCluster(Append), true},
		"all topics, cluster read":   {monitor.CanCluster(Read), true},
		"reader, producer id":        {monitor.CanCluster(Append), false},
		"reader, cluster admin":      {monitor.CanCluster(Admin), false},
		"no credentials":             {nobody.SeesTopic("audit") || nobody.CanGroup(Read, "app-1") || nobody.CanCluster(Append), false},
		"no accounts":                {anyone.CanTopic(Append, "x") && anyone.CanGroup(Admin, "") && anyone.CanCluster(Admin), true},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %v", name, c.got)
		}
	}
}

// login runs a real Kafka client's side of the exchange.
func login(t *testing.T, a *Authenticator, mechanism sasl.Mechanism) (*User, error) {
	t.Helper()
	server, err := a.NewConversation(mechanism.Name())
	if err != nil {
		t.Fatal(err)
	}
	client, message, err := mechanism.Authenticate(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	for {
		reply, user, err := server.Step(message)
		if err != nil {
			return nil, err
		}
		var done bool
		if done, message, err = client.Challenge(reply); err != nil || done != (user != nil) {
			t.Fatalf("client done: %v, %v; server's user: %v", done, err, user)
		}
		if done {
			return user, nil
		}
	}
}

func TestSASL(t *testing.T) {
	a := newAuthenticator(t)
	for _, c := range []struct {
		actAs, name, password string
		ok                    bool
	}{
		{"", "app", password, true},
		{"app", "app", password, true},
		{"monitor", "app", password, false},
		{"", "app", "wrong", false},
		{"", "stranger", password, false},
		{"", "monitor", password, false},
	} {
		scram := franzscram.Auth{Zid: c.actAs, User: c.name, Pass: c.password}
		for _, mechanism := range []sasl.Mechanism{
			franzplain.Auth{Zid: c.actAs, User: c.name, Pass: c.password}.AsMechanism(),
			scram.AsSha256Mechanism(),
			scram.AsSha512Mechanism(),
		} {
			user, err := login(t, a, mechanism)
			if c.ok && (err != nil || user.Name != c.name) || !c.ok && !errors.Is(err, ErrCredentials) {
				t.Errorf("%s %+v: got %v, %v", mechanism.Name(), c, user, err)
			}
		}
	}
	if user, err := a.Password("monitor", ""); err == nil {
		t.Errorf("the empty password logs in as %v", user)
	}
	if _, err := a.NewConversation("GSSAPI"); !errors.Is(err, ErrMechanism) {
		t.Errorf("GSSAPI: got %v", err)
	}
}

func FuzzSASLAdmitsNobodyWithoutThePassword(f *testing.F) {
	f.Add("n,,n=app,r=abc", "c=biws,r=abc,p=AAAA")
	f.Add("\x00app\x00", "")
	a := newAuthenticator(f)
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, mechanism := range a.Mechanisms() {
			conversation, err := a.NewConversation(mechanism)
			if err != nil {
				t.Fatal(err)
			}
			for _, message := range []string{first, second} {
				if _, user, _ := conversation.Step([]byte(message)); user != nil && !strings.Contains(message, password) {
					t.Fatalf("%s admitted %s", mechanism, user.Name)
				}
			}
		}
	})
}

func TestSecretsFromFilesStayHidden(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(path, []byte("\ufeffhunter2 \r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	secret, err := SecretFromFile(path)
	if err != nil || secret.Reveal() != "hunter2 " {
		t.Fatalf("got %q, %v", secret.Reveal(), err)
	}
	var out bytes.Buffer
	account := Account{Name: "app", Password: secret}
	fmt.Fprintf(&out, "%v %+v %#v", account, account, account)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "account", account)
	if strings.Contains(out.String(), "hunter2") {
		t.Errorf("the password shows in %s", &out)
	}
}
