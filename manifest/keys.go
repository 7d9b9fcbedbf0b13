package manifest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"path"
	"strconv"
	"strings"
)

// Names of objects within a partition's folder.
const (
	manifestName  = "manifest.json"
	pagePrefix    = "pages/"
	asidePrefix   = "aside/"
	segmentSuffix = ".log.zst"
)

// folder returns the prefix of every key of the partition.
func (o Options) folder() string {
	return fmt.Sprintf("topics/%s/%d/", o.Topic, o.Partition)
}

// segmentName is what the key of a segment object says about it. That is
// enough to choose among overlapping objects without a manifest or a clock.
type segmentName struct {
	base int64
	// epoch and serial order all keys ever issued for the partition.
	epoch, serial int64
	// logStart is the committed log start when the key was issued.
	logStart int64
}

// unique returns a name that has never been used.
func (n segmentName) unique() string {
	return fmt.Sprintf("%020d-%d-%x_%x_%s%s", n.base, n.epoch, n.serial, n.logStart, rand.Text()[:8], segmentSuffix)
}

func (n segmentName) compareAge(other segmentName) int {
	return cmp.Or(cmp.Compare(n.epoch, other.epoch), cmp.Compare(n.serial, other.serial))
}

func parseSegmentName(name string) (n segmentName, ok bool) {
	if !strings.HasSuffix(name, segmentSuffix) {
		return n, false
	}
	_, err := fmt.Sscanf(strings.ReplaceAll(name, "_", " "), "%d-%d-%x %x ", &n.base, &n.epoch, &n.serial, &n.logStart)
	return n, err == nil && min(n.base, n.epoch, n.serial, n.logStart) >= 0
}

func newPageName(epoch int64) string {
	return fmt.Sprintf("%s%d-%s", pagePrefix, epoch, rand.Text()[:16])
}

// KeyEpoch returns the writer epoch in the key of a segment object or a page.
// It reports false for any other key.
func KeyEpoch(key string) (int64, bool) {
	dir, name := path.Split(key)
	if n, ok := parseSegmentName(name); ok {
		return n.epoch, true
	}
	digits, _, found := strings.Cut(name, "-")
	epoch, err := strconv.ParseInt(digits, 10, 64)
	if !found || err != nil || !strings.HasSuffix("/"+dir, "/"+pagePrefix) {
		return 0, false
	}
	return epoch, true
}
