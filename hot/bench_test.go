package hot

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
)

func openOnDisk(b *testing.B) *Log {
	l, err := Open(b.TempDir(), Options{Shared: newShared(vfs.OS(), 64), Settings: settings.Defaults()})
	check(b, err)
	b.Cleanup(func() { l.Close() })
	return l
}

// BenchmarkAppend has a plain write to a new file beside each size, as the machine's limit.
func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{100, 16 << 10, 1 << 20} {
		batch := batchOf(string(make([]byte, size)), 1)
		b.Run(fmt.Sprint(size, "B/log"), func(b *testing.B) {
			l := openOnDisk(b)
			b.SetBytes(int64(len(batch)))
			b.ReportAllocs()
			for b.Loop() {
				_, err := l.Append(0, batch)
				check(b, err)
			}
		})
		b.Run(fmt.Sprint(size, "B/plain"), func(b *testing.B) {
			f, err := os.Create(filepath.Join(b.TempDir(), "plain"))
			check(b, err)
			defer f.Close()
			b.SetBytes(int64(len(batch)))
			for b.Loop() {
				_, err := f.Write(batch)
				check(b, err)
			}
		})
	}
}

func BenchmarkAppendAndSync(b *testing.B) {
	for _, perCore := range []int{1, 32} {
		b.Run(fmt.Sprint(perCore, " writers a core"), func(b *testing.B) {
			l := openOnDisk(b)
			b.SetParallelism(perCore)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for batch := batchOf(string(make([]byte, 1<<10)), 1); pb.Next(); {
					a, err := l.Append(0, batch)
					if err == nil {
						err = l.Sync(a.End)
					}
					if err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}

func BenchmarkRead(b *testing.B) {
	const batches = 200_000
	l := openOnDisk(b)
	(&fixture{Log: l, t: b}).fill(batches)
	for _, last := range []int64{50, batches} {
		b.Run(fmt.Sprint("among the last ", last), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				span, _, err := l.Read(batches-1-rand.Int64N(last), noLimit, 1<<20)
				check(b, err)
				span.Release()
			}
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	shared, root := newShared(vfs.OS(), 64), b.TempDir()
	open := func(b *testing.B, name string) {
		l, err := Open(filepath.Join(root, name), Options{Shared: shared, Settings: settings.Defaults()})
		check(b, err)
		check(b, l.Close())
	}
	b.Run("new", func(b *testing.B) {
		for b.Loop() {
			open(b, fmt.Sprint(rand.Uint64()))
		}
	})
	b.Run("closed cleanly", func(b *testing.B) {
		for b.Loop() {
			open(b, "again")
		}
	})
}
