package bench

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const (
	feedBytesPerSecond = 50 * megabyte
	// feedSegmentBytes rolls several segments within the shortest round.
	feedSegmentBytes = 8 * mebibyte
)

// feed keeps a node uploading during a workload that writes too little to roll a segment.
type feed struct {
	*server
	bucket testbed.Bucket
	// uploaded is the MB/s that reached the bucket during each measurement.
	uploaded samples
}

// during measures while a second topic is written and uploaded. It fails unless
// segment objects reach the bucket between the measurement's start and its end.
func (f *feed) during(measure func() float64) float64 {
	return f.withTopic(map[string]string{"segment.bytes": fmt.Sprint(feedSegmentBytes)}, func(topic string) float64 {
		seen, c := map[string]bool{}, f.dial(topic)
		defer c.Close()
		f.arrivals(seen)
		var stopped atomic.Bool
		var g errgroup.Group
		g.Go(func() (err error) {
			request, began := batched.request(topic, 0, 1), time.Now()
			for sent := 0; err == nil && !stopped.Load(); sent += len(batched.batch) {
				time.Sleep(time.Until(began.Add(time.Duration(sent) * time.Second / feedBytesPerSecond)))
				err = c.produce(request, 1, 1)
			}
			return err
		})
		f.Await(func() error {
			if f.arrivals(seen) == 0 {
				return fmt.Errorf("no segment of %s is in the bucket", topic)
			}
			return nil
		})
		var result float64
		took := seconds(func() { result = measure() })
		arrived := f.arrivals(seen)
		stopped.Store(true)
		if must(f.b, g.Wait()); arrived == 0 {
			f.b.Fatalf("no segment reached the bucket in a round of %.1f s", took)
		}
		f.uploaded = append(f.uploaded, float64(arrived)/megabyte/took)
		return result
	})
}

// arrivals returns the size of the bucket's segment objects that are not in seen, and adds them to it.
func (f *feed) arrivals(seen map[string]bool) (size int64) {
	for _, o := range f.bucket.Objects() {
		if strings.HasSuffix(o.Key, segmentSuffix) && !seen[o.Key] {
			seen[o.Key] = true
			size += o.Size
		}
	}
	return size
}
