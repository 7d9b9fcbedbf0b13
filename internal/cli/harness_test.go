package cli

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// output collects what a command writes while it runs.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// An invocation is one run of the command, in this process.
type invocation struct {
	t              *testing.T
	args           []string
	stdout, stderr output
	interrupt      context.CancelFunc
	exited         chan struct{}
	code           int
}

func launch(t *testing.T, p Process) *invocation {
	ctx, cancel := context.WithCancel(context.Background())
	i := &invocation{t: t, args: p.Args, interrupt: cancel, exited: make(chan struct{})}
	p.Stdout, p.Stderr = &i.stdout, &i.stderr
	go func() {
		defer close(i.exited)
		i.code = Run(ctx, p)
	}()
	t.Cleanup(func() {
		cancel()
		<-i.exited
	})
	return i
}

// await returns the submatches of pattern once it shows in o.
func (i *invocation) await(o *output, pattern string) []string {
	i.t.Helper()
	for deadline, exited := time.Now().Add(time.Minute), false; ; {
		if match := regexp.MustCompile(pattern).FindStringSubmatch(o.String()); match != nil {
			return match
		}
		if exited || time.Now().After(deadline) {
			i.t.Fatalf("%q never printed %q:\n%s%s", i.args, pattern, &i.stdout, &i.stderr)
		}
		select {
		case <-i.exited:
			exited = true
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// exits waits for the exit code, and checks that standard error mentions each text.
func (i *invocation) exits(code int, mentions ...string) *invocation {
	i.t.Helper()
	select {
	case <-i.exited:
	case <-time.After(time.Minute):
		i.t.Fatalf("%q does not exit:\n%s", i.args, &i.stderr)
	}
	if i.code != code || slices.ContainsFunc(mentions, func(text string) bool { return !strings.Contains(i.stderr.String(), text) }) {
		i.t.Errorf("%q: want exit code %d and %q, got %d and\n%s", i.args, code, mentions, i.code, &i.stderr)
	}
	return i
}

func (i *invocation) prints(want string) {
	i.t.Helper()
	if got := i.exits(exitOK).stdout.String(); got != want {
		i.t.Errorf("%q: got %.500q, want %.500q", i.args, got, want)
	}
}

// shows checks for success, and for each pattern in the output.
func (i *invocation) shows(patterns ...string) {
	i.t.Helper()
	i.exits(exitOK)
	for _, pattern := range patterns {
		i.await(&i.stdout, pattern)
	}
}

func (i *invocation) stop() {
	i.t.Helper()
	i.interrupt()
	i.exits(exitOK)
}

// A testServer is "tierlog serve" on temporary directories.
type testServer struct {
	*invocation
	environ     []string
	bucket      string
	http, kafka string
}

// newServer launches a server without waiting for it to be ready.
func newServer(t *testing.T, bucket, yaml string, environ ...string) *testServer {
	t.Helper()
	s := &testServer{bucket: bucket, environ: slices.Concat([]string{
		"GOMEMLIMIT=off", "TIERLOG_DATA_DIRS=" + t.TempDir(), "TIERLOG_REMOTE_URL=" + bucket,
		"TIERLOG_LISTEN_HTTP=127.0.0.1:0", "TIERLOG_LISTEN_KAFKA=127.0.0.1:0",
	}, environ)}
	s.invocation = launch(t, Process{Args: []string{"serve", "--config", writeFile(t, "c.yaml", yaml)}, Environ: s.environ})
	s.http = s.await(&s.stderr, `listen.http=(\S+)`)[1]
	return s
}

func (s *testServer) ready() *testServer {
	s.t.Helper()
	s.kafka = s.await(&s.stderr, `msg=ready kafka=(\S+)`)[1]
	return s
}

func startServer(t *testing.T, yaml string, environ ...string) *testServer {
	t.Helper()
	return newServer(t, t.TempDir(), yaml, environ...).ready()
}

// pipe runs a command line, split at spaces, against the server.
func (s *testServer) pipe(stdin, line string, more ...string) *invocation {
	return launch(s.t, Process{Args: append(strings.Fields(line), more...), Environ: []string{"TIERLOG_ADDR=" + s.http}, Stdin: strings.NewReader(stdin)})
}

func (s *testServer) run(line string, more ...string) *invocation { return s.pipe("", line, more...) }

// offline runs a command line that needs no server.
func offline(t *testing.T, line string, more ...string) *invocation {
	return launch(t, Process{Args: append(strings.Fields(line), more...), Version: "v1.2.3"})
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
