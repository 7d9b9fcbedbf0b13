package auth

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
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

func TestSCRAMFinalMessages(t *testing.T) {
	a := newAuthenticator(t)
	for _, c := range []struct {
		name, format string // of the final message, from the nonce that the server sent
		ok           bool
	}{
		{"as in RFC 5802", "c=biws,r=%s", true},
		{"with the client's nonce twice", "c=biws,r=mine%s", true},
		{"with an extension", "c=biws,r=%s,x=1", true},
		{"without the server's nonce", "c=biws,r=mine%.0s", false},
		{"with more after the nonce", "c=biws,r=%sx", false},
		{"with another header", "c=eSws,r=%s", false},
	} {
		conversation, err := a.NewConversation(scramSHA256)
		if err != nil {
			t.Fatal(err)
		}
		challenge, _, err := conversation.Step([]byte("n,,n=app,r=mine"))
		if err != nil {
			t.Fatal(err)
		}
		fields := strings.Split(string(challenge), ",")
		salt, saltErr := base64.StdEncoding.DecodeString(fields[1][2:])
		salted, err := pbkdf2.Key(sha256.New, password, salt, scramIterations, sha256.Size)
		if err := errors.Join(saltErr, err); err != nil {
			t.Fatal(err)
		}
		final := fmt.Sprintf(c.format, fields[0][2:])
		proof := sign(sha256.New, salted, "Client Key")
		stored := sha256.Sum256(proof)
		subtle.XORBytes(proof, proof, sign(sha256.New, stored[:], "n=app,r=mine,"+string(challenge)+","+final))
		message := []byte(final + ",p=" + base64.StdEncoding.EncodeToString(proof))
		if _, user, err := conversation.Step(message); (user != nil) != c.ok || (err == nil) != c.ok {
			t.Errorf("%s: got %v, %v", c.name, user, err)
		}
		if _, user, _ := conversation.Step(message); user != nil {
			t.Errorf("%s: a finished conversation goes on", c.name)
		}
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
