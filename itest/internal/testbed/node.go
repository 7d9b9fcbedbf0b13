package testbed

import (
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.yaml.in/yaml/v3"
)

// Binary returns the path of a static tierlog binary, which is built once.
func Binary(tb testing.TB) string {
	tb.Helper()
	path, err := build()
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("ITEST_BINARY"); path != "" {
		return path, nil
	}
	if err := dependOnSources(); err != nil {
		return "", err
	}
	path := sharedPath("tierlog")
	cmd := exec.Command("go", "build", "-tags", "grpcnotrace", "-o", path, "./cmd/tierlog")
	cmd.Dir = Root()
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Stderr = os.Stderr
	return path, cmd.Run()
})

// dependOnSources lists the repository's directories. These tests do not import the product, so
// that is how "go test" learns that a result which it has cached is stale once a source changes.
func dependOnSources() error {
	return filepath.WalkDir(Root(), func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && path != Root() && strings.HasPrefix(d.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
}

// A Node is a tierlog server: its addresses, disk and configuration, which last across
// restarts, and its latest process.
type Node struct {
	*Process // nil before the first Launch

	Kafka, HTTP string   // host:port
	DataDir     string   // the one entry of data_dirs, unless the configuration names others
	RemoteDir   string   // the bucket, unless the configuration names another
	ConfigFile  string   // written by NewNode and Configure
	Env         []string // further NAME=value pairs for the next Launch

	TLS *tls.Config // how to reach the HTTP listener of a node that has a certificate

	tb     testing.TB
	config map[string]any
	peer   string // cluster.listen, set by Join
}

// NewNode prepares a node with an empty disk, free ports and a directory as its bucket, and
// applies each piece of configuration as [Node.Configure] does.
func NewNode(tb testing.TB, config ...string) *Node {
	tb.Helper()
	dir := tb.TempDir()
	n := &Node{
		Kafka:      FreeAddr(tb),
		HTTP:       FreeAddr(tb),
		DataDir:    filepath.Join(dir, "hot"),
		RemoteDir:  filepath.Join(dir, "remote"),
		ConfigFile: filepath.Join(dir, "config.yaml"),
		tb:         tb,
	}
	n.config = map[string]any{
		"data_dirs": []string{n.DataDir},
		"listen":    map[string]any{"kafka": n.Kafka, "http": n.HTTP},
		"remote":    map[string]any{"url": n.RemoteDir},
	}
	n.Configure(config...)
	return n
}

// StartNode is [NewNode] and then [Node.Start].
func StartNode(tb testing.TB, config ...string) *Node {
	tb.Helper()
	n := NewNode(tb, config...)
	n.Start()
	return n
}

// Configure merges YAML documents, such as "remote: {lease: 2s}", into the configuration of
// the next Launch.
func (n *Node) Configure(config ...string) {
	n.tb.Helper()
	for _, document := range config {
		var more map[string]any
		if err := yaml.Unmarshal([]byte(document), &more); err != nil {
			n.tb.Fatalf("configuration %q: %v", document, err)
		}
		merge(n.config, more)
	}
	data, err := yaml.Marshal(n.config)
	if err != nil {
		n.tb.Fatal(err)
	}
	if err := os.WriteFile(n.ConfigFile, data, 0o600); err != nil {
		n.tb.Fatal(err)
	}
}

func merge(dst, src map[string]any) {
	for key, value := range src {
		old, wasMap := dst[key].(map[string]any)
		if more, isMap := value.(map[string]any); wasMap && isMap {
			merge(old, more)
		} else {
			dst[key] = value
		}
	}
}

// Command returns a tierlog command that has the S3 store's credentials, and none of the
// caller's own AWS or tierlog settings.
func Command(tb testing.TB, args ...string) *exec.Cmd {
	tb.Helper()
	cmd := exec.Command(Binary(tb), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "AWS_") || strings.HasPrefix(v, "TIERLOG_")
	})
	cmd.Env = append(cmd.Env, CredentialsEnv()...)
	return cmd
}

// Launch runs "tierlog serve" without waiting for it: for a standby, or a start that must fail.
func (n *Node) Launch() {
	n.tb.Helper()
	cmd := Command(n.tb, "serve", "--config", n.ConfigFile)
	cmd.Env = append(cmd.Env, n.Env...)
	n.Process = Start(n.tb, cmd)
}

// Start runs "tierlog serve" and waits until it is ready.
func (n *Node) Start() {
	n.tb.Helper()
	n.Launch()
	n.Await(n.Ready)
}

// Ready returns nil if /readyz says that the node serves.
func (n *Node) Ready() error {
	_, err := n.Get("/readyz")
	return err
}

// Get returns the body of a successful response to an HTTP GET of path.
func (n *Node) Get(path string) (string, error) {
	return n.request(http.MethodGet, path)
}

// Flush returns once everything that the node has acknowledged is in the bucket.
func (n *Node) Flush() {
	n.tb.Helper()
	if _, err := n.request(http.MethodPost, "/v1/flush"); err != nil {
		n.tb.Fatal(err)
	}
}

// Stop sends SIGTERM, and fails the test unless the node drains and exits 0.
func (n *Node) Stop() {
	n.tb.Helper()
	if code := n.Terminate(); code != 0 {
		n.tb.Fatalf("tierlog exited with code %d on SIGTERM", code)
	}
}

// Wipe removes the disk of a node that is not running.
func (n *Node) Wipe() {
	n.tb.Helper()
	if err := os.RemoveAll(n.DataDir); err != nil {
		n.tb.Fatal(err)
	}
}

// request returns the body of a successful response, and any other response as an error.
func (n *Node) request(method, path string) (string, error) {
	url := "http://" + n.HTTP + path
	if n.TLS != nil {
		url = "https://" + n.HTTP + path
	}
	req, err := http.NewRequest(method, url, nil)
	if err != nil {
		return "", err
	}
	// No connection is kept: the next request may go to a restarted server.
	transport := &http.Transport{TLSClientConfig: n.TLS, DisableKeepAlives: true}
	resp, err := (&http.Client{Transport: transport, Timeout: Patience}).Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, url, resp.Status, body)
	}
	return string(body), err
}
