package hot

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
)

func TestReadsOfALargeSegment(t *testing.T) {
	f := newFixture(t, settings.Defaults())
	batches := f.fill(20_000)
	for _, c := range []struct{ offset, reads int64 }{{19_999, 0}, {19_920, 0}, {19_000, 2}, {7, 2}, {9_999, 2}} {
		reads := f.count(memfs.OpRead, "")
		span, next, err := f.Read(c.offset, noLimit, 50_050)
		check(t, err)
		if reads.Load() > c.reads {
			t.Errorf("finding offset %d took %d reads", c.offset, reads.Load())
		}
		equal(t, "next", next, min(c.offset+500, 20_000))
		data, err := span.AppendTo(nil)
		span.Release()
		check(t, err)
		equal(t, "whether the bytes are right", bytes.Equal(data, join(batches[c.offset:next])), true)
		equal(t, "BytesFrom", f.BytesFrom(c.offset), 100*(20_000-c.offset))
	}
	span, next, err := f.Read(20_000, noLimit, 100)
	check(t, err)
	equal(t, "a read at the end", [2]int64{int64(span.Len()), next}, [2]int64{0, 20_000})
}

func TestReadersDoNotWaitForTheWriter(t *testing.T) {
	f := newFixture(t, testSettings())
	batches := f.fill(25)
	f.reopen()
	f.writeMu.Lock()
	defer f.writeMu.Unlock()
	f.expect(batches)
}

func TestSpanOutlivesItsSegment(t *testing.T) {
	f := newFixture(t, testSettings())
	batches := f.fill(15)
	evicted, _, err := f.Read(0, noLimit, 1000)
	check(t, err)
	defer evicted.Release()
	truncated, _, err := f.Read(12, noLimit, 1000)
	check(t, err)
	defer truncated.Release()
	check(t, errors.Join(f.Evict(10), f.Truncate(12)))
	f.fill(5)

	data, err := evicted.AppendTo(nil)
	check(t, err)
	equal(t, "whether the evicted bytes are right", bytes.Equal(data, join(batches[:10])), true)
	if _, err := truncated.AppendTo(nil); err == nil {
		t.Error("a span of truncated records read what replaced them")
	}
	_, _, err = f.Read(9, noLimit, 1000)
	refused(t, err, ErrEvicted)
}

func TestReadersRaceTheWriterAndEviction(t *testing.T) {
	const total = 3000
	f := newFixture(t, testSettings())
	var readers sync.WaitGroup
	appended := make([]chan struct{}, 3)
	for i := range appended {
		wake := make(chan struct{}, 1)
		appended[i] = wake
		readers.Go(func() {
			for offset := int64(0); offset < total; {
				data, next, err := f.read(offset, noLimit, 250*(i+1))
				if errors.Is(err, ErrEvicted) && f.Bounds().Start > offset {
					offset = f.Bounds().Start
					continue
				}
				for b := range record.Batches(data) {
					if b.BaseOffset() == offset && bytes.Contains(b, fmt.Appendf(nil, "%032d", offset)) {
						offset++
					}
				}
				if err != nil || offset != next {
					t.Errorf("a reader is at %d and not %d: %v", offset, next, err)
					return
				}
				if len(data) == 0 {
					<-wake
				}
			}
		})
	}
	for f.Bounds().End < total {
		f.fill(25)
		for _, wake := range appended {
			select {
			case wake <- struct{}{}:
			default:
			}
		}
		check(t, f.Evict(f.Bounds().End-40))
	}
	readers.Wait()
}
