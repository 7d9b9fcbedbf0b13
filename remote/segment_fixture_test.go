package remote_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

const (
	oneMiB   = 1 << 20
	cacheDir = "/cache"
)

// segmentBed is a bucket and a disk for tests of segment objects and the cache.
type segmentBed struct {
	testing.TB
	store  *membucket.Store
	bucket remote.Bucket
	client *remote.Client
	disk   *memfs.FS

	mu    sync.Mutex
	onGet func(membucket.Request) membucket.Fault
}

func newSegmentBed(t testing.TB) *segmentBed {
	b := &segmentBed{TB: t, store: membucket.New(), disk: memfs.New(0)}
	b.bucket = b.store.Connect(func(r membucket.Request) membucket.Fault {
		b.mu.Lock()
		hook := b.onGet
		b.mu.Unlock()
		if r.Op != membucket.Get || hook == nil {
			return membucket.Fault{}
		}
		return hook(r)
	})
	b.client = remote.NewClient(b.bucket, remote.ClientOptions{})
	return b
}

func (b *segmentBed) hookGets(hook func(membucket.Request) membucket.Fault) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.onGet = hook
}

// s3Time is how long a GET takes at 30 ms a request and 90 MB/s a connection.
func s3Time(size int64) time.Duration {
	return 30*time.Millisecond + time.Duration(size)*time.Second/90e6
}

func (b *segmentBed) beLikeS3() {
	b.hookGets(func(r membucket.Request) membucket.Fault { return membucket.Fault{Delay: s3Time(r.Size)} })
}

func (b *segmentBed) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *segmentBed) gets() int { return b.store.Count(membucket.Get) }

func (b *segmentBed) wantGets(want int, when string) {
	b.Helper()
	if got := b.gets(); got != want {
		b.Fatalf("%s: %d GETs so far, want %d", when, got, want)
	}
}

func (b *segmentBed) cache(diskBytes, memoryBytes int64) *remote.Cache {
	c, err := remote.NewCache(b.client, remote.CacheOptions{
		FS: b.disk, Files: vfs.NewPool(b.disk, 16), Dir: cacheDir, DiskBytes: diskBytes, MemoryBytes: memoryBytes,
	})
	b.must(err)
	b.Cleanup(func() { b.must(c.Close()) })
	return c
}

func (b *segmentBed) cachedBytes() (total int64) {
	files, _ := b.disk.List(cacheDir) // no directory, no files
	for _, f := range files {
		total += f.Size
	}
	return total
}

func (b *segmentBed) batch(codec record.Codec, offset int64, records ...record.Record) record.Batch {
	batch, err := record.Build(codec, records)
	b.must(err)
	batch.Place(offset, 1)
	return batch
}

// plain returns n batches of one incompressible record, each just under size
// bytes, so that a chunk holds 1 MiB / size of them.
func (b *segmentBed) plain(base int64, n, size int) []record.Batch {
	noise := rand.NewChaCha8([32]byte{byte(base), byte(base >> 8)})
	batches := make([]record.Batch, n)
	for i := range batches {
		value := make([]byte, size-80)
		_, _ = noise.Read(value)
		offset := base + int64(i)
		batches[i] = b.batch(record.None, offset, record.Record{Timestamp: offset, Value: value})
	}
	return batches
}

// text returns n batches of a hundred compressible records, about 8 KiB each.
func (b *segmentBed) text(codec record.Codec, base int64, n int) []record.Batch {
	batches := make([]record.Batch, n)
	for i := range batches {
		first := base + 100*int64(i)
		records := make([]record.Record, 100)
		for j := range records {
			offset := first + int64(j)
			records[j] = record.Record{
				Timestamp: 1000 + offset,
				Key:       keyAt(offset),
				Value:     fmt.Appendf(nil, `{"event":"page viewed","path":"/products/%d","status":200}`, offset%977),
			}
		}
		batches[i] = b.batch(codec, first, records...)
	}
	return batches
}

func keyAt(offset int64) []byte { return fmt.Appendf(nil, "key-%d", offset) }

// put writes batches as an object that covers exactly their offsets.
func (b *segmentBed) put(folder string, o remote.WriterOptions, batches []record.Batch) remote.Segment {
	o.Base = batches[0].BaseOffset()
	w := remote.NewSegmentWriter(b.Context(), b.client, fmt.Sprintf("%s/%d.log.zst", folder, o.Base), o)
	for _, batch := range batches {
		b.must(w.Add(batch))
	}
	s, err := w.Finish(remote.Trailer{End: batches[len(batches)-1].EndOffset()})
	b.must(err)
	return s
}

func (b *segmentBed) flip(key string, pos int64) {
	data := b.store.Bytes(key)
	data[pos] ^= 0x10
	b.store.Set(key, data)
}

// readCopy is Cache.Read with the span copied and released.
func readCopy(ctx context.Context, c *remote.Cache, s remote.Segment, offset int64, maxBytes int, next remote.Successor) ([]byte, int64, error) {
	span, nextOffset, err := c.Read(ctx, s, offset, maxBytes, next)
	if err != nil {
		return nil, 0, err
	}
	defer span.Release()
	data, err := span.AppendTo(nil)
	return data, nextOffset, err
}

func (b *segmentBed) read(c *remote.Cache, s remote.Segment, offset int64, maxBytes int, next remote.Successor) ([]byte, int64) {
	b.Helper()
	data, nextOffset, err := readCopy(b.Context(), c, s, offset, maxBytes, next)
	b.must(err)
	return data, nextOffset
}

func successorIn(segments ...remote.Segment) remote.Successor {
	return func(_ context.Context, end int64) (remote.Segment, bool) {
		for _, s := range segments {
			if s.Base == end {
				return s, true
			}
		}
		return remote.Segment{}, false
	}
}

func doneContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func logOf(batches []record.Batch) []byte {
	var log bytes.Buffer
	for _, b := range batches {
		log.Write(b)
	}
	return log.Bytes()
}

// drain returns the bytes that a scan yields, and the damage it goes on past.
func (b *segmentBed) drain(scan iter.Seq2[record.Batch, error]) (log []byte, damage []*remote.DamageError) {
	b.Helper()
	for batch, err := range scan {
		if d, ok := errors.AsType[*remote.DamageError](err); ok {
			damage = append(damage, d)
			continue
		}
		b.must(err)
		log = append(log, batch...)
	}
	return log, damage
}

func (b *segmentBed) wantDamage(err error, s remote.Segment, base, end int64, recorded bool) {
	b.Helper()
	d, ok := errors.AsType[*remote.DamageError](err)
	if !ok || d.Key != s.Key || d.Base != base || d.End != end || d.Recorded != recorded {
		b.Fatalf("got the error %#v, want damage to [%d, %d) of %s", err, base, end, s.Key)
	}
}
