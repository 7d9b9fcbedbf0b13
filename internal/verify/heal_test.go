package verify

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/remote"
)

// fillSlowly gives each record a later timestamp than the one before, and returns them.
func (n *node) fillSlowly(count int) (timestamps []int64) {
	for range count {
		time.Sleep(10 * time.Millisecond)
		timestamps = append(timestamps, time.Now().UnixMilli())
		n.fill(1)
	}
	return timestamps
}

// findsByTime checks that no search passes over a lost offset, and that only those for one, or for the offset after one, fail.
func (n *node) findsByTime(timestamps []int64, lost ...int64) {
	n.t.Helper()
	for i, ts := range timestamps {
		offset := int64(i)
		r, found, err := n.topic().Partitions[0].OffsetForTime(n.context(), ts)
		_, damaged := errors.AsType[*remote.DamageError](err)
		if damaged && (slices.Contains(lost, offset) || slices.Contains(lost, offset-1)) {
			continue
		}
		if err != nil || !found || r.Offset != offset {
			n.t.Errorf("the search for the time of offset %d gave offset %d, found=%t: %v", offset, r.Offset, found, err)
		}
	}
}

func TestSearchByTimeMeetsALostObject(t *testing.T) {
	for _, manifestToo := range []bool{false, true} {
		withNode(t, func(t *testing.T, n *node) {
			_, err := n.start().CreateTopic("t", evicted, false)
			succeed(t, err)
			timestamps := n.fillSlowly(11)
			n.ship()
			lost := n.stop().keys(objectSuffix)[2:3]
			if manifestToo {
				lost = append(lost, n.keys(manifestName)...)
			}
			n.remove(lost...)
			n.reportsLoss(n.repair(lost[len(lost)-1], true), Offsets{6, 9})
			n.start().findsByTime(timestamps, 6, 7, 8)
		})
	}
}

func TestSearchByTimeMeetsTheLostEndOfASegment(t *testing.T) {
	// Only the checkpoint knows the timestamps of what is damaged.
	for _, checkpointToo := range []bool{false, true} {
		withNode(t, func(t *testing.T, n *node) {
			_, err := n.start().CreateTopic("t", kept, false)
			succeed(t, err)
			timestamps := n.fillSlowly(3)
			n.ship()
			n.offline.Store(true)
			timestamps = append(timestamps, n.fillSlowly(8)...)
			n.crash()
			n.flipFile(n.segment(6, ".log"), -10)
			if checkpointToo {
				succeed(t, os.Remove(filepath.Join(n.dir, "t-0", "tierlog.checkpoint")))
			}
			n.reportsLoss(n.repair(n.segment(6, ".log"), true), Offsets{8, 9})
			n.start().findsByTime(timestamps, 8)
		})
	}
}
