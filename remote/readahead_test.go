package remote_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/remote"
)

// putPartition writes segments of full chunks, each of four batches.
func (b *segmentBed) putPartition(folder string, segments, chunksEach int) []remote.Segment {
	batches := b.plain(0, 4*chunksEach, oneMiB/4)
	var all []remote.Segment
	for i := range segments {
		for j, batch := range batches {
			batch.Place(int64(i*len(batches)+j), 1)
		}
		all = append(all, b.put(folder, remote.WriterOptions{Raw: true}, batches))
	}
	return all
}

// replay reads the offsets [from, to) of a partition in order.
func (b *segmentBed) replay(c *remote.Cache, segments []remote.Segment, from, to int64, maxBytes int) {
	b.Helper()
	for _, s := range segments {
		for from < min(s.End, to) {
			span, next, err := c.Read(b.Context(), s, from, maxBytes, successorIn(segments...))
			b.must(err)
			span.Release()
			from = next
		}
	}
}

// The clock is simulated, so this measures only how well requests overlap.
func TestOneReaderKeepsUpWithParallelGets(t *testing.T) {
	const chunks, warmUp = 96, 24
	eightRawGets := 8 * 8 * oneMiB / s3Time(8*oneMiB).Seconds()
	for _, c := range []struct{ chunksEach, maxBytes int }{{32, oneMiB}, {32, 1}, {2, oneMiB}} {
		t.Run(fmt.Sprintf("%d chunks a segment, fetches of %d", c.chunksEach, c.maxBytes), func(t *testing.T) {
			inSegmentBubble(t, func(b *segmentBed) {
				segments := b.putPartition("p", chunks/c.chunksEach, c.chunksEach)
				cache := b.cache(64*oneMiB, 64*oneMiB)
				b.replay(cache, segments, 0, 4*warmUp, c.maxBytes)
				start := time.Now()
				b.replay(cache, segments, 4*warmUp, 4*chunks, c.maxBytes)
				rate := (chunks - warmUp) * oneMiB / time.Since(start).Seconds()
				b.Logf("%.0f MB/s, against %.0f for eight GETs of 8 MiB at a time", rate/1e6, eightRawGets/1e6)
				if rate < eightRawGets/2 {
					b.Error("that is less than half")
				}
				b.wantGets(len(segments)+chunks, "every table and chunk once")
			})
		})
	}
}

func TestReadAheadGrowsWithTheRun(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		segments := b.putPartition("p", 2, 8)
		c := b.cache(64*oneMiB, 0)
		for i, want := range []int{1 + 1, 1 + 2 + 2, 1 + 3 + 4, 2 + 4 + 8} {
			b.replay(c, segments, 4*int64(i), 4*int64(i+1), 1)
			letDownloadsEnd()
			b.wantGets(want, fmt.Sprint("after chunk ", i))
		}
		if _, _, err := readCopy(doneContext(), c, segments[1], segments[1].Base, 1, nil); err != nil {
			b.Errorf("the next segment is not cached: %v", err)
		}
		time.Sleep(time.Hour)
		b.replay(c, segments, 16, 17, 1)
		letDownloadsEnd()
		b.wantGets(14, "a reader that comes back after an hour")
	})
}

func TestNoReadAheadWithoutASuccessor(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		s := b.putPartition("p", 1, 6)[0]
		c := b.cache(64*oneMiB, 0)
		for offset := int64(0); offset < 12; {
			_, offset = b.read(c, s, offset, oneMiB, nil)
		}
		letDownloadsEnd()
		b.wantGets(4, "the table and three chunks")
	})
}

func TestReadAheadSparesWhatIsUnread(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		slow, fast := b.putPartition("slow", 1, 10), b.putPartition("fast", 1, 24)
		c := b.cache(12*oneMiB, 0)
		b.replay(c, slow, 0, 9, 1) // stops inside a chunk, with four more read ahead
		letDownloadsEnd()
		b.replay(c, fast, 0, fast[0].End, oneMiB)
		b.replay(c, slow, 9, slow[0].End, 1)
		b.wantGets(2+10+24, "every table and chunk once")
	})
}

func TestAbandonedReadAheadGivesWay(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		gone, next := b.putPartition("gone", 1, 12), b.putPartition("next", 1, 4)
		c := b.cache(8*oneMiB, 0)
		b.replay(c, gone, 0, 16, oneMiB)
		time.Sleep(time.Minute)
		before := b.gets()
		b.replay(c, next, 0, 8, oneMiB)
		letDownloadsEnd()
		b.wantGets(before+1+4, "two chunks read, and two ahead")
	})
}

func TestDemandGoesBeforeStalledReadAhead(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		hog := b.putPartition("hog", 1, 16)
		batches := b.plain(0, 1, oneMiB)
		other := b.put("other", remote.WriterOptions{}, batches)
		c := b.cache(64*oneMiB, 8*oneMiB)
		b.hookGets(func(r membucket.Request) membucket.Fault {
			if r.Key == hog[0].Key && r.Pos > 9*oneMiB/2 && r.Pos < hog[0].TableAt {
				return membucket.Fault{Delay: 4 * time.Second}
			}
			return membucket.Fault{Delay: time.Millisecond}
		})
		b.replay(c, hog, 0, 20, oneMiB)
		start := time.Now()
		if got, _ := b.read(c, other, 0, 1, nil); !bytes.Equal(got, batches[0]) || time.Since(start) > 2*time.Millisecond {
			b.Errorf("a cold read gives %d bytes after %v", len(got), time.Since(start))
		}
	})
}

// BenchmarkColdReplay measures the cache's own cost: real files, and a bucket
// that answers at once.
func BenchmarkColdReplay(bench *testing.B) {
	const chunks = 64
	b := newSegmentBed(bench)
	segments := b.putPartition("p", 2, chunks/2)
	c, err := remote.NewCache(b.client, remote.CacheOptions{
		FS: vfs.OS(), Files: vfs.NewPool(vfs.OS(), 16), Dir: bench.TempDir(), DiskBytes: 2 * chunks * oneMiB,
	})
	b.must(err)
	defer c.Close()
	bench.SetBytes(chunks * oneMiB)
	bench.ReportAllocs()
	for bench.Loop() {
		b.replay(c, segments, 0, 4*chunks, oneMiB)
		for _, s := range segments {
			c.Forget(s.Key)
		}
	}
}

func TestLateReadAheadDoesNotProtectWhatTheReaderHasPassed(t *testing.T) {
	inSegmentBubble(t, func(b *segmentBed) {
		const passed, chunks = 32, 64
		segments := b.putPartition("p", chunks/2, 2)
		cache := b.cache(16*oneMiB, 64*oneMiB)
		// The look-ups that begin in one segment last until the reader is well past it.
		late := make(chan struct{})
		slow := func(ctx context.Context, end int64) (remote.Segment, bool) {
			<-late
			return successorIn(segments...)(ctx, end)
		}
		b.replay(cache, segments, 0, 4*(passed-12), oneMiB)
		for _, s := range segments[(passed-12)/2 : passed/2] {
			for offset := s.Base; offset < s.End; {
				_, offset = b.read(cache, s, offset, oneMiB, slow)
			}
		}
		close(late)
		time.Sleep(time.Second)
		start := time.Now()
		b.replay(cache, segments, 4*passed, 4*chunks, oneMiB)
		if took, serial := time.Since(start), (chunks-passed)*s3Time(oneMiB); took > serial/4 {
			b.Errorf("took %v, against %v for one chunk at a time", took, serial)
		}
	})
}
