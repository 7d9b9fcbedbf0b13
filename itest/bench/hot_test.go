package bench

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const gigabyte = 1_000_000_000

var (
	batched = newLoad(256, 1024)
	single  = newLoad(1, 100)
	// trickle is a millisecond's worth of 10,000 records a second.
	trickle = newLoad(10, 100)
)

// BenchmarkHot compares the paths that need no bucket.
func BenchmarkHot(b *testing.B) {
	kafka, idle := startKafka(b), startTierlog(b, uploadsIdle)
	// compare warms each server up with two rounds that do not count. In the
	// second row tierlog runs on its defaults, and uploads to MinIO as it goes.
	compare := func(b *testing.B, r row, measure func(*server) float64, limits ...func() float64) []samples {
		uploading := testbed.StartNode(b, testbed.NewBucket(b).Config("minio"), "remote: {delete_after: 1s}\nretention: {check_interval: 1s}")
		defer uploading.Kill()
		var sides []func() float64
		for _, s := range []*server{idle, kafka, serverOf(b, uploading)} {
			s.b = b
			sides = append(sides, func() float64 { return measure(s) })
		}
		for _, side := range append(sides[:2:2], sides[:2]...) {
			side()
		}
		results := inTurn(append(sides, limits...)...)
		r.ours, r.peerName, r.peer = results[0], kafkaName, results[1]
		report(b, r)
		report(b, row{r.workload + ", uploads running", r.unit, results[2], kafkaName, results[1], target{}})
		return results
	}

	b.Run("produce", func(b *testing.B) {
		const workload = "produce, batched 1 KiB records, `acks=1`"
		cpu, name := map[*server]samples{}, scratchFile(b)
		results := compare(b, row{workload: workload, unit: "MB/s", target: atLeast(1.5)}, func(s *server) float64 {
			return s.withTopic(nil, func(topic string) float64 {
				warmPages(b, name)
				before := s.cpuSeconds()
				took, _ := s.fill(topic, gigabyte)
				cpu[s] = append(cpu[s], s.cpuSeconds()-before)
				return gigabyte / megabyte / took
			})
		}, func() float64 {
			warmPages(b, name)
			defer syscall.Sync()
			defer os.Remove(name)
			return gigabyte / megabyte / socketToFile(b, name, gigabyte)
		})
		report(b, row{workload, "MB/s", results[0], "socket to file", results[3], atLeast(0.8)})
		report(b, row{workload, "CPU s/GB", cpu[idle][2:], kafkaName, cpu[kafka][2:], atMost(0.6)})
	})
	b.Run("small", func(b *testing.B) {
		compare(b, row{workload: "produce, one 100 B record a request, 64 connections", unit: "requests/s", target: atLeast(2)},
			func(s *server) float64 { return s.requestRate(nil, 1) })
	})
	b.Run("fsync", func(b *testing.B) {
		compare(b, row{workload: "produce with fsync, 64 connections", unit: "requests/s", target: atLeast(3)},
			func(s *server) float64 { return s.requestRate(s.durable, -1) })
	})
	b.Run("consume", func(b *testing.B) {
		const workload, passes = "consume from the page cache", 3
		name := scratchFile(b)
		socketToFile(b, name, gigabyte/2)
		results := compare(b, row{workload: workload, unit: "MB/s", target: atLeast(1)}, func(s *server) float64 {
			return s.withTopic(nil, func(topic string) float64 {
				_, end := s.fill(topic, gigabyte/2)
				return passes * gigabyte / 2 / megabyte / s.together(topic, 1, func(_ int, c *client) (err error) {
					for i := 0; i < passes && err == nil; i++ {
						err = c.consume(batched, 0, end, 16*mebibyte)
					}
					return err
				})
			})
		}, func() (rate float64) {
			var took float64
			for range passes {
				took += bareSendfile(b, name)
			}
			return passes * gigabyte / 2 / megabyte / took
		})
		report(b, row{workload, "MB/s", results[0], "`sendfile`", results[3], atLeast(0.8)})
	})
	b.Run("latency", func(b *testing.B) {
		compare(b, row{workload: "produce-to-consume p99 at 10,000 records a second", unit: "ms", target: atMost(0.5)},
			func(s *server) float64 { return s.withTopic(nil, s.deliveryP99) })
	})
	b.Run("tools", func(b *testing.B) {
		idle.b, kafka.b = b, b
		consumed := map[*server]samples{}
		side := func(s *server) func() float64 {
			return func() float64 {
				return s.withTopic(nil, func(topic string) float64 {
					produced, rate := s.perfTest(topic)
					consumed[s] = append(consumed[s], rate)
					return produced
				})
			}
		}
		produced := inTurn(side(idle), side(kafka))
		report(b, row{"`kafka-producer-perf-test`, 1 KiB records", "MiB/s", produced[0], kafkaName, produced[1], target{}})
		report(b, row{"`kafka-consumer-perf-test`", "MiB/s", consumed[idle], kafkaName, consumed[kafka], target{}})
	})
}

// paced calls step once a millisecond.
func paced(count int, step func(i int) error) error {
	began := time.Now()
	for i := range count {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Millisecond)))
		if err := step(i); err != nil {
			return err
		}
	}
	return nil
}

// deliveryP99 returns the 99th percentile, in milliseconds, from sending a batch to fetching it.
func (s *server) deliveryP99(topic string) float64 {
	const batches = 3000
	sent, received := make([]time.Time, batches), make([]time.Time, 0, batches)
	request := trickle.request(topic, 0, 1)
	s.together(topic, 2, func(i int, c *client) (err error) {
		if i == 0 {
			return paced(batches, func(i int) error {
				sent[i] = time.Now()
				return c.produce(request, 1, 1)
			})
		}
		for offset := int64(0); len(received) < batches && err == nil; {
			offset, err = c.fetch(trickle, 0, offset, mebibyte)
			for now := time.Now(); int64(len(received))*trickle.records < offset; {
				received = append(received, now)
			}
		}
		return err
	})
	var delays samples
	for i, at := range received {
		delays = append(delays, at.Sub(sent[i]).Seconds()*1000)
	}
	return delays.quantile(0.99)
}

var (
	producerRate = regexp.MustCompile(`\(([\d.]+) MB/sec\)[^\n]*99th`)
	consumerRate = regexp.MustCompile(`([\d.]+), [\d.]+\s*$`)
)

// perfTest returns the rates that Kafka's own tools report.
func (s *server) perfTest(topic string) (produced, consumed float64) {
	const records = "400000"
	run := func(tool string, rate *regexp.Regexp, args ...string) float64 {
		args = append([]string{testbed.ToolClass(s.b, tool), "--bootstrap-server", s.addr, "--topic", topic, "--num-records", records}, args...)
		out := testbed.Run(s.b, testbed.JavaWith(s.b, testbed.KafkaJars, []string{"-Xmx512M"}, args...))
		match := rate.FindStringSubmatch(out)
		if match == nil {
			s.b.Fatalf("no rate in %q", out)
		}
		value, err := strconv.ParseFloat(match[1], 64)
		must(s.b, err)
		return value
	}
	return run("producer-perf-test", producerRate, "--record-size", "1024", "--throughput", "-1", "--command-property", "acks=1", fmt.Sprint("batch.size=", 256<<10)),
		run("consumer-perf-test", consumerRate)
}
