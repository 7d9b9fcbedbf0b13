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

// jitWarmUp is the load that Kafka gets before a workload whose time goes to its own code.
const jitWarmUp = 15 * time.Second

// comparison is a workload that each server runs on a topic of its own.
type comparison struct {
	row
	measure func(s *server, topic string) float64
	// durable has acks=all wait for an fsync.
	durable bool
	// light workloads roll no segment, so the uploading side needs a feed.
	light bool
	// warmUps are Kafka's rounds that do not count. tierlog has one.
	warmUps int
	// limit, if any, measures what the machine allows.
	limit func() float64
}

// run reports tierlog beside Kafka, first with uploads idle, and then on its defaults, uploading
// to MinIO. It returns the results with uploads idle, the limit's, and the rates of the feed's uploads.
func (c comparison) run(b *testing.B, idle, kafka *server) (ours, limit, uploaded samples) {
	bucket := testbed.NewBucket(b)
	uploading := startTierlog(b, bucket.Config("minio"), "remote: {delete_after: 1s}\nretention: {check_interval: 1s}")
	defer uploading.Kill()
	fed := &feed{server: uploading, bucket: bucket}
	side := func(s *server) func() float64 {
		s.b = b
		var settings map[string]string
		if c.durable {
			settings = s.durable
		}
		return func() float64 {
			return s.withTopic(settings, func(topic string) float64 {
				if s == uploading && c.light {
					return fed.during(func() float64 { return c.measure(s, topic) })
				}
				return c.measure(s, topic)
			})
		}
	}
	for range c.warmUps {
		side(kafka)()
	}
	side(idle)()
	sides := []func() float64{side(idle), side(kafka)}
	if c.limit != nil {
		sides = append(sides, c.limit)
	}
	// The store is still busy after the uploading side, which would lower a limit that came next.
	results := inTurn(append(sides, side(uploading))...)
	report(b, row{c.workload, c.unit, results[0], kafkaName, results[1], c.target})
	report(b, row{c.workload + ", uploads running", c.unit, results[len(sides)], kafkaName, results[1], target{}})
	if c.limit != nil {
		limit = results[2]
	}
	return results[0], limit, fed.uploaded
}

// BenchmarkHot compares the paths that need no bucket.
func BenchmarkHot(b *testing.B) {
	kafka, idle := startKafka(b), startTierlog(b, uploadsIdle)
	var fed samples
	compare := func(b *testing.B, c comparison) (ours, limit samples) {
		ours, limit, uploaded := c.run(b, idle, kafka)
		fed = append(fed, uploaded...)
		return ours, limit
	}

	b.Run("produce", func(b *testing.B) {
		const workload = "produce, batched 1 KiB records, `acks=1`"
		const warmUps = 2
		cpu, name := map[*server]samples{}, scratchFile(b)
		ours, limit := compare(b, comparison{
			row: row{workload: workload, unit: "MB/s", target: atLeast(1.5)}, warmUps: warmUps,
			measure: func(s *server, topic string) float64 {
				warmPages(b, name)
				before := s.cpuSeconds()
				took, _ := s.fill(topic, gigabyte)
				cpu[s] = append(cpu[s], s.cpuSeconds()-before)
				return gigabyte / megabyte / took
			},
			limit: func() float64 {
				warmPages(b, name)
				defer syscall.Sync()
				defer os.Remove(name)
				return gigabyte / megabyte / socketToFile(b, name, gigabyte)
			},
		})
		report(b, row{workload, "MB/s", ours, "socket to file", limit, atLeast(0.8)})
		report(b, row{workload, "CPU s/GB", cpu[idle][1:], kafkaName, cpu[kafka][warmUps:], atMost(0.6)})
	})
	b.Run("small", func(b *testing.B) {
		compare(b, comparison{
			row:   row{workload: "produce, one 100 B record a request, 64 connections", unit: "requests/s", target: atLeast(2)},
			light: true, warmUps: int(jitWarmUp / requestRound),
			measure: func(s *server, topic string) float64 { return s.requestRate(topic, 1) },
		})
	})
	b.Run("fsync", func(b *testing.B) {
		compare(b, comparison{
			row:     row{workload: "produce with fsync, 64 connections", unit: "requests/s", target: atLeast(3)},
			durable: true, light: true, warmUps: 2,
			measure: func(s *server, topic string) float64 { return s.requestRate(topic, -1) },
		})
	})
	b.Run("consume", func(b *testing.B) {
		const workload, size, passes = "consume from the page cache", gigabyte / 2, 3
		name := scratchFile(b)
		ours, limit := compare(b, comparison{
			row: row{workload: workload, unit: "MB/s", target: atLeast(1)}, warmUps: 2,
			measure: func(s *server, topic string) float64 {
				_, end := s.fill(topic, size)
				return passes * size / megabyte / s.together(topic, 1, func(_ int, c *client) (err error) {
					for i := 0; i < passes && err == nil; i++ {
						err = c.consume(batched, 0, end, 16*mebibyte)
					}
					return err
				})
			},
			limit: func() float64 {
				socketToFile(b, name, size)
				defer syscall.Sync()
				defer os.Remove(name)
				return passes * size / megabyte / bareSendfile(b, name, passes)
			},
		})
		report(b, row{workload, "MB/s", ours, "`sendfile`", limit, atLeast(0.8)})
	})
	b.Run("latency", func(b *testing.B) {
		compare(b, comparison{
			row:   row{workload: "produce-to-consume p99 at 10,000 records a second", unit: "ms", target: atMost(0.5)},
			light: true, warmUps: int(jitWarmUp / (deliveryBatches * paceInterval)),
			measure: (*server).deliveryP99,
		})
	})
	if fed != nil {
		report(b, row{workload: "uploaded from the 50 MB/s feed, in the rows that have one", unit: "MB/s", ours: fed})
	}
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

const deliveryBatches = 3000

// deliveryP99 returns the 99th percentile, in milliseconds, from a batch's turn to be sent until it is fetched.
func (s *server) deliveryP99(topic string) float64 {
	var exchanges []exchange
	received := make([]time.Time, 0, deliveryBatches)
	request := trickle.request(topic, 0, 1)
	s.together(topic, 2, func(i int, c *client) (err error) {
		if i == 0 {
			exchanges, err = c.paced(request, deliveryBatches)
			return err
		}
		for offset := int64(0); len(received) < deliveryBatches && err == nil; {
			offset, err = c.fetch(trickle, 0, offset, mebibyte)
			for now := time.Now(); int64(len(received))*trickle.records < offset; {
				received = append(received, now)
			}
		}
		return err
	})
	var delays samples
	for i, at := range received {
		delays = append(delays, milliseconds(exchanges[i].held+at.Sub(exchanges[i].sent)))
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
