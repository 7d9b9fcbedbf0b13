package remote_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// inSegmentBubble runs a test on a simulated clock, against an S3-like bucket.
func inSegmentBubble(t *testing.T, test func(b *segmentBed)) {
	synctest.Test(t, func(t *testing.T) {
		b := newSegmentBed(t)
		b.beLikeS3()
		test(b)
	})
}

// letDownloadsEnd passes simulated time.
func letDownloadsEnd() { time.Sleep(5 * time.Second) }

func TestCacheReadAgreesWithTheBatches(t *testing.T) {
	for seed, diskBytes := range []int64{0, 2 * oneMiB, 64 * oneMiB} {
		inSegmentBubble(t, func(b *segmentBed) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			var batches []record.Batch
			for offset := int64(0); len(batches) < 1500; offset += 2 + random.Int64N(3) {
				size := []int{1, 200, 3000, 3000}[random.IntN(4)]
				if random.IntN(100) == 0 {
					size = 70_000
				}
				batches = append(batches, b.batch(record.None, offset, record.Record{Value: make([]byte, size)}, record.Record{}))
			}
			s := b.put("p", remote.WriterOptions{Raw: seed == 1}, batches)
			c := b.cache(diskBytes, 0)
			// The chunk borders follow from the greedy rule that cuts them.
			chunkOf, room := make([]int, len(batches)), oneMiB
			for i, batch := range batches {
				chunkOf[i] = chunkOf[max(i-1, 0)]
				if room -= len(batch); room < 0 {
					chunkOf[i], room = chunkOf[i]+1, oneMiB-len(batch)
				}
			}
			offsets := make([]int64, 600)
			for i := range offsets {
				offsets[i] = random.Int64N(s.End)
			}
			slices.Sort(offsets)
			for _, offset := range offsets {
				maxBytes := random.IntN(1 << random.IntN(22))
				first := slices.IndexFunc(batches, func(b record.Batch) bool { return b.EndOffset() > offset })
				end, size := first+1, len(batches[first])
				for ; end < len(batches) && chunkOf[end] == chunkOf[first] && size+len(batches[end]) <= maxBytes; end++ {
					size += len(batches[end])
				}
				got, next := b.read(c, s, offset, maxBytes, successorIn())
				if !bytes.Equal(got, logOf(batches[first:end])) || next != batches[end-1].EndOffset() {
					b.Fatalf("seed %d: %d bytes at %d give %d up to %d, want %d up to %d",
						seed, maxBytes, offset, len(got), next, size, batches[end-1].EndOffset())
				}
			}
		})
	}
}

func TestCacheReadStopsAtDamageAndSkipsGaps(t *testing.T) {
	b := newSegmentBed(t)
	s, batches := b.putScarred()
	c := b.cache(oneMiB, 0)
	for offset := s.Base; offset < s.End; offset++ {
		got, next, err := readCopy(t.Context(), c, s, offset, oneMiB, nil)
		var want []byte
		wantNext := s.End
		switch {
		case offset < 14:
			want, wantNext = batches[0], 14
		case offset < 20:
			b.wantDamage(err, s, 15, 20, true)
			continue
		case offset == 20:
			want, wantNext = batches[1], 21
		case offset < 42:
			b.wantDamage(err, s, 40, 42, true)
			continue
		}
		if err != nil || !bytes.Equal(got, want) || next != wantNext {
			t.Errorf("offset %d gives %d bytes up to %d, %v", offset, len(got), next, err)
		}
	}
}

func TestColdReadCosts(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		s := b.put("p", remote.WriterOptions{}, b.plain(0, 32, oneMiB/4))
		c := b.cache(64*oneMiB, 0)
		for _, step := range []struct {
			offset int64
			gets   int
			what   string
		}{
			{9, 2, "a cold read"},
			{20, 3, "a read with the table cached"},
			{21, 3, "a read of a cached chunk"},
			{13, 4, "a read that follows no other, in the chunk after one that was read"},
		} {
			b.read(c, s, step.offset, oneMiB, successorIn())
			letDownloadsEnd()
			b.wantGets(step.gets, step.what)
		}
		if got, want := c.Stats(), (remote.CacheStats{Hits: 1, Misses: 3, Bytes: b.cachedBytes()}); got != want {
			b.Errorf("the stats are %+v, want %+v", got, want)
		}
		if c.Forget(s.Key); b.cachedBytes() != 0 {
			b.Errorf("%d bytes outlive Forget", b.cachedBytes())
		}
		b.read(c, s, 9, oneMiB, nil)
		b.wantGets(6, "a read after Forget")
	})
}

