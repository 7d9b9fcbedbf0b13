package formats

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/tiering"
)

const (
	bucketDir = "bucket/"
	diskDir   = "disk/"
	dataDir   = "/data"
	// The cluster has so many nodes, and its fixture has the disk of one.
	clusterNodes = 3
	keptMember   = 1
)

// fixture has the bytes of each object under bucketDir, and of each file under diskDir.
type fixture map[string][]byte

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFixture(t *testing.T, dir string) fixture {
	f, root := fixture{}, os.DirFS(dir)
	succeed(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			f[name], err = fs.ReadFile(root, name)
		}
		return err
	}))
	return f
}

// store is a single node or a cluster, in memory. It must be used in a synctest bubble.
type store struct {
	t      *testing.T
	bucket *membucket.Store
	disk   *memfs.FS
	// cluster is nil for a single node, and single nil unless that is running.
	cluster *clustertest.Cluster
	single  *engine.Engine
	// logged has the warnings of a cluster's nodes. It may be read once they have halted.
	logged strings.Builder
}

// configure keeps group offsets, which unlike records expire by the node's settings.
func configure(o *engine.Options) { o.OffsetRetention, o.DeleteAfter = -1, time.Second }

// newStore loads a fixture, with its disk or without. It starts nothing.
func newStore(t *testing.T, clustered bool, f fixture, withDisk bool) *store {
	s := &store{t: t, bucket: membucket.New(), disk: memfs.New(0)}
	if clustered {
		logger := slog.New(slog.NewTextHandler(&s.logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
		s.cluster = clustertest.Start(t, 0, func(o *cluster.Options) {
			configure(&o.Engine)
			o.Engine.Logger = logger
		})
		s.bucket, s.disk = s.cluster.Bucket, s.cluster.Disk(keptMember)
	}
	for name, data := range f {
		if key, ok := strings.CutPrefix(name, bucketDir); ok {
			s.bucket.Set(key, data)
		} else if name = path.Join(dataDir, strings.TrimPrefix(name, diskDir)); withDisk {
			succeed(t, errors.Join(s.disk.MkdirAll(path.Dir(name)), vfs.WriteFile(s.disk, name, data)))
		}
	}
	t.Cleanup(s.halt)
	return s
}

func (s *store) options() engine.Options {
	o := engine.Options{DataDirs: []string{dataDir}, FS: s.disk, DiskBytes: 1 << 30, Bucket: s.bucket.Connect(nil)}
	configure(&o)
	return o
}

func (s *store) start() (err error) {
	if s.cluster == nil {
		s.single, err = engine.Open(s.t.Context(), s.options())
		return err
	}
	for i := range int32(clusterNodes) {
		if err := s.cluster.Join((keptMember + i) % clusterNodes); err != nil {
			return err
		}
	}
	s.cluster.AwaitInSync()
	return nil
}

// halt stops a single node, cleanly if it can, and kills a cluster.
func (s *store) halt() {
	if s.single != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		_ = s.single.Close(ctx) // a partition that is refused cannot be drained
		s.single = nil
	}
	if s.cluster != nil {
		for id := range int32(clusterNodes) {
			s.cluster.Kill(id)
		}
		s.disk = s.cluster.Disk(keptMember)
	}
}

func (s *store) engines() (running []*engine.Engine) {
	if s.cluster == nil {
		return []*engine.Engine{s.single}
	}
	for id := range int32(clusterNodes) {
		if node := s.cluster.Node(id); node != nil {
			running = append(running, node.Engine())
		}
	}
	return running
}

// log returns the leader's log of a topic's only partition.
func (s *store) log(name string) *tiering.Log {
	s.t.Helper()
	for _, e := range s.engines() {
		topic, err := e.Topic(name)
		if succeed(s.t, err); topic.Leads(0) {
			return topic.Partitions[0]
		}
	}
	s.t.Fatalf("%s has no leader", name)
	return nil
}

// offsets returns those of the group's coordinator.
func (s *store) offsets() *engine.Offsets {
	s.t.Helper()
	id, _, err := s.engines()[0].Offsets().Coordinator(group)
	if succeed(s.t, err); s.cluster == nil {
		return s.single.Offsets()
	}
	s.cluster.AwaitInSync()
	return s.cluster.Node(id).Engine().Offsets()
}

// contents returns the bucket, and what on the disk outlives a process.
func (s *store) contents() fixture {
	f := fixture{}
	for _, key := range s.bucket.Keys() {
		f[bucketDir+key] = s.bucket.Bytes(key)
	}
	var add func(dir string)
	add = func(dir string) {
		entries, _ := s.disk.List(path.Join(dataDir, dir)) // an empty disk has no such directory
		for _, e := range entries {
			switch name := path.Join(dir, e.Name); {
			case name == "lock" || name == "ballast" || name == "cache" || name == "scratch":
			case e.Dir:
				add(name)
			default:
				data, err := vfs.ReadFile(s.disk, path.Join(dataDir, name))
				succeed(s.t, err)
				f[diskDir+name] = data
			}
		}
	}
	add("")
	return f
}
