package verify

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
)

func TestSoundStoreIsLeftAlone(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.stocked(kept).stop()
		r := n.expect(false, 0, false)
		if c := r.Checked; len(r.Findings) > 0 || !r.DiskChecked || c.Partitions != 1 || c.SegmentObjects != 3 || c.LocalSegments != 4 || c.TailObjects != 1 {
			t.Fatalf("checked %+v:\n%s", c, describe(r))
		}
		record := string(n.bucket.Bytes(nodeKey(0)))
		if r := n.expect(true, 0, false); len(r.Repair.Actions) > 0 || string(n.bucket.Bytes(nodeKey(0))) != record {
			t.Fatalf("a repair with nothing to do did something:\n%s", describe(r))
		}
	})
}

func TestIndexesAreRebuilt(t *testing.T) {
	for _, suffix := range []string{".index", ".timeindex"} {
		withNode(t, func(t *testing.T, n *node) {
			n.stocked(settings.Overrides{"segment.bytes": "1KiB", "index.interval.bytes": "0"}).stop()
			sound, err := os.ReadFile(n.segment(3, suffix))
			succeed(t, err)
			n.flipFile(n.segment(3, suffix), 2)
			succeed(t, os.Remove(n.segment(6, suffix)))
			n.repair("00000000000000000003"+suffix, false)
			if n.state()[n.segment(3, suffix)] != string(sound) {
				t.Error("the rebuilt index differs from the original")
			}
			n.recovered(11)
		})
	}
}

func TestDiskIsHealedFromTheBucket(t *testing.T) {
	for name, base := range map[string]int64{"from a segment object": 3, "from the tail": 9} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(_ *testing.T, n *node) {
				n.stocked(kept).stop()
				damaged := n.flipFile(n.segment(base, ".log"), 100)
				n.repair(n.segment(base, ".log"), false)
				n.keepsAside(damaged)
				n.recovered(11)
			})
		})
	}
}

func TestSegmentFileIsMissingOrShort(t *testing.T) {
	for _, base := range []int64{3, 9} {
		for _, harm := range []func(string) error{os.Remove, func(name string) error { return os.Truncate(name, 300) }} {
			withNode(t, func(t *testing.T, n *node) {
				n.stocked(kept).stop()
				succeed(t, harm(n.segment(base, ".log")))
				n.repair("t-0", false)
				n.recovered(11)
			})
		}
	}
}

func TestRecordsInNeitherTierAreReported(t *testing.T) {
	unshipped := func(n *node) {
		n.stocked(kept).offline.Store(true)
		n.fill(4)
		n.crash()
	}
	withNode(t, func(_ *testing.T, n *node) {
		unshipped(n)
		damaged := n.flipFile(n.segment(12, ".log"), 400)
		n.reportsLoss(n.repair(n.segment(12, ".log"), true), Offsets{13, 14})
		n.keepsAside(damaged)
		n.recovered(15, 13)
	})
	withNode(t, func(t *testing.T, n *node) {
		unshipped(n)
		succeed(t, os.Truncate(n.segment(12, ".log"), 400))
		n.reportsLoss(n.repair("t-0", true), Offsets{13, -1})
		n.recovered(13)
	})
}

func TestDirectoryThatDoesNotOpenIsReportedAsALoss(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.withUnshipped()
		last := n.state()[n.segment(12, ".log")]
		succeed(t, os.WriteFile(n.segment(4, ".log"), nil, 0o600))
		n.reportsLoss(n.repair("overlaps", true), Offsets{11, -1})
		n.keepsAside([]byte(last))
		n.recovered(11)
	})
}

// The checkpoint has the mark by which a directory is known as the writer's.
func TestUnshippedRecordsOutliveALostCheckpoint(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.withUnshipped()
		succeed(t, os.Remove(filepath.Join(n.dir, "t-0", "tierlog.checkpoint")))
		n.flipFile(n.segment(3, ".log"), 400)
		n.repair(n.segment(3, ".log"), false)
		n.recovered(14)
	})
}

func TestTornWriteIsNoDamage(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.stocked(kept).crash()
		name := n.segment(9, ".log")
		succeed(t, os.WriteFile(name, []byte(n.state()[name]+"half a batch"), 0o600))
		if r := n.expect(false, 0, false); !strings.Contains(describe(r), "sets aside 12 bytes") {
			t.Fatal(describe(r))
		}
	})
}

// refusingFS creates no file in the partition's directory.
type refusingFS struct {
	vfs.FS
	errno syscall.Errno
}

func (r refusingFS) Open(name string, flag int) (vfs.File, error) {
	if flag&os.O_CREATE != 0 && filepath.Base(filepath.Dir(name)) == "t-0" {
		return nil, &os.PathError{Op: "open", Path: name, Err: r.errno}
	}
	return r.FS.Open(name, flag)
}

func TestLackOfRoomOrRightsSetsNothingAside(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EACCES, syscall.EMFILE} {
		t.Run(errno.Error(), func(t *testing.T) {
			withNode(t, func(t *testing.T, n *node) {
				n.withUnshipped()
				succeed(t, os.Remove(n.segment(3, ".log")))
				options, err := n.options.Resolved()
				succeed(t, err)
				options.FS = refusingFS{options.FS, errno}
				if r, err := Run(n.context(), Options{Node: options, Repair: true}); !errors.Is(err, errno) {
					t.Errorf("the repair ended with %v:\n%s", err, describe(r))
				}
				n.expect(true, 0, false)
				n.recovered(14)
			})
		})
	}
}

