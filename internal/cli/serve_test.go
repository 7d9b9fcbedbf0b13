package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/tierlog/tierlog/internal/auth/authtest"
)

func httpStatus(t *testing.T, address, path string) int {
	t.Helper()
	response, err := http.Get("http://" + address + path)
	check(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestAStandbyAnswersProbesAndTakesOverAfterAStop(t *testing.T) {
	first := startServer(t, "remote: {max_lag: 1h}")
	first.await(&first.stderr, "WARN.*same disk")
	first.pipe("a\nb\n", "produce t").exits(exitOK)

	newServer(t, first.bucket, "").stop()
	standby := newServer(t, first.bucket, "listen: {probes: '127.0.0.1:0', pprof: '127.0.0.1:0'}\nremote: {lease: 1h}")
	probes, pprof := standby.await(&standby.stderr, `listen.probes=(\S+)`)[1], standby.await(&standby.stderr, `listen.pprof=(\S+)`)[1]
	got := fmt.Sprint(httpStatus(t, probes, "/healthz"), httpStatus(t, probes, "/readyz"), httpStatus(t, pprof, "/debug/pprof/heap"), httpStatus(t, standby.http, "/debug/pprof/heap"))
	if got != "200 503 200 404" {
		t.Errorf("healthz, readyz, the profiler and the profiler through the API: %s", got)
	}
	standby.run("status").exits(exitUnavailable, "standby")

	first.stop()
	standby.ready().run("consume t").prints("a\nb\n")
}

// breakableBucket returns a directory, another path to it, and a switch that breaks that path.
func breakableBucket(t *testing.T) (direct, breakable string, setBroken func(bool)) {
	direct, breakable = t.TempDir(), filepath.Join(t.TempDir(), "bucket")
	targets := map[bool]string{false: direct, true: breakable}
	setBroken = func(broken bool) {
		check(t, os.Symlink(targets[broken], breakable+".new"))
		check(t, os.Rename(breakable+".new", breakable))
	}
	setBroken(false)
	return direct, breakable, setBroken
}

func TestAStopThatCannotShipSaysWhatIsLeft(t *testing.T) {
	_, bucket, setBroken := breakableBucket(t)
	s := newServer(t, bucket, "stop_timeout: 200ms").ready()
	setBroken(true)
	s.pipe("a", "produce t").exits(exitOK)
	s.run("status").shows(`t-0 +- +- +0\.\.0 .* B for `)
	s.interrupt()
	s.exits(exitFailed, "t-0 from offset 0")
}

func TestAStopBeforeTheStartDoesNotVouchForTheDisk(t *testing.T) {
	direct, bucket, setBroken := breakableBucket(t)
	disk := "TIERLOG_DATA_DIRS=" + t.TempDir()
	s := newServer(t, bucket, "stop_timeout: 200ms", disk).ready()
	setBroken(true)
	s.pipe("a", "produce t").exits(exitOK)
	s.interrupt()
	s.exits(exitFailed)

	newServer(t, direct, "remote: {lease: 300ms}").ready()
	waiting := newServer(t, direct, "", disk)
	waiting.interrupt()
	waiting.exits(exitFailed, "may hold records that the bucket lacks")
}

func TestASupersededServerExits(t *testing.T) {
	direct, bucket, setBroken := breakableBucket(t)
	const yaml = "remote: {lease: 300ms}"
	old := newServer(t, bucket, yaml).ready()
	setBroken(true)
	newServer(t, direct, yaml).ready()
	setBroken(false)
	old.exits(exitFailed, "supersede")
}

func TestAStartThatFailsSaysWhyAndReleasesTheLease(t *testing.T) {
	other := startServer(t, "")
	failed := newServer(t, t.TempDir(), "remote: {lease: 1h}", "TIERLOG_LISTEN_KAFKA="+other.kafka)
	failed.exits(exitFailed, "listen.kafka: "+other.kafka+" is in use")
	newServer(t, failed.bucket, "remote: {lease: 1h}").ready()

	second := launch(t, Process{Args: []string{"serve"}, Environ: append(other.environ, "TIERLOG_LOG_FORMAT=json")})
	for line := range strings.Lines(second.exits(exitFailed, fmt.Sprint(os.Getpid())).stderr.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestBothListenersShareTLSAndUsers(t *testing.T) {
	ca := authtest.NewAuthority(t)
	server, reader := ca.Issue(t, "server"), ca.Issue(t, "reader")
	password := writeFile(t, "password", "hunter2\n")
	s := startServer(t, fmt.Sprintf(`
log: {level: debug}
tls: {cert_file: %s, key_file: %s, client_ca_file: %s}
users:
  writer: {password_file: %s, topics: {append: [t]}}
  reader: {topics: {read: ["*"]}}
topics: {t: {}}`, server.CertFile, server.KeyFile, ca.CertFile, password))

	producer, err := kgo.NewClient(kgo.SeedBrokers(s.kafka), kgo.DialTLSConfig(ca.ClientConfig()),
		kgo.SASL(scram.Auth{User: "writer", Pass: "hunter2"}.AsSha512Mechanism()))
	check(t, err)
	defer producer.Close()
	check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("kafka")}).FirstErr())

	asWriter := []string{"--tls-ca", ca.CertFile, "--user", "writer", "--password-file", password}
	asReader := []string{"--tls-ca", ca.CertFile, "--tls-cert", reader.CertFile, "--tls-key", reader.KeyFile}
	s.pipe("http", "produce t", asWriter...).exits(exitOK)
	s.run("consume t", asReader...).prints("kafka\nhttp\n")
	s.run("consume t", asWriter...).exits(exitDenied, `user "writer" may not read topic "t"`)
	s.run("consume t --tls-ca", ca.CertFile).exits(exitDenied)
	s.run("consume t").exits(exitFailed, "HTTPS")
	if s.stop(); strings.Contains(s.stderr.String(), "hunter2") {
		t.Errorf("the password was logged:\n%s", &s.stderr)
	}
}
