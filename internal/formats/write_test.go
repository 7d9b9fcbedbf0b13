package formats

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
)

var (
	writeTo = flag.String("write", "", "write fixtures into this new `folder`")
	kinds   = map[string]bool{"single": false, "cluster": true}
	owner   = regexp.MustCompile(`"owner":"[^"]*"`)
)

// TestWrite checks that today's code writes what the fixtures hold. With -write it keeps the result.
func TestWrite(t *testing.T) {
	if _, err := os.Stat(*writeTo); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("%s must not exist: fixtures are never written again", *writeTo)
	}
	for kind, clustered := range kinds {
		var f fixture
		// The bubble's clock begins in 2000, so no time in a fixture is this machine's.
		synctest.Test(t, func(t *testing.T) { f = generate(t, clustered) })
		if checkCoverage(t, f, clustered); *writeTo == "" || t.Failed() {
			continue
		}
		for name, data := range f {
			name = filepath.Join(*writeTo, kind, name)
			succeed(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, data, 0o644)))
		}
	}
}

func generate(t *testing.T, clustered bool) fixture {
	s := newStore(t, clustered, nil, false)
	succeed(t, s.start())
	for name, overrides := range map[string]settings.Overrides{
		events: {"durability": "bucket", "key.index": "true", "index.interval.bytes": "0", "local.retention.bytes": "2KiB"},
		state:  {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "3153600000000"},
	} {
		overrides["segment.bytes"], overrides["retention.ms"], overrides["segment.ms"] = "600", "-1", "3153600000000"
		_, err := s.engines()[0].CreateTopic(name, overrides, false)
		succeed(t, err)
	}
	s.leadEvents(keptMember + 1)
	for offset := range int64(stateRecords) {
		b, err := record.Build(record.None, []record.Record{change(offset)})
		succeed(t, err)
		s.append(state, b)
	}
	for n := range int64(eventBatches - 1) {
		s.append(events, eventBatch(t, n))
	}
	succeed(t, s.offsets().Commit(t.Context(), group, engine.Commit{Topic: events, Offset: groupOffset, Epoch: -1, Metadata: groupMetadata}))
	_, err := s.log(events).Trim(t.Context(), eventsStart)
	succeed(t, err)
	time.Sleep(3 * time.Minute) // for the compactor and the collector

	// The last batch is in another leader epoch, and in another tail.
	if s.leadEvents(keptMember); !clustered {
		s.halt()
		succeed(t, s.start())
	}
	s.append(events, eventBatch(t, eventBatches-1))
	for _, e := range s.engines() {
		succeed(t, e.Flush(t.Context()))
	}
	succeed(t, s.check())
	s.halt()

	f := s.contents()
	for name, data := range f {
		if strings.HasPrefix(name, bucketDir+"nodes/") {
			body, err := manifest.Unwrap(data)
			succeed(t, err)
			f[name] = envelope(1, owner.ReplaceAll(body, []byte(`"owner":"process 1 on example"`)))
		}
	}
	return f
}

// envelope wraps a document as docs/formats/manifest.md describes.
func envelope(format int, body json.RawMessage) []byte {
	token := fmt.Sprintf("%08X", crc32.ChecksumIEEE(body))
	sum := crc32.Checksum(fmt.Appendf(nil, "%d %s %s", format, token, body), castagnoli)
	return fmt.Appendf(nil, `{"format":%d,"token":%q,"crc32c":%d,"body":%s}`, format, token, sum, body)
}

func (s *store) append(topic string, b record.Batch) {
	s.t.Helper()
	log := s.log(topic)
	receipt, err := log.Append(s.t.Context(), b)
	succeed(s.t, err)
	succeed(s.t, log.Await(s.t.Context(), receipt, true))
}

// leadEvents makes a node the leader of events, if the store is a cluster's.
func (s *store) leadEvents(id int32) {
	if s.cluster == nil {
		return
	}
	s.cluster.AwaitInSync()
	node := s.cluster.Node(id)
	topic, err := node.Engine().Topic(events)
	succeed(s.t, err)
	succeed(s.t, node.Change(s.t.Context(), topic, 0, func(a replication.Assignment, ms replication.Members) (replication.Assignment, error) {
		if a.Leader != id {
			a.Successor = id
		}
		return a, nil
	}))
	s.cluster.AwaitInSync()
}
