package retention

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// putLarge commits an object too large to rewrite for a few records: those
// given, then 20 with keys of their own.
func (r *rig) putLarge(specs ...string) remote.Segment {
	for i := range 20 {
		specs = append(specs, fmt.Sprintf("large%d.%d=%s", len(r.history), i, strings.Repeat("v", cheapObjectBytes/16)))
	}
	return r.put(specs...)
}

func (r *rig) has(offset int64) bool {
	all, _ := r.read()
	return slices.ContainsFunc(all, func(row row) bool { return row.offset == offset })
}

func TestKeylessEmptyAndNull(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put("?a", "=1", "?a", "=2", "k=1", "k=", "?"+null)
		r.runAfter(0)
		r.runAfter(2 * day)
		r.wantOffsets(0, 2, 3, 5, 6)
	})
}

func TestTombstoneOutlastsItsValuesAndTheLocalTier(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put("k=1", "other=1")
		last := r.put("k")
		r.runAfter(10 * day)
		r.wantOffsets(1, 2)
		r.restart()
		r.runAfter(day - time.Second)
		r.wantOffsets(1, 2)

		time.Sleep(time.Second)
		r.must(r.compactor.Run(r.Context(), r.partition, r.settings, last.Base))
		r.wantOffsets(1, 2)
		r.runAfter(0)
		r.wantOffsets(1)
		r.check()
	})
}

func TestTombstonesGoUnderSteadyDeletes(t *testing.T) {
	withRig(t, func(r *rig) {
		const every = 4 * time.Hour
		perDelay := int(r.settings.DeleteRetention / every)
		for i := range 30 {
			r.put(fmt.Sprint("k", i))
			r.runAfter(0)
			if n := len(r.check()); n < min(i+1, perDelay) || n > 2*perDelay {
				r.Fatalf("%d of %d tombstones are left", n, i+1)
			}
			time.Sleep(every)
		}
	})
}

func TestOnlyObjectsThatPayAreRewritten(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.SegmentBytes = cheapObjectBytes
		first := r.putLarge("k=1")
		second := r.putLarge("heavy=" + strings.Repeat("v", cheapObjectBytes/4))
		r.put("k=2", "heavy=2")
		r.runAfter(0)
		if now := r.segments(); now[0] != first || now[1].Key == second.Key {
			r.Fatalf("the objects are %v", now)
		}

		// The value that was left behind must not outlive the key's tombstone.
		r.put("k=3", "k")
		r.runAfter(0)
		if r.has(0) {
			r.Fatal("a deleted value was left in an object")
		}
		r.wantSettled()
	})
}

func TestDamageHoldsBackLaterTombstones(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.SegmentBytes = 1
		r.put("early=1", "early")
		damaged := r.put("k=1")
		r.put("k", "other=1", "other=2")
		r.flip(damaged)
		for range 3 {
			if damage, ok := errors.AsType[*remote.DamageError](r.run()); !ok || damage.Key != damaged.Key {
				r.Fatalf("Run reported %v", damage)
			}
			r.runAfter(time.Minute)
			time.Sleep(day)
		}
		r.wantOffsets(3, 5)

		r.flip(damaged)
		r.check()
		r.wantSettled()
		r.wantOffsets(5)
	})
}

// The caller evicts below Compacted, and the disk may hold the only good copy.
func TestCompactedStopsAtDamageThatTheDiskCanRepair(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.SegmentBytes = 1
		evicted := r.put("a=1")
		r.put("b=1", "b=2")
		damaged := r.put("k=1")
		last := r.put("c=1", "c=2")
		r.flip(evicted)
		r.flip(damaged)
		for _, c := range []struct{ localStart, compacted int64 }{{evicted.End, damaged.Base}, {damaged.End, last.End}} {
			err := r.compactor.Run(r.Context(), r.partition, r.settings, c.localStart)
			if _, ok := errors.AsType[*remote.DamageError](err); !ok {
				r.Fatalf("Run reported %v", err)
			}
			if got := r.partition.View().Compacted; got != c.compacted {
				r.Fatalf("with the disk from offset %d, compacted to %d, want %d", c.localStart, got, c.compacted)
			}
			r.wantOffsets(2, 5)
			time.Sleep(damageRetry)
		}
	})
}