func TestReadersShareADownloadThatOutlivesThem(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		batches := b.plain(0, 4, 1000)
		s := b.put("p", remote.WriterOptions{}, batches)
		c := b.cache(oneMiB, 0)
		start := time.Now()
		if _, _, err := c.Read(doneContext(), s, 0, oneMiB, nil); !errors.Is(err, context.Canceled) || time.Since(start) > 0 {
			b.Fatalf("a cache-only miss gives %v after %v", err, time.Since(start))
		}
		var readers sync.WaitGroup
		for range 50 {
			readers.Go(func() {
				ctx, cancel := context.WithTimeout(b.Context(), 45*time.Millisecond)
				defer cancel()
				if _, _, err := c.Read(ctx, s, 0, oneMiB, nil); !errors.Is(err, context.DeadlineExceeded) {
					b.Errorf("an impatient reader gets %v", err)
				}
			})
		}
		readers.Wait()
		letDownloadsEnd()
		if got, _, err := readCopy(doneContext(), c, s, 0, oneMiB, nil); err != nil || !bytes.Equal(got, logOf(batches)) {
			b.Errorf("a cache-only read gives %d bytes, %v", len(got), err)
		}
		b.wantGets(2, "51 readers of a chunk")
	})
}

func TestCacheFailuresAreNotRemembered(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		s := b.put("p", remote.WriterOptions{}, b.plain(0, 4, 1000))
		c, object := b.cache(oneMiB, 0), b.store.Bytes(s.Key)
		b.store.Remove(s.Key)
		if _, _, err := c.Read(b.Context(), s, 0, 1, nil); !errors.Is(err, remote.ErrNotFound) {
			b.Errorf("a missing object gives %v", err)
		}
		b.store.Set(s.Key, object)
		b.read(c, s, 0, 1, nil)
	})
}

func TestClosingTheCacheEndsItsDownloads(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		batches := b.plain(0, 2, oneMiB)
		s := b.put("p", remote.WriterOptions{}, batches)
		c := b.cache(4*oneMiB, 0)
		span, _, err := c.Read(b.Context(), s, 0, 1, nil)
		b.must(err)
		defer span.Release()
		waiter := make(chan error)
		go func() {
			_, _, err := c.Read(b.Context(), s, 1, 1, nil)
			waiter <- err
		}()
		synctest.Wait()
		b.must(c.Close())
		if err := <-waiter; err == nil || b.cachedBytes() > 0 {
			b.Errorf("the waiting reader gets %v, and %d bytes stay on disk", err, b.cachedBytes())
		}
		if got, err := span.AppendTo(nil); err != nil || !bytes.Equal(got, batches[0]) {
			b.Errorf("a span from before holds %d bytes, %v", len(got), err)
		}
	})
}

func TestSpansOutliveEviction(t *testing.T) {
	for _, diskBytes := range []int64{0, oneMiB} {
		inSegmentBubble(t, func(b *segmentBed) {
			batches := b.plain(0, 4, oneMiB)
			s := b.put("p", remote.WriterOptions{}, batches)
			c := b.cache(diskBytes, 8*oneMiB)
			span, _, err := c.Read(b.Context(), s, 0, 1, nil)
			b.must(err)
			defer span.Release()
			for _, offset := range []int64{1, 2, 3, 0} {
				b.read(c, s, offset, 1, nil)
			}
			b.wantGets(6, "five reads through a cache of one chunk")
			if got, err := span.AppendTo(nil); err != nil || !bytes.Equal(got, batches[0]) {
				b.Errorf("the span holds %d other bytes, %v", len(got), err)
			}
		})
	}
}

func TestCacheReadsThroughDiskFaults(t *testing.T) {
	for _, op := range []memfs.Op{memfs.OpMkdir, memfs.OpOpen, memfs.OpWrite, memfs.OpRead, memfs.OpRemove} {
		inSegmentBubble(t, func(b *segmentBed) {
			batches := b.plain(0, 24, oneMiB/4)
			s := b.put("p", remote.WriterOptions{}, batches)
			c := b.cache(3*oneMiB, 0)
			b.disk.FailWith(func(o memfs.Op, _ string) error {
				if o == op {
					return syscall.EIO
				}
				return nil
			})
			for i, want := range batches {
				if got, _ := b.read(c, s, int64(i), 1, successorIn()); !bytes.Equal(got, want) || b.cachedBytes() > 3*oneMiB {
					b.Fatalf("with %s failing, batch %d has %d bytes and the disk %d", op, i, len(got), b.cachedBytes())
				}
			}
			if b.gets() > 1+2*6 {
				b.Errorf("with %s failing, 6 chunks take %d GETs", op, b.gets())
			}
			b.disk.FailWith(nil)
		})
	}
}

