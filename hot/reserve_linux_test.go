package hot

import (
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

func TestReservedBlocksAreCountedAndGivenBack(t *testing.T) {
	const slack = 128 << 10 // the last block, and the file system's own
	dir := t.TempDir()
	shared := &Shared{FS: vfs.OS(), Files: vfs.NewPool(vfs.OS(), 16), Logger: slog.New(slog.DiscardHandler), Used: new(atomic.Int64)}
	l, err := Open(dir, Options{Shared: shared, Settings: settings.Defaults()})
	check(t, err)
	defer l.Close()
	batch, err := record.Build(record.None, []record.Record{{Value: make([]byte, 8<<20)}})
	check(t, err)
	_, err = l.Append(0, batch)
	check(t, err)

	for _, rolled := range []bool{false, true} {
		var file syscall.Stat_t
		check(t, syscall.Stat(filepath.Join(dir, "00000000000000000000.log"), &file))
		taken, counted := file.Blocks*512, shared.Used.Load()
		if file.Size != int64(len(batch)) || taken > counted+slack || (counted < file.Size+slack) != rolled {
			t.Errorf("rolled %t: a file of %d bytes takes %d and counts for %d", rolled, file.Size, taken, counted)
		}
		check(t, l.Roll())
	}
}
