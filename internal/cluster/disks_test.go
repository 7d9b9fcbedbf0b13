package cluster_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

func TestAReplicaThatIsRebuildingItsDirectoryDoesNotLead(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		leader, followers := r.leader(), r.followers()
		r.Kill(followers[0])
		r.AwaitInSync()
		r.append(5)

		// It stays eligible, and gets as far as aligning its empty log.
		eligible := followers[1]
		r.Kill(eligible)
		r.must(r.Disk(eligible).RemoveAll("/data/events-0"))
		r.Disk(eligible).FailWith(func(op memfs.Op, name string) error {
			if op == memfs.OpWrite && strings.HasSuffix(name, ".log") {
				return syscall.ENOSPC
			}
			return nil
		})
		r.Start(eligible)
		time.Sleep(time.Second)
		r.Kill(leader)
		r.Disk(eligible).FailWith(nil)
		time.Sleep(5 * time.Second)

		r.Start(leader)
		r.AwaitInSync()
		r.expect()
	})
}
