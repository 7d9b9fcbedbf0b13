package itest

import (
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/itest/internal/testbed"
	"github.com/tierlog/tierlog/record"
)

// appendEachCodec fills partition 0 with rounds of one 50-record append in each codec.
func (b *broker) appendEachCodec(topic string, rounds int) []entry {
	var entries []entry
	for round := range rounds {
		for _, codec := range codecNames {
			entries = append(entries, b.append(topic, fmt.Sprint(codec, round), 50, franzGoCodec(codec))...)
		}
	}
	return entries
}

func TestKafkaReadsOurSegments(t *testing.T) {
	t.Parallel()
	testbed.Installed(t, "jars/kafka")
	zstd := testbed.Program(t, "zstd")
	node := testbed.StartNode(t, "retention: {check_interval: 100ms}", "topics: {events: {segment.bytes: 64KiB, index.interval.bytes: 512}}")
	want := dialBroker(t, node.Kafka).appendEachCodec("events", 8)

	glob := func(elements ...string) []string {
		paths, err := filepath.Glob(filepath.Join(elements...))
		mustSucceed(t, err)
		return paths
	}
	partition := filepath.Join(node.DataDir, "events-0")
	logs := glob(partition, "*.log")
	var objects []string
	testbed.Eventually(t, func() error {
		if objects = glob(node.RemoteDir, "topics", "*", "0", "*.log.zst"); len(objects) < max(2, len(logs)-1) {
			return fmt.Errorf("%d of %d segments are uploaded", len(objects), len(logs))
		}
		return nil
	})
	node.Stop()

	// The rolled segments come from their objects, and the active one from the disk.
	unpacked, dir := slices.Clone(logs), t.TempDir()
	for i, object := range objects {
		unpacked[i] = filepath.Join(dir, filepath.Base(logs[i]))
		testbed.Run(t, exec.Command(zstd, "-d", object, "-o", unpacked[i]))
		if readText(t, unpacked[i]) != readText(t, logs[i]) {
			t.Fatalf("%s does not unpack to %s", object, logs[i])
		}
	}
	dump := dumpLog(t, unpacked, "--deep-iteration", "--print-data-log")
	var got []entry
	for _, m := range regexp.MustCompile(`(?m)^\| offset: (\d+) .* key: (\S+) payload: (.*)$`).FindAllStringSubmatch(dump, -1) {
		offset, err := strconv.ParseInt(m[1], 10, 64)
		mustSucceed(t, err)
		got = append(got, entry{offset: offset, message: message{m[2], m[3]}})
	}
	expectEntries(t, got, want)
	expectOutput(t, dump, "compresscodec: gzip", "compresscodec: snappy", "compresscodec: lz4", "compresscodec: zstd")

	indexes := slices.Concat(glob(partition, "*.index"), glob(partition, "*.timeindex"))
	expectOutput(t, dumpLog(t, indexes), `^offset: [1-9]\d* position: [1-9]`, `^timestamp: [1-9]\d* offset: [1-9]`)
	if passed := strings.Count(dumpLog(t, indexes, "--index-sanity-check"), "passed sanity check"); passed != len(indexes) {
		t.Fatalf("%d of %d indexes pass Kafka's sanity check", passed, len(indexes))
	}
}

// dumpLog runs DumpLogSegments, which reports most faults without failing. It calls the first
// offset of every later segment non-consecutive, so the caller checks offsets itself.
func dumpLog(t *testing.T, files []string, flags ...string) string {
	t.Helper()
	p := testbed.Start(t, testbed.Tool(t, "dump-log", append(flags, "--files", strings.Join(files, ","))...))
	if code := p.Wait(); code != 0 {
		t.Fatalf("DumpLogSegments exited with code %d", code)
	}
	faults := regexp.MustCompile(`(?i).*(isvalid: false|invalid bytes|mismatch|out of order|not found|exception).*`)
	if fault := faults.FindString(p.Log()); fault != "" {
		t.Fatalf("DumpLogSegments reports: %s", fault)
	}
	return p.Log()
}

func TestHotOpensKafkasPartition(t *testing.T) {
	t.Parallel()
	kafka := testbed.StartKafka(t, nil)
	b := dialBroker(t, kafka.Addr)
	b.createTopic("events", 1, "segment.bytes=1048576")
	want := b.append("events", "bulk", 6000, franzGoCodec("none"))
	want = append(want, b.appendEachCodec("events", 2)...)
	fetched := b.fetch("events")
	kafka.Stop()

	dir := filepath.Join(kafka.LogDir, "events-0")
	id, err := hot.TopicID(vfs.OS(), dir)
	mustSucceed(t, err)
	shared := &hot.Shared{FS: vfs.OS(), Files: vfs.NewPool(vfs.OS(), 16), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), Used: new(atomic.Int64)}
	log, err := hot.Open(dir, hot.Options{Shared: shared, TopicID: id, Settings: settings.Defaults(), AsideDir: t.TempDir(), Rolled: func() {}})
	mustSucceed(t, err)
	defer log.Close()
	end := log.Bounds().End
	if segments := len(log.Segments()); segments < 3 || end != int64(len(want)) {
		t.Fatalf("%d segments end at %d, want at least 3 that end at %d", segments, end, len(want))
	}

	var got []entry
	for offset := int64(0); offset < end; {
		span, next, err := log.Read(offset, end, 64<<10)
		mustSucceed(t, err)
		data, err := span.AppendTo(nil)
		span.Release()
		mustSucceed(t, err)
		for batch, err := range record.Batches(data) {
			mustSucceed(t, err)
			for r, err := range batch.Records() {
				mustSucceed(t, err)
				got = append(got, entry{offset: r.Offset, message: message{string(r.Key), string(r.Value)}})
			}
		}
		offset = next
	}
	expectEntries(t, got, want)

	for i := 0; i < len(fetched); i += 97 {
		at := fetched[i].Timestamp
		first := slices.IndexFunc(fetched, func(r *kgo.Record) bool { return !r.Timestamp.Before(at) })
		r, found, err := log.OffsetForTime(at.UnixMilli(), 0, end)
		if err != nil || !found || r.Offset != int64(first) {
			t.Fatalf("the first offset at %v is %d; got %d, %v, %v", at, first, r.Offset, found, err)
		}
	}
}