func TestRottenCacheFilesAreDownloadedAgain(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		batches := b.text(record.None, 0, 3)
		s := b.put("p", remote.WriterOptions{KeyFilters: true}, batches)
		c := b.cache(oneMiB, 0)
		check := func() {
			ranges, err := c.KeyRanges(b.Context(), s, keyAt(7))
			if got, _ := b.read(c, s, 0, oneMiB, nil); !bytes.Equal(got, logOf(batches)) || len(ranges) != 1 {
				b.Fatalf("a read gives %d other bytes, and a key is in %v, %v", len(got), ranges, err)
			}
		}
		check()
		files, err := b.disk.List(cacheDir)
		b.must(err)
		for _, file := range files {
			f, err := b.disk.Open(path.Join(cacheDir, file.Name), os.O_RDWR)
			b.must(err)
			_, err = f.WriteAt([]byte("rot"), 500)
			b.must(errors.Join(err, f.Close()))
		}
		time.Sleep(time.Minute)
		check()
		b.wantGets(5, "the table, and the filters and the chunk twice")
	})
}

// The readers poll as fetches do: they wait for the download, and come back
// for the bytes a moment later.
func TestManyColdReadersAdvanceWithinTheLimits(t *testing.T) {
	const readers, chunks, diskBytes, memoryBytes = 200, 3, 16 * oneMiB, 16 * oneMiB
	for name, diskWorks := range map[string]bool{"on disk": true, "with a full disk": false} {
		t.Run(name, func(t *testing.T) {
			inSegmentBubble(t, func(b *segmentBed) {
				// Every reader has an object of its own, as far as the cache can tell.
				batches := b.plain(0, chunks, oneMiB/2+100)
				s := b.put("p", remote.WriterOptions{}, batches)
				var downloading atomic.Int64
				b.hookGets(func(r membucket.Request) membucket.Fault {
					if n := downloading.Add(r.Size); n > memoryBytes {
						b.Errorf("%d bytes are being downloaded", n)
					}
					defer downloading.Add(-r.Size)
					time.Sleep(s3Time(r.Size))
					return membucket.Fault{}
				})
				b.client = remote.NewClient(oneObjectBucket{b.bucket, s.Key}, remote.ClientOptions{})
				c := b.cache(diskBytes, memoryBytes)
				b.disk.FailWith(func(op memfs.Op, _ string) error {
					if op == memfs.OpWrite && !diskWorks {
						return syscall.ENOSPC
					}
					if op == memfs.OpRead && b.cachedBytes() > diskBytes {
						b.Error("the cache is over its disk limit")
					}
					return nil
				})

				var all sync.WaitGroup
				for reader := range readers {
					s := s
					s.Key = fmt.Sprint(reader, "/object")
					all.Go(func() {
						for offset := int64(0); offset < s.End; {
							got, next, err := readCopy(doneContext(), c, s, offset, oneMiB, successorIn())
							if errors.Is(err, context.Canceled) {
								_, _, err = readCopy(b.Context(), c, s, offset, oneMiB, successorIn())
								time.Sleep(time.Millisecond)
							} else if err == nil && bytes.Equal(got, batches[offset]) {
								offset = next
							} else {
								err = fmt.Errorf("offset %d gives %d other bytes: %w", offset, len(got), err)
							}
							if err != nil {
								b.Error(err)
								return
							}
						}
					})
				}
				all.Wait()
				if least := readers * (1 + chunks); b.gets() > least+least/20 {
					b.Errorf("%d GETs where %d would do", b.gets(), least)
				}
			})
		})
	}
}

// oneObjectBucket answers a GET of any key with the same object.
type oneObjectBucket struct {
	remote.Bucket
	key string
}

func (b oneObjectBucket) Get(ctx context.Context, _ string, pos, n int64) (io.ReadCloser, remote.Version, error) {
	return b.Bucket.Get(ctx, b.key, pos, n)
}
