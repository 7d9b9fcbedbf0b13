package itest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/record"
)

// A history is all that clients and disks showed of one topic.
type history struct {
	// log is the whole topic, as it is read at the end.
	log []entry
	// acked was acknowledged to producers, and read was given to a consumer group, in any order.
	acked, read []entry
	copies      []replicaCopy
}

// A replicaCopy is the committed batches that a node's segment files held at one time.
type replicaCopy struct {
	node, partition int32
	batches         []storedBatch
}

type storedBatch struct {
	base, end int64
	digest    [sha256.Size]byte
}

type place struct {
	partition int32
	offset    int64
}

// check returns the first fault, which its message begins by naming. If there is none, it
// returns how many offsets it could compare on every node's disk.
func (h history) check() (compared int, err error) {
	if err := audit(h.log, h.acked); err != nil {
		return 0, err
	}
	if err := h.checkReads(); err != nil {
		return 0, err
	}
	return h.checkCopies()
}

func (h history) checkReads() error {
	unread, stored := map[place]entry{}, map[place]entry{}
	for _, e := range h.log {
		unread[place{e.partition, e.offset}], stored[place{e.partition, e.offset}] = e, e
	}
	for _, e := range h.read {
		at := place{e.partition, e.offset}
		if got, ok := stored[at]; !ok {
			return fmt.Errorf("withdrawn: %v was read, and is not in the log", e)
		} else if got != e {
			return fmt.Errorf("two values: %v was read, and so was %v", e, got)
		}
		delete(unread, at)
	}
	for _, e := range unread {
		return fmt.Errorf("skipped: the group did not get %d records, among them %v", len(unread), e)
	}
	return nil
}

func (h history) checkCopies() (compared int, err error) {
	type holding struct {
		batch storedBatch
		nodes []int32
	}
	held := map[place]holding{}
	for _, c := range h.copies {
		for i, batch := range c.batches {
			if i > 0 && c.batches[i-1].end != batch.base {
				return 0, fmt.Errorf("hole: in partition %d of node %d, offset %d follows %d", c.partition, c.node, batch.base, c.batches[i-1].end-1)
			}
			for offset := batch.base; offset < batch.end; offset++ {
				at := place{c.partition, offset}
				first, ok := held[at]
				if ok && first.batch != batch {
					return 0, fmt.Errorf("diverged: offset %d of partition %d differs between node %d and nodes %v", offset, c.partition, c.node, first.nodes)
				}
				if !slices.Contains(first.nodes, c.node) {
					if held[at] = (holding{batch, append(first.nodes, c.node)}); len(held[at].nodes) == clusterNodes {
						compared++
					}
				}
			}
		}
	}
	return compared, nil
}

// readCopy returns the batches in a running node's directory up to an acknowledged record. It fails
// unless that record is there: until then the files may end in what a new leader is about to cut off.
func readCopy(dir string, last entry) ([]storedBatch, error) {
	names, err := filepath.Glob(filepath.Join(dir, "*.log"))
	if err != nil {
		return nil, err
	}
	var batches []storedBatch
	// Going backwards, whatever is read after the record is final, and eviction leaves no hole.
	for _, name := range slices.Backward(names) {
		data, err := os.ReadFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return nil, err
		}
		for _, batch := range slices.Backward(slices.Collect(wholeBatches(data))) {
			if batches != nil || batchHolds(batch, last) {
				batches = append(batches, storedBatch{batch.BaseOffset(), batch.EndOffset(), sha256.Sum256(batch)})
			}
		}
	}
	if batches == nil {
		return nil, fmt.Errorf("%s lacks %v", dir, last)
	}
	slices.Reverse(batches)
	return batches, nil
}

func batchHolds(batch record.Batch, e entry) bool {
	if batch.BaseOffset() > e.offset || batch.EndOffset() <= e.offset {
		return false
	}
	for r, err := range batch.Records() {
		if err == nil && r.Offset == e.offset {
			return string(r.Key) == e.key
		}
	}
	return false
}

