package tiering

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// rig is a single node with one log. Tests that need topics or restarts are in internal/engine.
type rig struct {
	*testing.T
	fs  *memfs.FS
	log *Log
}

// fixedCatalog names every partition, and never changes.
type fixedCatalog struct{}

func (fixedCatalog) Committed(context.Context, Partition) error { return nil }
func (fixedCatalog) Deleted(manifest.TopicID) bool              { return false }
func (fixedCatalog) Outdated() bool                             { return false }

// withRig runs a test in virtual time, on an empty log that is attached to its manifest.
func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, fs: memfs.New(0)}
		logger := slog.New(slog.NewTextHandler(t.Output(), nil))
		bucket := membucket.New().Connect(func(membucket.Request) membucket.Fault { return membucket.Fault{} })
		client := remote.NewClient(bucket, remote.ClientOptions{Logger: logger})
		lease, err := manifest.Acquire(t.Context(), manifest.Contender{
			Client: client, Lease: 15 * time.Second, Claim: "rig", Claims: []string{"rig"},
			Displaced: func(string, bool) error { return nil },
		})
		r.must(err)
		m, err := NewManager(Options{
			FS: r.fs, WorkDir: "/data", Client: client, Catalog: fixedCatalog{}, Logger: logger,
			LeaderEpoch: lease.Node().LeaderEpoch, Tenure: lease.Node().Tenure,
			MaxLag: 10 * time.Second, Lease: 15 * time.Second, DeleteAfter: 5 * time.Minute, CheckInterval: 30 * time.Second,
			MemoryBytes: 256 << 20, DiskBytes: 10 << 30, CacheBytes: 1 << 30, OpenFiles: 64,
		})
		r.must(err)
		defer func() { r.must(m.Close()) }()
		r.must(m.Inherit(t.Context(), lease))
		m.Start()
		r.log = m.OpenLog(LogOptions{Name: "t-0", Dir: "/data/t-0", AsideDir: "/data/set-aside", Settings: new(settings.Defaults())})
		_, err = r.log.attach(t.Context())
		r.must(err)
		test(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// append writes a batch of one record for each key.
func (r *rig) append(keys ...string) {
	r.Helper()
	for _, key := range keys {
		b, err := record.Build(record.None, []record.Record{{Timestamp: time.Now().UnixMilli(), Key: []byte(key), Value: []byte("value")}})
		r.must(err)
		_, err = r.log.Append(r.Context(), b)
		r.must(err)
	}
}
