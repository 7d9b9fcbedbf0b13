package bench

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

var role = flag.String("role", "", "what this process stands in for; set by BenchmarkInterference")

const (
	storeRole     = "store"
	consumersRole = "consumers"
	downloadsRole = "downloads"

	replayBytesPerSecond = 100 * megabyte
	// leastReplayRate is the MB/s below which the consumers count as starved.
	leastReplayRate = 0.95 * replayBytesPerSecond / megabyte
)

// BenchmarkInterference times a producer while consumers replay from the bucket.
// The store and the consumers stand for other machines, so each is a process of
// its own that gets only the time that the server and the producer leave.
func BenchmarkInterference(b *testing.B) {
	if *role != "" {
		map[string]func(*testing.B){storeRole: playStore, consumersRole: playConsumers, downloadsRole: playDownloads}[*role](b)
		return
	}
	var bucket testbed.Bucket
	store := startElsewhere(b, storeRole)
	b.Cleanup(store.stop)
	store.hear(&bucket.Endpoint, &bucket.Name)
	h := newHistory(b, bucket)

	rates := map[string]samples{}
	beside := func(role string) func() float64 {
		return func() float64 {
			s, other := h.cold(b), startElsewhere(b, role)
			defer other.stop()
			return s.withTopic(nil, func(topic string) float64 {
				if role == consumersRole {
					other.tell(s.addr, h.end)
				} else {
					other.tell(bucket.Endpoint, bucket.Name)
				}
				other.hear(new(string))
				p99 := s.produceP99(topic)
				other.tell("stop")
				var rate float64
				other.hear(&rate)
				rates[role] = append(rates[role], rate)
				return p99
			})
		}
	}
	results := inTurn(beside(consumersRole), beside(downloadsRole), func() float64 {
		s := h.cold(b)
		return s.withTopic(nil, s.produceP99)
	})
	const workload = "produce p99 while 4 consumers replay at 100 MB/s"
	goal := atMost(1.5)
	if slowest := slices.Min(rates[consumersRole]); slowest < leastReplayRate {
		goal.forfeit = fmt.Sprintf("the consumers reach only %s MB/s in one round", figure(slowest))
	}
	report(b, row{workload, "ms", results[0], "without them", results[2], goal})
	report(b, row{workload, "ms", results[0], "beside raw GETs at that rate", results[1], target{}})
	report(b, row{"the rate that those consumers reach", "MB/s", rates[consumersRole], "the raw GETs", rates[downloadsRole], target{}})
}

// produceP99 returns the 99th percentile from a request's turn to its acknowledgement, in milliseconds.
func (s *server) produceP99(topic string) float64 {
	const requests = 4000
	var delays samples
	request := trickle.request(topic, 0, 1)
	s.together(topic, 1, func(_ int, c *client) error {
		exchanges, err := c.paced(request, requests)
		for _, e := range exchanges {
			delays = append(delays, milliseconds(e.held+e.took))
		}
		return err
	})
	return delays.quantile(0.99)
}

func playStore(b *testing.B) {
	bucket, _ := behindProxy(b, s3proxy.S3Like())
	fmt.Println(bucket.Endpoint, bucket.Name)
	_, err := io.Copy(io.Discard, os.Stdin)
	must(b, err)
}

// playConsumers has each consumer replay its own part of the history at 25 MB/s.
func playConsumers(b *testing.B) {
	const consumers, bytesPerSecond = 4, replayBytesPerSecond / 4
	s := &server{b: b}
	var end int64
	_, err := fmt.Scanln(&s.addr, &end)
	must(b, err)
	stopped := begin()
	var total atomic.Int64
	took := s.together(historyTopic, consumers, func(i int, c *client) (err error) {
		from, began := end/consumers*int64(i), time.Now()
		var read int64
		for offset := from; err == nil && !stopped.Load(); {
			offset, err = c.fetch(batched, 0, offset, defaultFetch)
			read = (offset - from) / batched.records * int64(len(batched.batch))
			time.Sleep(time.Until(began.Add(time.Duration(read) * time.Second / bytesPerSecond)))
		}
		total.Add(read)
		return err
	})
	fmt.Println(float64(total.Load()) / megabyte / took)
}

// playDownloads loads the store as the consumers do, but leaves the server out.
func playDownloads(b *testing.B) {
	var bucket testbed.Bucket
	_, err := fmt.Scanln(&bucket.Endpoint, &bucket.Name)
	must(b, err)
	raw := newRawStore(b, bucket)
	objects := slices.Collect(raw.client.ListObjectsIter(b.Context(), bucket.Name, minio.ListObjectsOptions{Recursive: true}))
	stopped, began := begin(), time.Now()
	var g errgroup.Group
	var total int64
	for _, o := range objects {
		must(b, o.Err)
		for at := int64(0); at+mebibyte <= o.Size && strings.HasSuffix(o.Key, segmentSuffix) && !stopped.Load(); at += mebibyte {
			g.Go(func() error { return raw.getRange(o.Key, at, mebibyte) })
			total += mebibyte
			time.Sleep(time.Until(began.Add(time.Duration(total) * time.Second / replayBytesPerSecond)))
		}
	}
	must(b, g.Wait())
	fmt.Println(float64(total) / megabyte / time.Since(began).Seconds())
}

// begin announces the start of a role's work. Its result is set when it is told to stop.
func begin() (stopped *atomic.Bool) {
	stopped = new(atomic.Bool)
	go func() {
		_, _ = fmt.Scanln(new(string))
		stopped.Store(true)
	}()
	fmt.Println("begun")
	return stopped
}

// elsewhere is this program in a role, at idle priority. It is told things on
// its standard input, and answers on its standard output.
type elsewhere struct {
	*testbed.Process
	b   *testing.B
	in  io.WriteCloser
	out *bufio.Reader
}

func startElsewhere(b *testing.B, role string) *elsewhere {
	self, err := os.Executable()
	must(b, err)
	cmd := exec.Command("chrt", "--idle", "0", self, "-test.run=^$", "-test.bench=^BenchmarkInterference$", "-test.benchtime=1x", "-role", role)
	in, err := cmd.StdinPipe()
	must(b, err)
	out, childOut, err := os.Pipe()
	must(b, err)
	defer childOut.Close()
	b.Cleanup(func() { out.Close() })
	cmd.Stdout = childOut
	return &elsewhere{testbed.Start(b, cmd), b, in, bufio.NewReader(out)}
}

func (e *elsewhere) tell(words ...any) {
	_, err := fmt.Fprintln(e.in, words...)
	must(e.b, err)
}

func (e *elsewhere) hear(words ...any) {
	line, _ := e.out.ReadString('\n')
	if _, err := fmt.Sscanln(line, words...); err != nil {
		rest, _ := io.ReadAll(e.out)
		e.b.Fatalf("%v in %s%s", err, line, rest)
	}
}

func (e *elsewhere) stop() {
	e.in.Close()
	if code := e.Wait(); code != 0 {
		e.b.Errorf("exit code %d", code)
	}
}
