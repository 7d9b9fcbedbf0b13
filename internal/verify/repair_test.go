package verify

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// TestRepairCanBeInterruptedAnywhere ends a repair at its first write to the
// bucket, then the next one at its second, and so on until one finishes.
func TestRepairCanBeInterruptedAnywhere(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		n.withUnshipped()
		objects := n.keys(objectSuffix)
		n.flipObject(objects[0], 40)
		n.flipFile(n.segment(3, ".log"), 100)
		n.flipObject(n.keys("tail/")[0], 30)
		n.remove(objects[2], nodeKey(0), catalogKey, n.keys(manifestName)[0])
		for limit := int64(1); ; limit++ {
			ctx, interrupt := context.WithCancel(n.context())
			var writes atomic.Int64
			options := n.options
			options.Bucket = n.bucket.Connect(func(r membucket.Request) membucket.Fault {
				if r.Op != membucket.Put || writes.Add(1) < limit {
					return membucket.Fault{}
				}
				interrupt()
				return membucket.Fault{Err: context.Canceled, Applied: limit%2 == 0}
			})
			_, err := Run(ctx, Options{Node: options, Repair: true})
			interrupt()
			if err == nil {
				break
			} else if writes.Load() < limit || limit == 100 {
				t.Fatalf("run %d: %v", limit, err)
			}
		}
		n.recovered(14)
	})
}

func TestCompactedAndTrimmedLogs(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		_, err := n.start().CreateTopic("t", settings.Overrides{"segment.bytes": "1KiB", "cleanup.policy": "compact,delete", "min.cleanable.dirty.ratio": "0"}, false)
		succeed(t, err)
		for round := range 8 {
			var batch []engine.Outgoing
			for i := range 5 {
				batch = append(batch, engine.Outgoing{Record: record.Record{Key: fmt.Append(nil, (round*3+i)%17), Value: []byte(numbered(0))}})
			}
			_, err = n.Append(n.context(), n.topic(), batch, true)
			succeed(t, err)
			_, err = n.topic().Partitions[0].Trim(n.context(), int64(round))
			succeed(t, err)
			time.Sleep(40 * time.Second)
			n.stop().expect(false, 0, false)
			n.start()
		}
		read := func(n *node) (offsets string) {
			for r, err := range n.topic().Partitions[0].Records(n.context(), tiering.Query{From: 7, Epoch: -1, To: -1}) {
				succeed(t, err)
				offsets += fmt.Sprint(r.Offset, " ")
			}
			return offsets
		}
		want := read(n)
		key := n.stop().keys(manifestName)[0]
		n.remove(key)
		n.repair(key, false)
		if got := read(n.twin().start()); got != want {
			t.Errorf("the rebuilt log has the offsets %s, want %s", got, want)
		}
	})
}
