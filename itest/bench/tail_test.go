package bench

import (
	"net/http"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// BenchmarkTail measures what a disposable disk costs, through the S3-like proxy.
func BenchmarkTail(b *testing.B) {
	const partitions = 1000
	bucket, proxy := behindProxy(b, s3proxy.S3Like())
	node := testbed.StartNode(b, bucket.Config("minio"))

	s, raw := serverOf(b, node), newRawStore(b, bucket)
	s.create("safe", 1, map[string]string{"durability": "bucket"})
	s.firstRecord("safe", 0)
	request := single.request("safe", 0, -1)
	results := inTurn(func() float64 {
		time.Sleep(time.Second)
		return 1000 * s.together("safe", 1, func(_ int, c *client) error { return c.produce(request, 1, 1) })
	}, func() float64 { return 1000 * raw.put(1, len(request), 1) })
	report(b, row{"a lone append with `durability: bucket`", "ms", results[0], "one PUT", results[1], atMost(1.5)})

	s.create("slow", partitions, nil)
	s.touchAll("slow", partitions)
	node.Flush()
	proxy.Reset()
	took := seconds(func() {
		for until := time.Now().Add(time.Minute); time.Now().Before(until); time.Sleep(time.Second) {
			s.touchAll("slow", partitions)
		}
	})
	perHour := float64(proxy.Count(http.MethodPut, "")) * 3600 / took
	report(b, row{workload: "1,000 partitions, a record a second each", unit: "PUTs an hour", ours: samples{perHour}, target: atMost(1500)})

	restore := func() float64 {
		node.Stop()
		node.Wipe()
		return seconds(func() {
			node.Launch()
			serverOf(b, node).firstRecord("slow", partitions-1)
		})
	}
	const workload = "restore of 1,000 partitions, launch to first record"
	report(b, row{workload: workload, unit: "s", ours: inTurn(restore)[0], target: atMost(2)})
	s = serverOf(b, node)
	s.create("history", 1, map[string]string{"segment.bytes": "1048576"})
	s.fill("history", 300*mebibyte)
	node.Flush()
	report(b, row{workload: "the same with 400 segments more", unit: "s", ours: inTurn(restore)[0], target: atMost(2)})
}
