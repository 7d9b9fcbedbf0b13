package itest

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestClientsOverTLSAndSASL(t *testing.T) {
	t.Parallel()
	const password = "correct-horse"
	ca := authtest.NewAuthority(t)
	server, app := ca.Issue(t, "server"), ca.Issue(t, "app")
	node := testbed.NewNode(t, eagerTiering, fmt.Sprintf(`
tls: {cert_file: %q, key_file: %q, client_ca_file: %q}
users:
  root: {password_file: %[4]q, topics: {admin: ["*"]}, groups: {admin: ["*"]}}
  app: {password_file: %[4]q, topics: {read: ["app-*"], append: ["app-*"]}, groups: {read: ["app-*"]}}`,
		server.CertFile, server.KeyFile, ca.CertFile, writeTemp(t, password+"\n")))
	node.TLS = ca.ClientConfig()
	node.Start()
	asRoot := func(t *testing.T) *broker {
		return dialBroker(t, node.Kafka, kgo.DialTLSConfig(ca.ClientConfig()),
			kgo.SASL(plain.Auth{User: "root", Pass: password}.AsMechanism()))
	}

	kcatSASL := func(mechanism, password string) kcat {
		return kcat{"security.protocol=SASL_SSL", "ssl.ca.location=" + ca.CertFile,
			"sasl.mechanism=" + mechanism, "sasl.username=app", "sasl.password=" + password}
	}
	javaTLS := func(properties ...string) clientProgram {
		return java(testbed.KafkaJars, append(properties, "ssl.truststore.type=PEM", "ssl.truststore.location="+ca.CertFile)...)
	}
	javaSASL := func(mechanism, module, password string) clientProgram {
		return javaTLS("security.protocol=SASL_SSL", "sasl.mechanism="+mechanism,
			fmt.Sprintf(`sasl.jaas.config=org.apache.kafka.common.security.%s required username="app" password=%q;`, module, password))
	}

	// The librdkafka in Debian's kcat repeats SCRAM's nonce, and the one in confluent-kafka does not.
	for name, l := range map[string]library{
		"kcat-plain":          kcatSASL("PLAIN", password),
		"kcat-scram-256":      kcatSASL("SCRAM-SHA-256", password),
		"kcat-scram-512":      kcatSASL("SCRAM-SHA-512", password),
		"confluent-scram-512": python("confluent_client.py", kcatSASL("SCRAM-SHA-512", password)...),
		"kcat-certificate": kcat{"security.protocol=SSL", "ssl.ca.location=" + ca.CertFile,
			"ssl.certificate.location=" + app.CertFile, "ssl.key.location=" + app.KeyFile},
		"java-plain":     javaSASL("PLAIN", "plain.PlainLoginModule", password),
		"java-scram-512": javaSASL("SCRAM-SHA-512", "scram.ScramLoginModule", password),
		"java-certificate": javaTLS("security.protocol=SSL", "ssl.keystore.type=PEM",
			"ssl.keystore.location="+writeTemp(t, readText(t, app.KeyFile)+readText(t, app.CertFile))),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			roundTrip(asRoot(t), "app-"+name, l, "default")
		})
	}

	t.Run("refusals", func(t *testing.T) {
		t.Parallel()
		b := asRoot(t)
		b.createTopic("app-empty", 1)
		b.createTopic("private", 1)
		record := []codecBatch{{"default", messages("r", 1)}}
		expectFailure(t, kcatSASL("PLAIN", "wrong").command(t, b.addr, "-C", "-e", "-t", "app-empty"), `SASL authentication error`)
		expectFailure(t, kcatSASL("PLAIN", password).command(t, b.addr, "-C", "-e", "-t", "private"), `Topic authorization failed`)
		expectFailure(t, javaSASL("SCRAM-SHA-256", "scram.ScramLoginModule", "wrong").producer(t, b.addr, "app-empty", record), `SaslAuthenticationException`)
		expectFailure(t, javaSASL("PLAIN", "plain.PlainLoginModule", password).producer(t, b.addr, "private", record), `TopicAuthorizationException`)
		expectOffsets(t, "log ends", append(b.ends("app-empty"), b.ends("private")...), []int64{0, 0})
		if strings.Contains(node.Log(), password) {
			t.Fatal("the log shows a password")
		}
	})
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	mustSucceed(t, err)
	return string(data)
}
