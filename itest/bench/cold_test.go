package bench

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const (
	segmentSuffix = ".log.zst"
	historyBytes  = 640 * mebibyte
	// defaultFetch is a Kafka consumer's max.partition.fetch.bytes.
	defaultFetch = mebibyte
)

// BenchmarkCold reads a partition that only the bucket holds, through the S3-like proxy.
func BenchmarkCold(b *testing.B) {
	bucket, proxy := behindProxy(b, s3proxy.S3Like())
	node := testbed.StartNode(b, bucket.Config("minio"))
	serverOf(b, node).create("history", 1, nil)
	_, end := serverOf(b, node).fill("history", historyBytes+mebibyte)
	end -= 16 * batched.records // the last batches are in the tail
	node.Flush()
	// cold returns a server with an empty disk.
	cold := func(b *testing.B) *server {
		node.Flush()
		node.Stop()
		node.Wipe()
		node.Start()
		s := serverOf(b, node)
		must(b, s.fetchBatch(end+15*batched.records))
		return s
	}
	megabytes := float64(end/batched.records) * float64(len(batched.batch)) / megabyte

	b.Run("replay", func(b *testing.B) {
		raw, objects := newRawStore(b, bucket), bucket.Objects()
		results := inTurn(func() float64 {
			return megabytes / cold(b).together("history", 1, func(_ int, c *client) error { return c.consume(batched, 0, end, defaultFetch) })
		}, func() float64 { return raw.getRanges(objects) })
		report(b, row{"replay of an evicted partition, one consumer", "MB/s", results[0], "8 ranged GETs", results[1], atLeast(0.5)})
	})
	b.Run("seek", func(b *testing.B) {
		s, random := cold(b), rand.New(rand.NewPCG(1, 1))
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
	b.Run("interference", func(b *testing.B) {
		results := inTurn(func() float64 { return cold(b).produceP99(4, end) }, func() float64 { return cold(b).produceP99(0, end) })
		report(b, row{"produce p99 while 4 consumers replay at 100 MB/s", "ms", results[0], "without them", results[1], atMost(1.5)})
	})
	b.Run("crowd", func(b *testing.B) {
		const readers = 200
		peaks := inTurn(func() float64 {
			s := cold(b)
			s.together("history", readers, func(i int, c *client) error {
				return c.consume(batched, end/readers*int64(i), end/readers*int64(i+1), defaultFetch)
			})
			return s.memory("VmHWM")
		})
		report(b, row{workload: "peak resident memory with 200 cold readers", unit: "MiB", ours: peaks[0], target: atMost(256)})
	})
}

// fetchBatch fetches the one batch of the history that holds an offset.
func (s *server) fetchBatch(offset int64) error {
	c := s.dial("history")
	defer c.Close()
	return c.consume(batched, offset, offset+1, 1)
}

// produceP99 returns the 99th percentile of acknowledgements, in milliseconds,
// while consumers replay their own parts of the history at 25 MB/s each.
func (s *server) produceP99(consumers int, end int64) float64 {
	const requests, bytesPerSecond = 4000, 25 * megabyte
	var delays samples
	var done atomic.Bool
	return s.withTopic(nil, func(topic string) float64 {
		request := trickle.request(topic, 0, 1)
		s.together("history", 1+consumers, func(i int, c *client) (err error) {
			if i == consumers {
				defer done.Store(true)
				c.topic = topic
				return paced(requests, func(int) (err error) {
					delays = append(delays, 1000*seconds(func() { err = c.produce(request, 1, 1) }))
					return err
				})
			}
			from, began := end/int64(consumers)*int64(i), time.Now()
			for offset := from; err == nil && !done.Load(); {
				offset, err = c.fetch(batched, 0, offset, defaultFetch)
				read := float64((offset-from)/batched.records) * float64(len(batched.batch))
				time.Sleep(time.Until(began.Add(time.Duration(read / bytesPerSecond * float64(time.Second)))))
			}
			return err
		})
		return delays.quantile(0.99)
	})
}

// BenchmarkOffload times the upload of a backlog of incompressible segments.
func BenchmarkOffload(b *testing.B) {
	const segments, segmentBytes = 4, 64 * mebibyte
	bucket, proxy := behindProxy(b, s3proxy.Shape{})
	node := testbed.StartNode(b, bucket.Config("minio"), "remote: {max_lag: 24h}")
	s, raw := serverOf(b, node), newRawStore(b, bucket)
	results := inTurn(func() float64 {
		return s.withTopic(nil, func(topic string) float64 {
			held := make(chan struct{})
			proxy.Inject(func(r *http.Request) s3proxy.Fault {
				if strings.HasSuffix(r.URL.Path, segmentSuffix) {
					<-held
				}
				return s3proxy.Fault{}
			})
			s.fill(topic, segments*segmentBytes+mebibyte)
			syscall.Sync()
			return segments * segmentBytes / megabyte / seconds(func() {
				close(held)
				node.Flush()
			})
		})
	}, func() float64 { return segments * segmentBytes / megabyte / raw.put(segments, segmentBytes, 2) })
	report(b, row{"offload of incompressible data", "MB/s", results[0], "raw PUTs", results[1], atLeast(0.8)})
}