func TestCompactionGoesAroundDamagedProducerState(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.SegmentBytes = 1
		r.put("k=1")
		r.producers = snapshotOf(0)
		newest := r.put("k=2")
		data := slices.Clone(r.store.Bytes(newest.Key))
		data[newest.TableAt-1] ^= 1
		r.store.Set(newest.Key, data)

		if damage, ok := errors.AsType[*remote.DamageError](r.run()); !ok || damage.Key != newest.Key {
			r.Fatalf("Run reported %v", damage)
		}
		r.wantOffsets(1)
		if _, ends := r.read(); !slices.Equal(ends, []int64{1, 2}) {
			r.Fatalf("batches end at %v, without the producer's last", ends)
		}
	})
}

// The horizon is wrong about the value being gone, and damage strikes between
// the survey and the rewrite.
func TestTombstoneStaysIfItsValueCannotBeRemoved(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.SegmentBytes = 1
		holder := r.put("k=1", "other=1")
		r.put("k", "x=1", "x=2")
		r.must(r.partition.SetCleaning(manifest.Cleaning{Compacted: 5, Horizons: []manifest.Horizon{{Offset: 5}}}))
		reads := 0
		r.setHook(func(req membucket.Request) membucket.Fault {
			if req.Key == holder.Key && req.Pos == holder.TableAt {
				if reads++; reads == 2 {
					r.flip(holder)
				}
			}
			return membucket.Fault{}
		})
		if _, ok := errors.AsType[*remote.DamageError](r.run()); !ok {
			r.Fatal("the damage was not reported")
		}
		r.flip(holder)
		r.wantOffsets(0, 1, 2, 4)
	})
}

func TestRebuildKeepsExpiredValuesOut(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.SegmentBytes = 1
		r.put("k=1")
		r.put("k", "other=1")
		r.must(r.partition.Trim(1))
		r.wantSettled()
		r.loseManifest()
		r.wantOffsets(2)
	})
}

func TestRewriteKeepsWhatProducersAndReadersNeed(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.put("a=1", "a=2")
		time.Sleep(time.Hour)
		r.restart()
		r.producers = snapshotOf(1)
		last := r.put("a=3", "a")
		r.wantSettled()

		_, ends := r.read()
		now := r.segments()
		if len(now) != 1 || !slices.Equal(ends, []int64{2, 4}) || now[0].FirstAppend != first.FirstAppend || now[0].LastAppend != last.LastAppend {
			r.Fatalf("objects %v with batches that end at %v", now, ends)
		}
		producers, err := remote.Producers(r.Context(), r.options.Client, now[0])
		r.must(err)
		_, epochs, err := remote.Describe(r.Context(), r.options.Client, remote.Object{Key: now[0].Key, Size: now[0].Size})
		if err != nil || !bytes.Equal(producers, r.producers) || !slices.Equal(epochs, r.epochs) {
			r.Fatalf("producers %x, epochs %v, error %v", producers, epochs, err)
		}
	})
}

func TestDirtyRatio(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.MinCleanableDirtyRatio = 0.5
		r.put("a=1", "b=1", "c=1")
		r.runAfter(0)
		dirty := r.put("a=2", "b=2")
		r.runAfter(100 * day)
		r.wantOffsets(0, 1, 2, 3, 4)
		if got := DirtyBytes(r.partition.View()); got != dirty.LogBytes {
			r.Fatalf("%d dirty bytes, want %d", got, dirty.LogBytes)
		}
		r.put("a=3")
		r.runAfter(0)
		r.wantOffsets(2, 4, 5)

		// A deletion does not wait for the ratio.
		r.put("c")
		r.runAfter(day)
		r.runAfter(day)
		r.wantOffsets(4, 5)
	})
}

