package retention

import (
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/buckettest"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/remote/dir"
	"github.com/tierlog/tierlog/remote/minios3"
)

var benchKeys = flag.Int64("keys", 200_000, "distinct keys in the compaction benchmarks")

// The compactor's share of the default limits.
const (
	benchMemoryBytes  = 48 << 20
	benchScratchBytes = 1 << 30
	benchBatchRecords = 500
)

func BenchmarkCompactionOnMinIO(b *testing.B) {
	b.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	bucket, err := minios3.New(b.Context(), buckettest.StartMinIO(b))
	if err != nil {
		b.Fatal(err)
	}
	benchmarkCompaction(b, bucket)
}

func BenchmarkCompactionOnDirectory(b *testing.B) {
	bucket, err := dir.New(b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	benchmarkCompaction(b, bucket)
}

// benchmarkCompaction compacts a log that has each key once, and one that has
// each key ten times, in a different order every time.
func benchmarkCompaction(b *testing.B, bucket remote.Bucket) {
	client := remote.NewClient(bucket, remote.ClientOptions{Logger: slog.New(slog.DiscardHandler)})
	var once cost
	for _, copies := range []int64{1, 10} {
		b.Run(fmt.Sprintf("keys=%d/copies=%d", *benchKeys, copies), func(b *testing.B) {
			var c cost
			for range b.N {
				b.StopTimer()
				compactOnce(b, client, copies, &c)
			}
			c.wall, c.cpu = b.Elapsed()/time.Duration(b.N), c.cpu/time.Duration(b.N)
			b.ReportMetric(c.cpu.Seconds(), "cpu-s/op")
			b.ReportMetric(float64(c.live)/(1<<20), "peak-live-MiB")
			b.ReportMetric(float64(c.total)/(1<<20), "peak-process-MiB")
			if copies == 1 {
				once = c
			} else if once.wall > 0 {
				b.ReportMetric(float64(c.wall)/float64(once.wall), "x-one-copy")
				b.ReportMetric(float64(c.cpu)/float64(once.cpu), "x-one-copy-cpu")
			}
		})
	}
}

// cost is what compacting took. Other work on the machine adds less to cpu than to wall.
type cost struct {
	wall, cpu   time.Duration
	live, total uint64 // peaks, in bytes
}

func processCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func compactOnce(b *testing.B, client *remote.Client, copies int64, spent *cost) {
	s := topic(b, settings.Overrides{"cleanup.policy": "compact"})
	o := manifest.Options{Client: client, Pages: manifest.NewPages(client, 1<<20), Topic: manifest.NewTopicID(), Epoch: 1}
	defer o.Pages.Close()
	p, err := manifest.Claim(b.Context(), o)
	for err == nil && p.View().End < copies**benchKeys {
		err = appendBenchObject(b, client, p, s, copies**benchKeys)
	}
	if err != nil {
		b.Fatal(err)
	}
	c := NewCompactor(CompactorOptions{Client: client, FS: vfs.OS(), Dir: b.TempDir(), MemoryBytes: benchMemoryBytes, DiskBytes: benchScratchBytes})

	stop, cpu := watchMemory(), processCPU(b)
	b.StartTimer()
	err = c.Run(b.Context(), p, s, p.View().End)
	b.StopTimer()
	spent.cpu += processCPU(b) - cpu
	spent.live, spent.total = stop()
	// An object that is less than a tenth garbage stays as it is.
	if v := p.View(); err != nil || v.Compacted != v.End || v.Records < *benchKeys || v.Records > *benchKeys+*benchKeys/9 {
		b.Fatalf("compacted to %d of %d, leaving %d records; error %v", v.Compacted, v.End, v.Records, err)
	}
	if err := p.Drop(); err != nil {
		b.Fatal(err)
	}
	if err := p.Collect(b.Context()); err != nil {
		b.Fatal(err)
	}
}

// appendBenchObject adds a full object, or what is missing up to limit.
func appendBenchObject(b *testing.B, client *remote.Client, p *manifest.Partition, s settings.Topic, limit int64) error {
	// Multiplying by a prime that does not divide the number of keys permutes them.
	primes := [...]int64{1000003, 1299709, 2750159, 4256233, 5800079, 7368787, 8960453, 10570841, 12195257, 13834103}
	offset := p.View().End
	key, done := p.NewKey(offset)
	defer done()
	w := remote.NewSegmentWriter(b.Context(), client, key, remote.WriterOptions{Base: offset, KeyFilters: s.KeyIndex()})
	defer w.Abort()
	records := make([]record.Record, benchBatchRecords)
	for offset < limit && w.LogBytes() < s.SegmentBytes {
		records = records[:min(benchBatchRecords, limit-offset)]
		for i := range records {
			r, at := &records[i], offset+int64(i)
			r.Key = fmt.Appendf(r.Key[:0], "customer-%011d", at%*benchKeys*primes[at / *benchKeys]%*benchKeys)
			r.Value = fmt.Appendf(r.Value[:0], `{"state":"active","balance":%d}`, rand.Uint32N(1e6))
		}
		batch, err := record.Build(record.None, records)
		if err != nil {
			return err
		}
		batch.Place(offset, 1)
		if err := w.Add(batch); err != nil {
			return err
		}
		offset = batch.EndOffset()
	}
	now := time.Now().UnixMilli()
	segment, err := w.Finish(remote.Trailer{End: offset, FirstAppend: now, LastAppend: now})
	if err != nil {
		return err
	}
	return p.Append([]remote.Segment{segment}, record.Epochs{{Epoch: 1}})
}

// watchMemory samples until stop is called, which returns the peaks of the live
// heap and of all the memory that the Go runtime holds.
func watchMemory() (stop func() (live, total uint64)) {
	runtime.GC() // with the next, empties the pools
	debug.FreeOSMemory()
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	var live, total uint64
	var sampler sync.WaitGroup
	done := make(chan struct{})
	sampler.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); ; {
			metrics.Read(samples)
			live = max(live, samples[0].Value.Uint64())
			total = max(total, samples[1].Value.Uint64()-samples[2].Value.Uint64())
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	return func() (uint64, uint64) {
		close(done)
		sampler.Wait()
		return live, total
	}
}