// expectCheckerToNotice doctors a sound history in each way that a cluster could go wrong.
func expectCheckerToNotice(t *testing.T, sound history) {
	t.Helper()
	// These are the places in the log of one producer's first two records in one partition.
	first := slices.IndexFunc(sound.log, func(e entry) bool { return e == sound.acked[0] })
	producer, _, _ := strings.Cut(sound.log[first].key, " ")
	second := first + 1 + slices.IndexFunc(sound.log[first+1:], func(e entry) bool {
		return e.partition == sound.log[first].partition && strings.HasPrefix(e.key, producer+" ")
	})
	last := len(sound.log) - 1
	beyond := entry{sound.log[last].partition, sound.log[last].offset + 1, sound.log[last].message}
	longest := slices.MaxFunc(sound.copies, func(a, b replicaCopy) int { return len(a.batches) - len(b.batches) })

	for fault, doctor := range map[string]func(h *history, extra *replicaCopy){
		"lost":       func(h *history, _ *replicaCopy) { h.log = h.log[:last] },
		"duplicated": func(h *history, _ *replicaCopy) { h.log = append(h.log, beyond) },
		"reordered": func(h *history, _ *replicaCopy) {
			h.log[first].message, h.log[second].message = h.log[second].message, h.log[first].message
		},
		"changed":    func(h *history, _ *replicaCopy) { h.log[first].value += "!" },
		"gap":        func(h *history, _ *replicaCopy) { h.log = slices.Delete(h.log, first, first+1) },
		"withdrawn":  func(h *history, _ *replicaCopy) { h.read = append(h.read, beyond) },
		"two values": func(h *history, _ *replicaCopy) { h.read = append(h.read, entry{beyond.partition, 0, message{}}) },
		"skipped": func(h *history, _ *replicaCopy) {
			h.read = slices.DeleteFunc(h.read, func(e entry) bool { return e == h.log[second] })
		},
		"diverged": func(_ *history, extra *replicaCopy) { extra.batches[1].digest[0]++ },
		"hole":     func(_ *history, extra *replicaCopy) { extra.batches = slices.Delete(extra.batches, 1, 2) },
	} {
		h := history{slices.Clone(sound.log), sound.acked, slices.Clone(sound.read), slices.Clone(sound.copies)}
		extra := replicaCopy{(longest.node + 1) % clusterNodes, longest.partition, slices.Clone(longest.batches)}
		doctor(&h, &extra)
		h.copies = append(h.copies, extra)
		if _, err := h.check(); err == nil || !strings.HasPrefix(err.Error(), fault+":") {
			t.Errorf("a history with the fault %q: got %v", fault, err)
		}
	}
}

func TestClusterCheckerFindsEachFault(t *testing.T) {
	var h history
	var file []byte
	for offset := range int64(4) {
		e := entry{offset: offset, message: message{key: fmt.Sprint("producer ", offset)}}
		batch, err := record.Build(record.None, []record.Record{{Key: []byte(e.key)}})
		mustSucceed(t, err)
		batch.Place(offset, 0)
		h.log, file = append(h.log, e), append(file, batch...)
	}
	h.acked, h.read = h.log, slices.Concat(h.log[:2], h.log)
	dir := t.TempDir()
	copyOf := func(node int32, file []byte, last entry) (replicaCopy, error) {
		mustSucceed(t, os.WriteFile(filepath.Join(dir, "00000000000000000000.log"), file, 0o600))
		batches, err := readCopy(dir, last)
		return replicaCopy{node, 0, batches}, err
	}
	for node := range int32(clusterNodes) {
		c, err := copyOf(node, file, h.log[2])
		mustSucceed(t, err)
		h.copies = append(h.copies, c)
	}
	if compared, err := h.check(); err != nil || compared != 3 {
		t.Fatalf("a sound history: compared %d offsets, want 3: %v", compared, err)
	}
	expectCheckerToNotice(t, h)

	if _, err := copyOf(0, file, entry{offset: 2, message: message{key: "another"}}); err == nil {
		t.Error("a copy was taken from a replica that holds another record")
	}
	record.Batch(file).Place(0, 1)
	c, err := copyOf(0, file, h.log[2])
	mustSucceed(t, err)
	h.copies[0] = c
	if _, err := h.check(); err == nil || !strings.HasPrefix(err.Error(), "diverged:") {
		t.Errorf("a file with a batch of another epoch: got %v", err)
	}
}