func TestObjectIsHealedFromTheDisk(t *testing.T) {
	for _, position := range []int{0, 40, -200, -120, -1} {
		withNode(t, func(_ *testing.T, n *node) {
			key := n.stocked(kept).stop().keys(objectSuffix)[1]
			damaged := n.flipObject(key, position)
			n.repair(key, false)
			n.keepsAside(damaged)
			n.recovered(11)
		})
	}
	for i := range 3 {
		withNode(t, func(_ *testing.T, n *node) {
			key := n.stocked(kept).stop().keys(objectSuffix)[i]
			n.remove(key)
			n.repair(key, false)
			n.recovered(11)
		})
	}
}

func TestObjectWithNoOtherCopy(t *testing.T) {
	withNode(t, func(_ *testing.T, n *node) {
		key := n.stocked(evicted).stop().keys(objectSuffix)[0]
		n.remove(key)
		n.reportsLoss(n.repair(key, true), Offsets{0, 3})
		n.recovered(11, 0, 1, 2)
	})
	for _, section := range []string{"CHNK", "DESC", "FOOT"} {
		withNode(t, func(_ *testing.T, n *node) {
			key := n.stocked(evicted).stop().keys(objectSuffix)[1]
			n.flipObject(key, strings.Index(string(n.bucket.Bytes(key)), section)+10)
			n.repair(key, false)
			n.recovered(11)
		})
	}
}

func TestLossThatWasRecordedWithoutTheDiskIsHealedWithIt(t *testing.T) {
	withNode(t, func(_ *testing.T, n *node) {
		key := n.stocked(kept).stop().keys(objectSuffix)[1]
		n.remove(key)
		n.twin().repair(key, true)
		n.repair("still holds", false)
		n.recovered(11)
	})
}

func TestManifestIsRebuilt(t *testing.T) {
	harms := map[string]func(n *node, key string){
		"missing": func(n *node, key string) { n.remove(key) },
		"corrupt": func(n *node, key string) { n.flipObject(key, 150) },
		"missing, with an object that cannot be described": func(n *node, key string) {
			n.remove(key)
			n.flipObject(n.keys(objectSuffix)[1], -1)
		},
	}
	for name, harm := range harms {
		for _, withDisk := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/disk=%t", name, withDisk), func(t *testing.T) {
				withNode(t, func(_ *testing.T, n *node) {
					key := n.stocked(evicted).stop().keys(manifestName)[0]
					if harm(n, key); !withDisk {
						n = n.twin()
					}
					n.repair(key, false)
					n.recovered(11)
				})
			})
		}
	}
}

func TestObjectsLostWithTheManifestComeBackFromTheDisk(t *testing.T) {
	for _, lost := range [][]int{{0}, {0, 1}, {1}, {2}, {0, 2}, {0, 1, 2}} {
		t.Run(fmt.Sprint(lost), func(t *testing.T) {
			withNode(t, func(_ *testing.T, n *node) {
				key := n.stocked(kept).stop().keys(manifestName)[0]
				objects := n.keys(objectSuffix)
				n.remove(key)
				for _, i := range lost {
					n.remove(objects[i])
				}
				n.expect(true, 0, false)
				n.recovered(11)
			})
		})
	}
}

func TestManifestThatWentBackIsRebuilt(t *testing.T) {
	for _, withDisk := range []bool{true, false} {
		withNode(t, func(_ *testing.T, n *node) {
			key := n.stocked(evicted).keys(manifestName)[0]
			old := n.bucket.Bytes(key)
			n.fill(9)
			time.Sleep(time.Minute)
			n.stop().bucket.Set(key, old)
			if !withDisk {
				n = n.twin()
			}
			n.repair(key, false)
			n.keepsAside(old)
			n.recovered(20)
		})
	}
}

func TestDamagedPageIsRebuilt(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.options.CheckInterval = time.Hour // no merging
		n.stocked(settings.Overrides{"segment.bytes": "64", "local.retention.bytes": "0", "durability": "page-cache"})
		end := int64(11)
		// One segment at a time, so that no later commit has replaced the first page.
		for ; len(n.keys("/pages/")) == 0; end++ {
			n.fill(1)
			n.ship()
		}
		page := n.stop().keys("/pages/")[0]
		n.flipObject(page, -8) // in gzip's checksum: a flip in the stream can unpack to the same bytes
		n.repair(page, false)
		n.twin().start().holds(end)
	})
}

func TestTiersThatDisagreeAreReported(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.stocked(kept).stop()
		time.Sleep(time.Hour) // for other timestamps
		other := newNode(t, membucket.New()).stocked(kept).stop()
		foreign := other.state()[other.segment(3, ".log")]
		succeed(t, os.WriteFile(n.segment(3, ".log"), []byte(foreign), 0o600))
		n.repair("other records", false)
		n.keepsAside([]byte(foreign))
		n.recovered(11)
	})
}

func TestOldDiskHealsOnlyWhatItAgreesOn(t *testing.T) {
	withNode(t, func(t *testing.T, old *node) {
		old.stocked(kept).offline.Store(true)
		old.fill(5)
		old.crash()
		n := old.twin().start()
		n.fill(5)
		time.Sleep(time.Minute)
		objects := n.stop().keys(objectSuffix)
		n.remove(objects[1], objects[4])
		old.reportsLoss(old.repair(objects[1], true), Offsets{12, 15})
		if _, err := os.Stat(filepath.Join(old.dir, "t-0")); err != nil {
			t.Error(err)
		}
		n.repair("still holds", false)
		n.recovered(16)
	})
}
