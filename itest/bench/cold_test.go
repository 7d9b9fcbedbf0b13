package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const (
	segmentSuffix = ".log.zst"
	historyTopic  = "history"
	historyBytes  = 640 * mebibyte
	// defaultFetch is a Kafka consumer's max.partition.fetch.bytes.
	defaultFetch = mebibyte
)

// history is a node whose bucket holds a partition of segment objects.
type history struct {
	node *testbed.Node
	end  int64
}

func newHistory(b *testing.B, bucket testbed.Bucket) history {
	node := testbed.StartNode(b, bucket.Config("minio"))
	serverOf(b, node).create(historyTopic, 1, nil)
	_, end := serverOf(b, node).fill(historyTopic, historyBytes+mebibyte)
	node.Flush()
	return history{node, end - 16*batched.records} // the last batches are in the tail
}

// cold restarts the node with an empty disk.
func (h history) cold(b *testing.B) *server {
	h.node.Flush()
	h.node.Stop()
	h.node.Wipe()
	h.node.Start()
	s := serverOf(b, h.node)
	must(b, s.fetchBatch(h.end+15*batched.records))
	return s
}

// BenchmarkCold reads a partition that only the bucket holds, through the S3-like proxy.
func BenchmarkCold(b *testing.B) {
	bucket, proxy := behindProxy(b, s3proxy.S3Like())
	h := newHistory(b, bucket)
	end := h.end
	megabytes := float64(end/batched.records) * float64(len(batched.batch)) / megabyte

	b.Run("replay", func(b *testing.B) {
		raw, objects := newRawStore(b, bucket), bucket.Objects()
		results := inTurn(func() float64 {
			return megabytes / h.cold(b).together(historyTopic, 1, func(_ int, c *client) error { return c.consume(batched, 0, end, defaultFetch) })
		}, func() float64 { return raw.getRanges(objects) })
		report(b, row{"replay of an evicted partition, one consumer", "MB/s", results[0], "8 ranged GETs", results[1], atLeast(0.5)})
	})
	b.Run("seek", func(b *testing.B) {
		s, random := h.cold(b), rand.New(rand.NewPCG(1, 1))
		gets := func(offset int64) float64 {
			proxy.Reset()
			must(b, s.fetchBatch(offset))
			return float64(proxy.Count(http.MethodGet, segmentSuffix))
		}
		var first, again samples
		perSegment := 64 * mebibyte / int64(len(batched.batch)) * batched.records
		for base := int64(0); base+perSegment <= end; base += perSegment {
			first = append(first, gets(base+random.Int64N(perSegment/3)))
			again = append(again, gets(base+perSegment/2+random.Int64N(perSegment/3)))
		}
		report(b, row{workload: "first record at a random cold offset", unit: "GETs", ours: first, target: atMost(2)})
		report(b, row{workload: "the same with the chunk table cached", unit: "GETs", ours: again, target: atMost(1)})
	})
	b.Run("crowd", func(b *testing.B) {
		const readers = 200
		peaks := inTurn(func() float64 {
			s := h.cold(b)
			s.together(historyTopic, readers, func(i int, c *client) error {
				return c.consume(batched, end/readers*int64(i), end/readers*int64(i+1), defaultFetch)
			})
			return s.memory("VmHWM")
		})
		report(b, row{workload: "peak resident memory with 200 cold readers", unit: "MiB", ours: peaks[0], target: atMost(256)})
	})
}

// fetchBatch fetches the one batch of the history that holds an offset.
func (s *server) fetchBatch(offset int64) error {
	c := s.dial(historyTopic)
	defer c.Close()
	return c.consume(batched, offset, offset+1, 1)
}

// BenchmarkOffload times the upload of a backlog of incompressible segments. A partition's
// segments go one at a time, so a small one that the proxy holds keeps the uploader from
// reading any of the backlog before the clock starts.
func BenchmarkOffload(b *testing.B) {
	const segments, segmentBytes = 4, 64 * mebibyte
	bucket, proxy := behindProxy(b, s3proxy.Shape{})
	node := testbed.StartNode(b, bucket.Config("minio"), "remote: {max_lag: 24h}")
	s, raw := serverOf(b, node), newRawStore(b, bucket)
	results := inTurn(func() float64 {
		return s.withTopic(map[string]string{"segment.bytes": fmt.Sprint(mebibyte)}, func(topic string) float64 {
			held, release := context.WithCancel(b.Context())
			defer release()
			proxy.Reset()
			proxy.Inject(func(r *http.Request) s3proxy.Fault {
				if strings.HasSuffix(r.URL.Path, segmentSuffix) {
					<-held.Done()
				}
				return s3proxy.Fault{}
			})
			s.fill(topic, mebibyte+len(batched.batch))
			s.admin(func(ctx context.Context, admin *kadm.Client) error {
				altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "segment.bytes", Value: new(fmt.Sprint(segmentBytes))}}, topic)
				if err != nil {
					return err
				}
				return altered[0].Err
			})
			s.fill(topic, segments*segmentBytes+mebibyte)
			syscall.Sync()
			if begun := segmentsAskedFor(proxy); begun != 1 {
				b.Fatalf("%d uploads began before the clock, want only the small segment's", begun)
			}
			took := seconds(func() {
				release()
				node.Flush()
			})
			if uploaded := segmentsAskedFor(proxy); uploaded != 1+segments {
				b.Fatalf("%d segments were uploaded, want %d", uploaded, 1+segments)
			}
			return segments * segmentBytes / megabyte / took
		})
	}, func() float64 { return segments * segmentBytes / megabyte / raw.put(segments, segmentBytes, 2) })
	report(b, row{"offload of incompressible data", "MB/s", results[0], "raw PUTs", results[1], atLeast(0.8)})
}

// segmentsAskedFor returns the number of segment objects that a proxy has had requests for.
func segmentsAskedFor(proxy *s3proxy.Proxy) int {
	paths := map[string]bool{}
	for route := range proxy.Counts() {
		if strings.HasSuffix(route.Path, segmentSuffix) {
			paths[route.Path] = true
		}
	}
	return len(paths)
}
