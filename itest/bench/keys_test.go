package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/itest/internal/testbed"
	"github.com/tierlog/tierlog/record"
)

// BenchmarkKeys counts the requests that a lookup by key costs over 200 segments in the bucket.
func BenchmarkKeys(b *testing.B) {
	const segments, batchesPerSegment, perBatch, lookups = 200, 15, 1000, 200
	bucket, proxy := behindProxy(b, s3proxy.Shape{})
	node := testbed.StartNode(b, bucket.Config("minio"))
	s := serverOf(b, node)
	s.create("keys", 1, map[string]string{"key.index": "true", "segment.bytes": "4194304"})
	keys := 0
	s.together("keys", 1, func(_ int, c *client) error {
		records := make([]record.Record, perBatch)
		for range segments*batchesPerSegment + 1 {
			for i := range records {
				records[i] = record.Record{Key: fmt.Appendf(nil, "key-%09d", keys), Value: make([]byte, 250), Timestamp: 1}
				keys++
			}
			batch, err := record.Build(record.None, records)
			if err == nil {
				err = c.produce(load{batch: batch}.request("keys", 0, 1), 1, 1)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	node.Flush()
	node.Stop()
	node.Wipe()
	node.Start()

	random := rand.New(rand.NewPCG(1, 1))
	gets := func(count int, prefix string) samples {
		proxy.Reset()
		for range count {
			_, err := node.Get(fmt.Sprintf("/v1/topics/keys/keys/%s-%09d", prefix, random.IntN(keys)))
			if absent := err != nil && strings.Contains(err.Error(), "404"); absent != (prefix == "absent") || (err != nil && !absent) {
				b.Fatalf("looking up a key that begins with %q: %v", prefix, err)
			}
		}
		return samples{float64(proxy.Count(http.MethodGet, "/topics/")) / float64(count)}
	}
	report(b, row{workload: "absent key over 200 segments, nothing cached", unit: "GETs", ours: gets(1, "absent")})
	report(b, row{workload: "absent key, filters cached", unit: "GETs", ours: gets(lookups, "absent"), target: atMost(0.1)})
	report(b, row{workload: "present key, filters cached", unit: "GETs", ours: gets(lookups, "key"), target: atMost(2)})
}
