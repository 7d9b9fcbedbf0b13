package importer

import (
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs"
)

// startOwn runs a node whose data directory is k's.
func startOwn(t *testing.T, k broker) *node {
	n := &node{t: t, options: engine.Options{DataDirs: []string{k.dir}, FS: vfs.OS(), Bucket: membucket.New().Connect(nil)}}
	t.Cleanup(n.stop)
	return n.restart()
}

func TestTrimmedRecordsOfADataDirectoryStayGone(t *testing.T) {
	k := newBroker(t)
	old := startOwn(t, k)
	for range 3 {
		old.append("t")
	}
	_, err := old.log("t-0").Trim(t.Context(), 2)
	succeed(t, err)
	old.stop()
	withNode(t, func(t *testing.T, _ broker, n *node) {
		n.importFrom(k)
		if b, err := n.log("t-0").Bounds(n.context()); err != nil || b.Start != 2 || b.End != 3 {
			t.Errorf("the bounds are %+v: %v", b, err)
		}
	})
}

func TestADataDirectoryInUseIsRefused(t *testing.T) {
	k := newBroker(t)
	startOwn(t, k).append("t")
	if _, err := Survey(t.Context(), Options{Sources: []string{k.dir}}); err == nil || !strings.Contains(err.Error(), "tierlog is running") {
		t.Errorf("the survey ended with %v", err)
	}
}