func TestMinCompactionLag(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.MinCompactionLag = time.Hour
		r.put("a=1", "a=2")
		r.runAfter(time.Hour - time.Second)
		r.wantOffsets(0, 1)
		r.put("a=3")
		r.runAfter(time.Second)
		r.wantOffsets(1, 2)
		r.runAfter(time.Hour)
		r.wantOffsets(2)
	})
}

func TestMaxCompactionLag(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.MinCleanableDirtyRatio, r.settings.MaxCompactionLag = 0.9, time.Hour
		r.putLarge("k=1")
		r.runAfter(0)
		r.put("k=2")
		r.runAfter(time.Hour - time.Second)
		early := !r.has(0)
		r.runAfter(time.Second)
		if early || r.has(0) {
			r.Fatal("the old value did not go at max.compaction.lag.ms")
		}
	})
}

func TestIdleRunMakesNoRequest(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.SegmentBytes, r.settings.MinCleanableDirtyRatio = 1, 0.99
		for i := range 40 {
			r.put(fmt.Sprintf("k%d=1", i))
			if i == 1 {
				r.runAfter(0)
			}
		}
		r.runAfter(0)
		// Another partition takes the cache's only place.
		other, err := manifest.Claim(r.Context(), manifest.Options{Client: r.options.Client, Pages: r.options.Pages, Partition: 1})
		r.must(err)
		own := r.partition
		r.partition = other
		for range 20 {
			r.put("k=1")
		}
		r.partition = own
		r.setHook(func(req membucket.Request) membucket.Fault {
			r.Errorf("an idle run made the request %v", req)
			return membucket.Fault{}
		})
		r.runAfter(10 * day)
	})
}

func TestTrimDuringCompaction(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.put("a=1", "b=1")
		r.put("a=2", "c=1", "c=2")
		var once atomic.Bool
		r.setHook(func(req membucket.Request) membucket.Fault {
			if req.Op == membucket.Put && once.CompareAndSwap(false, true) {
				if err := r.partition.Trim(first.End); err != nil {
					r.Error(err)
				}
			}
			return membucket.Fault{}
		})
		r.runAfter(0)
		r.check()
		r.runAfter(0)
		r.wantOffsets(2, 4)
	})
}

func TestScratchIsClearedAndMayFail(t *testing.T) {
	withRig(t, func(r *rig) {
		r.must(r.fs.MkdirAll("/scratch"))
		r.must(vfs.WriteFile(r.fs, "/scratch/keys-1", make([]byte, 100)))
		r.limits.MemoryBytes = minMemoryBytes
		r.restart()
		r.put(slices.Repeat([]string{"a=1", "b=1"}, 50)...)
		r.fs.FailWith(func(op memfs.Op, _ string) error {
			if op == memfs.OpWrite {
				return syscall.ENOSPC
			}
			return nil
		})
		if err := r.run(); !errors.Is(err, syscall.ENOSPC) || len(r.check()) != 100 {
			r.Fatalf("on a full disk Run returned %v", err)
		}
		r.fs.FailWith(func(memfs.Op, string) error { return nil })
		r.runAfter(0)
		r.wantOffsets(98, 99)
		if left, err := r.fs.List("/scratch"); err != nil || len(left) > 0 {
			r.Fatalf("scratch files %v, error %v", left, err)
		}
	})
}

// Time here is the bubble's, and passes only while the compactor waits.
func TestBackgroundWorkIsPaced(t *testing.T) {
	for name, c := range map[string]struct {
		limits   CompactorOptions
		min, max time.Duration
	}{
		"unlimited": {CompactorOptions{}, 0, 0},
		"bandwidth": {CompactorOptions{BytesPerSecond: 1 << 20}, 2 * time.Second, 4 * time.Second},
		"busy":      {CompactorOptions{Busy: func() bool { return true }}, 100 * time.Millisecond, time.Second},
	} {
		withRig(t, func(r *rig) {
			r.limits = c.limits
			r.restart()
			for range 3 {
				r.putLarge()
			}
			start := time.Now()
			r.runAfter(0)
			if took := time.Since(start); took < c.min || took > c.max || r.partition.View().Compacted == 0 {
				r.Errorf("%s: reading 3.75 MiB waited %v", name, took)
			}
		})
	}
}
