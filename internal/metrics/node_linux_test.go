package metrics

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestStorageReadsCountOnlyPageCacheMisses(t *testing.T) {
	data := bytes.Repeat([]byte(rand.Text()), 1<<19)
	file, err := os.Create(filepath.Join(t.TempDir(), "segment"))
	must(t, err)
	defer file.Close()
	var volume unix.Statfs_t
	must(t, unix.Fstatfs(int(file.Fd()), &volume))
	if volume.Type != unix.EXT4_SUPER_MAGIC && volume.Type != unix.XFS_SUPER_MAGIC {
		t.Skip("the temporary directory is not on ext4 or XFS, so it may have no disk behind it")
	}
	_, err = file.Write(data)
	must(t, err)
	must(t, file.Sync())

	m := New("")
	missedShare := func() float64 {
		const name = "tierlog_storage_read_bytes_total"
		before := scraped(t, m)[name]
		_, err := file.ReadAt(data, 0)
		must(t, err)
		return (scraped(t, m)[name] - before) / float64(len(data))
	}
	warm := missedShare()
	must(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	if cold := missedShare(); warm > 0.5 || cold < 0.5 {
		t.Errorf("%.2f of a cached file and %.2f of a dropped one count as read from the disk", warm, cold)
	}
}
