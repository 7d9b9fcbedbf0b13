package itest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A message is a record before it is stored.
type message struct{ key, value string }

// messages returns n distinct messages. Each compresses well by itself, because some clients
// send a batch uncompressed when compression would not shrink it.
func messages(label string, n int) []message {
	all := make([]message, n)
	for i := range all {
		key := fmt.Sprintf("%s-%d", label, i)
		all[i] = message{key, key + strings.Repeat(" héllo wörld", 30)}
	}
	return all
}

// An entry is a record and its place in a topic.
type entry struct {
	partition int32
	offset    int64
	message
}

func (e entry) String() string {
	return fmt.Sprintf("partition %d offset %d %q=%.40q", e.partition, e.offset, e.key, e.value)
}

func entryOf(r *kgo.Record) entry {
	return entry{r.Partition, r.Offset, message{string(r.Key), string(r.Value)}}
}

func entriesOf(records []*kgo.Record) []entry {
	entries := make([]entry, len(records))
	for i, r := range records {
		entries[i] = entryOf(r)
	}
	return entries
}

// parseEntries reads lines of partition, offset, key and value, separated by tabs.
func parseEntries(t *testing.T, output string) []entry {
	t.Helper()
	var entries []entry
	for line := range strings.Lines(output) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(fields) != 4 {
			t.Fatalf("not a record: %q", line)
		}
		partition, err := strconv.ParseInt(fields[0], 10, 32)
		mustSucceed(t, err)
		offset, err := strconv.ParseInt(fields[1], 10, 64)
		mustSucceed(t, err)
		entries = append(entries, entry{int32(partition), offset, message{fields[2], fields[3]}})
	}
	return entries
}

// compareEntries describes the first difference. Order counts only within a partition.
func compareEntries(got, want []entry) error {
	byPartition := func(a, b entry) int { return cmp.Compare(a.partition, b.partition) }
	got = slices.SortedStableFunc(slices.Values(got), byPartition)
	want = slices.SortedStableFunc(slices.Values(want), byPartition)
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			return fmt.Errorf("got %d records, want %d; the first to differ is\n got %v\nwant %v", len(got), len(want), got[i], want[i])
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("got %d records, want %d", len(got), len(want))
	}
	return nil
}

func expectEntries(t *testing.T, got, want []entry) {
	t.Helper()
	mustSucceed(t, compareEntries(got, want))
}

func expectOffsets(t *testing.T, what string, got, want []int64) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// expectOutput fails the test unless each regular expression matches, with ^ and $ at each line.
func expectOutput(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Fatalf("nothing matches %q in:\n%s", pattern, output)
		}
	}
}
