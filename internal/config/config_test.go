package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/internal/settings"
)

var sameSecret = cmp.Transformer("Reveal", auth.Secret.Reveal)

func write(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, text string, environ ...string) Config {
	t.Helper()
	c, err := Load(write(t, "c.yaml", text), environ)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestShippedFileHoldsEveryKeyAtItsDefault(t *testing.T) {
	l := newLoader("../../config.yaml", nil)
	if err := l.load(); err != nil {
		t.Fatal(err)
	}
	for _, key := range l.keyNames() {
		if l.origins[key] == "" {
			t.Errorf("config.yaml lacks %s", key)
		}
	}
	if topic, err := (settings.Topic{}).With(l.config.TopicDefaults); err != nil || topic != settings.Defaults() {
		t.Errorf("topic_defaults: got %+v, %v", topic, err)
	}
	for _, setting := range settings.Defaults().Describe(l.config.TopicDefaults) {
		if !setting.Overridden {
			t.Errorf("config.yaml lacks topic_defaults.%s", setting.Name)
		}
	}
	clear(l.config.TopicDefaults)
	if diff := cmp.Diff(Defaults(), l.config, cmpopts.EquateEmpty(), sameSecret); diff != "" {
		t.Error(diff)
	}
}

const sample = `
data_dirs: [a, b]
listen:
  kafka: 127.0.0.1:0
log: {level: debug}
remote:
  url: s3://logs/team/one/
  endpoint: http://127.0.0.1:9000/
  lease: 1m30s
  fencing: false
limits:
  memory: 64MiB
topic_defaults:
  retention.ms: 30d
topics:
  plain:
  Orders: &keyed
    cleanup.policy: [compact, delete]
    partitions: 2
  users:
    <<: *keyed
    partitions: 4
`

func TestFileThenEnvironment(t *testing.T) {
	got := load(t, sample, "TIERLOG_REMOTE_LEASE=2s", "TIERLOG_DATA_DIRS=c, d", "TIERLOG_TOPIC_DEFAULTS_SEGMENT_BYTES=1MiB")
	want := Defaults()
	want.DataDirs, want.Listen.Kafka, want.Log.Level = []string{"c", "d"}, "127.0.0.1:0", slog.LevelDebug
	want.Remote.Location, want.Remote.Endpoint = Location{Bucket: "logs", Prefix: "team/one"}, "http://127.0.0.1:9000"
	want.Remote.Lease, want.Remote.Fencing = 2*time.Second, false
	want.Limits.Memory, want.Limits.InFlightBytes = 64<<20, 8<<20
	want.TopicDefaults = settings.Overrides{"retention.ms": "30d", "segment.bytes": "1MiB"}
	want.Topics = map[string]settings.Overrides{
		"plain":  {},
		"Orders": {"cleanup.policy": "compact,delete", "partitions": "2"},
		"users":  {"cleanup.policy": "compact,delete", "partitions": "4"},
	}
	if diff := cmp.Diff(want, got, sameSecret); diff != "" {
		t.Error(diff)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"CRLF": crlf, "BOM": "\ufeff" + crlf, "UTF-16": utf16, "markers": "---" + sample + "---\n",
		"capitals": strings.NewReplacer("remote", "Remote", "false", "FALSE", "debug", "DEBUG", "partitions", "Partitions").Replace(sample),
	} {
		if diff := cmp.Diff(load(t, sample), load(t, text), sameSecret); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	if diff := cmp.Diff(load(t, ""), load(t, "# nothing yet\nremote:\n"), sameSecret); diff != "" {
		t.Error(diff)
	}
}

func TestMistakesAreLocated(t *testing.T) {
	for text, want := range map[string]string{
		"remote:\n  ulr: x":                            `c.yaml:2: remote.ulr: unknown key; did you mean "remote.url"?`,
		"remote:\nmax_lag: 1s":                         `c.yaml:2: max_lag: unknown key; did you mean "remote.max_lag"?`,
		"retention.ms: 1d":                             `c.yaml:1: retention.ms: unknown key; it is a topic setting`,
		"\nstop_timeout: 25":                           `c.yaml:2: stop_timeout: "25" is not a duration`,
		"remote: {linger: 0}":                          `remote.linger: it must be at least 1ms`,
		"limits:\n  memory: 512":                       `c.yaml:2: limits.memory: 512 bytes is below the minimum of 16MiB`,
		"limits: {disk: 1GiB, cache: 2GiB}":            `limits.cache: it is part of limits.disk`,
		"limits: {cache: 20GiB}":                       `limits.cache: it is part of limits.disk, and may take at most 4/5 of its 10GiB`,
		"limits: {disk: 1GiB, cache: 900MiB}":          `limits.cache: it is part of limits.disk`,
		"remote:\n  lease: 1s\n  lease: 2s":            `c.yaml:3: remote.lease: it is also set at `,
		"remote: {lease: 1s}\nremote.lease: 2s":        `c.yaml:1: remote.lease: it is also set at `,
		"remote: s3://b":                               `c.yaml:1: remote: it must hold indented lines`,
		"remote: &loop {<<: *loop}":                    `c.yaml:1: remote: it must hold indented lines`,
		"remote: {url: 'gs://b'}":                      `remote.url: it must be a directory or s3://`,
		"remote: {url: 's3:/b'}":                       `remote.url: it must be a directory or s3://`,
		"remote: {url: b, endpoint: 'http://h'}":       `remote.endpoint: remote.url is the directory b`,
		"remote: {url: 's3://b', endpoint: 'h:90'}":    `remote.endpoint: it must be a URL`,
		"remote: {storage_class: glacier}":             `without a restore`,
		"remote: {slots: 2, read_only: true}":          `remote.slots: a read replica`,
		"data_dirs: [data]":                            `c.yaml:1: data_dirs: the bucket data/remote overlaps`,
		"data_dirs: [a, ./a/]":                         `data_dirs: ./a/ overlaps a`,
		"data_dirs: []":                                `at least one directory`,
		"listen: {kafka: 9092}":                        `listen.kafka: "9092" is not an address`,
		"listen: {kafka: [a]}":                         `listen.kafka: it takes a single value`,
		"listen: {kafka: ':9092'}":                     `listen.kafka: anyone who reaches :9092`,
		"listen: {http: '0.0.0.0:80'}":                 `listen.allow_unauthenticated`,
		"listen: {pprof: ':6060'}":                     `listen.pprof: it has no authentication`,
		"listen: {advertise: '0.0.0.0:9092'}":          `listen.advertise: clients cannot connect`,
		"topics:\n  a:\n    retension.ms: 1":           `c.yaml:3: topics.a.retension.ms: no such setting; did you mean "retention.ms"?`,
		"topics:\n  a:\n    cleanup.policy:":           `c.yaml:3: topics.a.cleanup.policy: it has no value`,
		"topics:\n  a/b: {}":                           `c.yaml:2: topics.a/b: invalid topic name`,
		"topic_defaults: {durability: x, flush.ms: y}": `topic_defaults.flush.ms: "y" is not a duration`,
		"users:\n  a:\n    topics: {read: [x]}":        `c.yaml:2: users.a: the user cannot log in`,
		"users: {a: {password_env: UNSET}}":            `users.a.password_env: the variable that it names is unset`,
		"users: {a: {topics: {write: [x]}}}":           `the rights on topics are [read append admin]`,
		"users: {a: {topics: {read: ['*x']}}}":         `"*x" is neither a name nor a prefix`,
		"tls: {cert_file: c}":                          `c.yaml:1: tls: TLS needs both`,
		"tls: {cert_file: absent, key_file: absent}":   `no such file`,
		"log:\n  level: info\n\tformat: json":          `c.yaml:3: found a tab character`,
		"log: {}\n---\nremote: {}":                     `c.yaml:3: the file must hold one YAML mapping`,
		"broker.id=1":                                  `c.yaml:1: the file must hold one YAML mapping`,
		strings.Repeat("# padding\n", maxFileBytes/9):  `larger than 4MiB`,
	} {
		if _, err := Load(write(t, "c.yaml", text), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q:\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestErrorsDoNotQuoteSecrets(t *testing.T) {
	for _, text := range []string{
		"users: {a: {password: hunter2}}",
		"users: {a: {password_env: hunter2}}",
		"users: {a: hunter2}",
		"remote: {url: 's3://id:hunter2@bucket'}",
		"remote: {url: 's3://bucket', endpoint: 'https://id:hunter2@host'}",
	} {
		if _, err := Load(write(t, "c.yaml", text), nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestStrayVariables(t *testing.T) {
	c := load(t, "",
		"TIERLOG_PORT=tcp://10.0.0.1:9092", "TIERLOG_SERVICE_HOST=10.0.0.1", "TIERLOG_SERVICE_PORT_KAFKA=9092",
		"TIERLOG_PORT_9092_TCP_ADDR=10.0.0.1", "TIERLOG_REMOTE_PORT=tcp://10.0.0.2:9000", "TIERLOG_ADDR=x",
		"TIERLOG_REMOTE_ULR=s3://b")
	if want := []string{`TIERLOG_REMOTE_ULR sets nothing; did you mean "TIERLOG_REMOTE_URL"?`}; !slices.Equal(c.Warnings, want) {
		t.Errorf("got warnings %q", c.Warnings)
	}
	if c.Warnings = nil; !reflect.DeepEqual(c, load(t, "")) {
		t.Errorf("stray variables changed the configuration to %+v", c)
	}
	if _, err := Load("", []string{"TIERLOG_REMOTE_SLOTS=many"}); err == nil || !strings.HasPrefix(err.Error(), "TIERLOG_REMOTE_SLOTS: remote.slots: ") {
		t.Errorf("got %v", err)
	}
}

func TestWaysToListenBeyondLoopback(t *testing.T) {
	ca := authtest.NewAuthority(t)
	server := ca.Issue(t, "server")
	const open = "listen: {kafka: '0.0.0.0:9092'}\n"
	tls := open + "tls: {cert_file: " + server.CertFile + ", key_file: " + server.KeyFile + ", client_ca_file: " + ca.CertFile

	load(t, open, "TIERLOG_LISTEN_ALLOW_UNAUTHENTICATED=true")
	load(t, tls+", require_client_cert: true}")
	if _, err := Load(write(t, "c.yaml", tls+"}"), nil); err == nil {
		t.Error("optional client certificates count as a guard")
	}

	c := load(t, open+`users:
  App: {password_env: TIERLOG_APP, topics: {read: "a*", append: [b, c]}}
  ops: {password_file: `+write(t, "password", "two\r\n")+`, groups: {admin: ["*"]}}`, "TIERLOG_APP=one")
	want := []auth.Account{
		{Name: "App", Password: auth.NewSecret("one"), Topics: auth.Grants{auth.Read: {"a*"}, auth.Append: {"b", "c"}}},
		{Name: "ops", Password: auth.NewSecret("two"), Groups: auth.Grants{auth.Admin: {"*"}}},
	}
	if !reflect.DeepEqual(c.Users, want) {
		t.Errorf("got %+v", c.Users)
	}
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "without TLS") {
		t.Errorf("got warnings %q", c.Warnings)
	}
}

func TestAutomaticMemory(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no cgroups": {nil, 256 << 20},
		"large":      {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "8589934592\n"}, 256 << 20},
		"v2 ancestor": {map[string]string{
			"proc/self/cgroup": "0::/pod/app\n", "sys/fs/cgroup/pod/app/memory.max": "max\n", "sys/fs/cgroup/pod/memory.max": "134217728\n",
		}, 96 << 20},
		"v1 container": {map[string]string{
			"proc/self/cgroup": "5:cpu:/docker/1\n4:memory:/docker/1\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "67108864\n",
		}, 48 << 20},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		var limits Limits
		if limits.resolve(root); limits.Memory != c.want {
			t.Errorf("%s: got %d", name, limits.Memory)
		}
	}
}

func FuzzLoadGivesUsableSettingsOrAnError(f *testing.F) {
	f.Add(sample)
	f.Add("a: &a [*a]\ntopics: {? [x] : *a}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), "_file") {
			t.Skip("it would open whatever path the fuzzer made up")
		}
		c, err := Load(write(t, "c.yaml", text), nil)
		if err != nil {
			return
		}
		if _, err := settings.Defaults().With(c.TopicDefaults); err != nil || len(c.DataDirs) == 0 {
			t.Errorf("accepted %+v: %v", c, err)
		}
	})
}
