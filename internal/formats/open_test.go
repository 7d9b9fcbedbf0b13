package formats

import (
	"bytes"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/dump"
	"github.com/tierlog/tierlog/internal/verify"
)

// eachFixture runs a test on the fixtures of every release.
func eachFixture(t *testing.T, test func(t *testing.T, f fixture, clustered bool)) {
	for kind, clustered := range kinds {
		dirs, err := filepath.Glob(filepath.Join("testdata", "*", kind))
		if err != nil || len(dirs) == 0 {
			t.Fatalf("there is no fixture of kind %s: %v", kind, err)
		}
		for _, dir := range dirs {
			t.Run(strings.TrimPrefix(dir, "testdata/"), func(t *testing.T) { test(t, readFixture(t, dir), clustered) })
		}
	}
}

func dumped(t *testing.T, name string, data []byte) (string, bool, error) {
	var out strings.Builder
	file := dump.File{Name: name, SectionReader: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}
	damaged, err := dump.Dump(t.Context(), &out, file, dump.Options{Records: true})
	return out.String(), damaged, err
}

// checkCoverage dumps a fixture, and looks for every format in it.
func checkCoverage(t *testing.T, f fixture, clustered bool) {
	var all strings.Builder
	for _, name := range slices.Sorted(maps.Keys(f)) {
		text, damaged, err := dumped(t, name, f[name])
		if all.WriteString(text); err != nil || damaged || strings.Contains(text, "kind=unknown") {
			t.Errorf("%v:\n%s", err, text)
		}
	}
	want := []string{
		"kind=segment ", "kind=segment-object", "kind=tail-object", "kind=manifest-page", "kind=offset-index", "kind=time-index",
		"\nproducer producer=7 ", "\nwatermark offset=", "\nsynced end=", "\nrun topic_id=", `"compacted":`, `"tenure":`, `"owner": "process 1 on example"`,
		"codec=none", "codec=gzip", "codec=snappy", "codec=lz4", "codec=zstd",
	}
	if clustered {
		want = append(want, `"member": true`, `"id": 2`, `"leader_epoch_end":`, `"disk":`, `"node": 2`, "tail/1-", "tail/2-")
	} else {
		want = append(want, "\nseal\n")
	}
	for _, text := range want {
		if !strings.Contains(all.String(), text) {
			t.Errorf("nothing in the fixture prints %q", text)
		}
	}
}

func TestFixturesHoldEveryFormat(t *testing.T) { eachFixture(t, checkCoverage) }

func TestFixturesOpenWhole(t *testing.T) {
	const producerMemory = 24 * time.Hour
	eachFixture(t, func(t *testing.T, f fixture, clustered bool) {
		for tiers, withDisk := range map[string]bool{"disk and bucket": true, "bucket alone": false} {
			for later, age := range map[string]time.Duration{"an hour": time.Hour, "ten years": 10 * 366 * 24 * time.Hour} {
				t.Run(tiers+", "+later+" later", func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						time.Sleep(age)
						s := newStore(t, clustered, f, withDisk)
						report, err := verify.Run(t.Context(), verify.Options{Node: s.options()})
						if err != nil || report.DiskChecked != withDisk || report.Count(verify.Damage)+report.Count(verify.Lost) > 0 {
							t.Fatalf("verify gives %+v: %v", report, err)
						}
						succeed(t, s.start())
						succeed(t, s.check())
						time.Sleep(70 * time.Second) // retention and compaction have run
						if succeed(t, s.check()); age < producerMemory {
							s.checkProducer()
						}
					})
				})
			}
		}
	})
}

// checkProducer retries the producer's last five batches, some of which only the stored state knows, and sends its next.
func (s *store) checkProducer() {
	for n := int64(eventBatches - 5); n <= eventBatches; n++ {
		if receipt, err := s.log(events).Append(s.t.Context(), eventBatch(s.t, n)); err != nil || receipt.Base != n*batchRecords {
			s.t.Fatalf("batch %d of the producer went to offset %d: %v", n, receipt.Base, err)
		}
	}
}
