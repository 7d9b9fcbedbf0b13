package metrics

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/group"
	"github.com/tierlog/tierlog/internal/httpapi"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

var errBucketDown = errors.New("the bucket is down")

// A node is an engine and its metrics, in virtual time.
type node struct {
	*engine.Engine
	t       *testing.T
	metrics *Metrics
	bucket  *membucket.Store
	fault   atomic.Pointer[membucket.Fault]
	stop    func()
}

func withNode(t *testing.T, o engine.Options, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, bucket: membucket.New()}
		n.fault.Store(&membucket.Fault{})
		n.start(o)
		defer func() { n.stop() }()
		test(t, n)
	})
}

// start opens the engine on an empty disk.
func (n *node) start(o engine.Options) {
	n.metrics = New("v1.2.3")
	o.DataDirs, o.FS, o.Observer = []string{"/data"}, memfs.New(0), n.metrics.Observer
	o.Bucket = n.bucket.Connect(func(membucket.Request) membucket.Fault { return *n.fault.Load() })
	var err error
	n.Engine, err = engine.Open(n.t.Context(), o)
	must(n.t, err)
	stopSampling := watch(n.metrics, n.Engine, nil)
	n.stop = func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		_ = n.Close(ctx) // some tests leave the bucket down
		stopSampling()
	}
}

// watch takes consumer lag from an HTTP server, as the service does.
func watch(m *Metrics, e *engine.Engine, node *cluster.Node) (stop func()) {
	server, groups := httpapi.New(httpapi.Options{}), group.NewCoordinator(e, slog.New(slog.DiscardHandler))
	server.Ready(e, groups, node)
	peers := &http.Server{Handler: server.Peers()}
	if node != nil {
		go func() { _ = peers.Serve(node.Tunnels()) }() // until it is closed
	}
	stopSampling := m.Watch(e, node, server.CoordinatedGroups)
	return func() {
		stopSampling()
		server.Stop()
		peers.Close()
		groups.Close()
	}
}

func (n *node) create(name string, o settings.Overrides) {
	n.t.Helper()
	_, err := n.CreateTopic(name, o, false)
	must(n.t, err)
}

// append writes records of over 1 KiB, one batch each.
func (n *node) append(name string, partition int32, count int) {
	n.t.Helper()
	topic, err := n.Topic(name)
	must(n.t, err)
	for i := range count {
		r := record.Record{Key: []byte(strconv.Itoa(i)), Value: make([]byte, 1<<10)}
		_, err := n.Append(n.t.Context(), topic, []engine.Outgoing{{Record: r, Partition: partition}}, true)
		must(n.t, err)
	}
}

func (n *node) log(name string) *tiering.Log {
	n.t.Helper()
	topic, err := n.Topic(name)
	must(n.t, err)
	return topic.Partitions[0]
}

func (n *node) commit(group, topic string, partition int32, offset int64) {
	n.t.Helper()
	must(n.t, n.Offsets().Commit(n.t.Context(), group, engine.Commit{Topic: topic, Partition: partition, Offset: offset, Epoch: -1}))
}

// pass lets virtual time go by, and the work that falls due in it finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// series maps a name and its labels, as they are served, to the value.
type series map[string]float64

func get(t *testing.T, m *Metrics) string {
	t.Helper()
	response := httptest.NewRecorder()
	m.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if response.Code != http.StatusOK {
		t.Fatalf("the scrape got %d: %s", response.Code, response.Body)
	}
	return response.Body.String()
}

func scraped(t *testing.T, m *Metrics) series {
	t.Helper()
	all := series{}
	for line := range strings.Lines(get(t, m)) {
		if space := strings.LastIndexByte(line, ' '); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			must(t, err)
			all[line[:space]] = value
		}
	}
	return all
}

func (s series) expect(t *testing.T, want series) {
	t.Helper()
	for name, value := range want {
		if got, served := s[name]; !served || got != value {
			t.Errorf("%s is %v (served: %t), want %v", name, got, served, value)
		}
	}
}

func (s series) expectPositive(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if s[name] <= 0 {
			t.Errorf("%s is %v, want more than 0", name, s[name])
		}
	}
}

// family returns the number of series of a name, and their sum.
func (s series) family(name string) (count int, sum float64) {
	for id, value := range s {
		if strings.HasPrefix(id, name+"{") {
			count, sum = count+1, sum+value
		}
	}
	return count, sum
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
