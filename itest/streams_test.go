package itest

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// The second run has an empty state directory, so its counts are right only if it restores its
// store from the changelog in the remote tier, and resumes from the committed offsets.
func TestStreamsWordCount(t *testing.T) {
	t.Parallel()
	testbed.Installed(t, "jars/kafka")
	b := dialBroker(t, startBroker(t))
	b.createTopic("lines", 2)
	b.createTopic("counts", 2)

	want := map[string]int{}
	for _, text := range []string{
		"the disk is small\nthe bucket is large\nthe log is one log",
		"the disk is gone\nthe log is whole",
	} {
		var records []*kgo.Record
		for line := range strings.SplitSeq(text, "\n") {
			records = append(records, &kgo.Record{Topic: "lines", Key: []byte(line), Value: []byte(line)})
			for word := range strings.FieldsSeq(line) {
				want[word]++
			}
		}
		b.produce(records)
		b.awaitEviction("lines")

		app := testbed.Start(t, testbed.JavaProgram(t, testbed.KafkaJars, clientSource("WordCount.java"), b.addr, "lines", "counts", t.TempDir()))
		app.Await(func() error {
			got := map[string]int{}
			for _, r := range b.fetch("counts") {
				count, err := strconv.Atoi(string(r.Value))
				mustSucceed(t, err)
				got[string(r.Key)] = count
			}
			if !maps.Equal(got, want) {
				return fmt.Errorf("the counts are %v, want %v", got, want)
			}
			return nil
		})
		app.Terminate()
		b.awaitEviction("word-count-KSTREAM-AGGREGATE-STATE-STORE-0000000003-changelog")
	}
}
