package hot

import (
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

// holdSyncs makes each fsync of a .log wait until gate is closed, and counts them.
func (f *fixture) holdSyncs(gate <-chan struct{}) *atomic.Int64 {
	n := new(atomic.Int64)
	f.disk.FailWith(func(op memfs.Op, name string) error {
		if op == memfs.OpSync && strings.HasSuffix(name, logSuffix) {
			n.Add(1)
			<-gate
		}
		return nil
	})
	return n
}

func TestConcurrentSyncsShareAnFsync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, gate := newFixture(t, settings.Defaults()), make(chan struct{})
		fsyncs := f.holdSyncs(gate)
		var callers sync.WaitGroup
		for range 50 {
			a := f.put(batchOf("a", 1))
			callers.Go(func() {
				if err := f.Sync(a.End); err != nil || f.Bounds().Synced < a.End {
					t.Errorf("Sync(%d) returned %v at %+v", a.End, err, f.Bounds())
				}
			})
			synctest.Wait()
		}
		equal(t, "the synced point during the first fsync", f.Bounds().Synced, 0)
		close(gate)
		callers.Wait()
		equal(t, "the number of fsyncs", fsyncs.Load(), 2)
	})
}

func TestRollsAndReadsDoNotWaitForAnFsync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, gate := newFixture(t, testSettings()), make(chan struct{})
		fsyncs := f.holdSyncs(gate)
		batches := f.fill(11)
		synctest.Wait()
		equal(t, "fsyncs begun by the roll", fsyncs.Load(), 1)
		f.expect(append(batches, f.fill(20)...))
		close(gate)
		synctest.Wait()
		equal(t, "the synced point", f.Bounds().Synced, 31)
	})
}

func TestFlushSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := testSettings()
		s.FlushMessages, s.FlushInterval = 3, time.Second
		f := newFixture(t, s)
		f.fill(4)
		equal(t, "the synced point after flush.messages", f.Bounds().Synced, 3)
		time.Sleep(time.Second)
		synctest.Wait()
		equal(t, "the synced point after flush.ms", f.Bounds().Synced, 4)
		equal(t, "whether an idle log's timer runs", f.timer.Stop(), false)
	})
}

func TestFailedFsyncIsFinal(t *testing.T) {
	f := newFixture(t, testSettings())
	batches := f.fill(2)
	check(t, f.Sync(2))
	batches = append(batches, f.fill(1)...)
	f.failing(memfs.OpSync, logSuffix, syscall.EIO)
	refused(t, f.Sync(3), ErrFailed)
	f.disk.FailWith(nil)

	refused(t, f.Sync(3), syscall.EIO)
	_, err := f.Append(1, batchOf("a", 1))
	refused(t, err, ErrFailed)
	refused(t, f.SetLogStart(1), ErrFailed)
	refused(t, f.Roll(), ErrFailed)
	check(t, f.Sync(2))
	f.expect(batches)
	refused(t, f.Close(), ErrFailed)
}

func TestWritebackFollowsAppends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := &countingFS{FS: memfs.New(0)}
		l, err := Open(testDir, Options{Shared: newShared(disk, 3), Settings: settings.Defaults()})
		check(t, err)
		defer l.Close()
		b := batchOf(string(make([]byte, 1<<20)), 1)
		for range 9 {
			_, err := l.Append(0, b)
			check(t, err)
			synctest.Wait()
		}
		equal(t, "bytes on their way to the disk", disk.hinted.Load(), 2*writebackBytes)
	})
}
