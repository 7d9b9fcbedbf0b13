package bench

import (
	"os/exec"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// BenchmarkFootprint starts each server afresh on its defaults, and passes a gigabyte through it.
func BenchmarkFootprint(b *testing.B) {
	testbed.Binary(b)
	var idle, peak [2]samples
	measure := func(side int, addr string, launch func() *testbed.Process) float64 {
		s := &server{b: b, addr: addr}
		took := seconds(func() {
			s.Process = launch()
			s.firstRecord("first", 0)
		})
		defer s.Kill()
		time.Sleep(time.Second)
		idle[side] = append(idle[side], s.memory("VmRSS"))
		peak[side] = append(peak[side], s.withTopic(nil, func(topic string) float64 {
			_, end := s.fill(topic, gigabyte)
			s.together(topic, 1, func(_ int, c *client) error { return c.consume(batched, 0, end, defaultFetch) })
			return s.memory("VmHWM")
		}))
		return 1000 * took
	}
	starts := inTurn(func() float64 {
		n := testbed.NewNode(b)
		return measure(0, n.Kafka, func() *testbed.Process { n.Launch(); return n.Process })
	}, func() float64 {
		k := newKafka(b)
		return measure(1, k.Addr, func() *testbed.Process { k.Launch(); return k.Process })
	})
	const busy = "peak resident memory, 1 GB in and out"
	report(b, row{workload: "resident memory, idle", unit: "MiB", ours: idle[0], target: atMost(30)})
	report(b, row{workload: busy, unit: "MiB", ours: peak[0], target: atMost(128)})
	report(b, row{busy, "MiB", peak[0], kafkaName, peak[1], atMost(0.1)})
	report(b, row{"start to first acknowledged record", "ms", starts[0], kafkaName, starts[1], atMost(1.0 / 30)})
}

// firstRecord tries every millisecond until a record is acknowledged.
func (s *server) firstRecord(topic string, partition int32) {
	attempt := func() error {
		c, err := dial(s.addr, topic)
		if err != nil {
			return err
		}
		defer c.Close()
		err = c.ask(&kmsg.MetadataRequest{Version: 4, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
		if err != nil {
			return err
		}
		return c.produce(single.request(topic, partition, 1), 1, 1)
	}
	for began := time.Now(); ; time.Sleep(max(time.Millisecond, time.Since(began)/100)) {
		if err := attempt(); err == nil || time.Since(began) > testbed.Patience {
			must(s.b, err)
			return
		}
	}
}

// touchAll appends a record to each partition.
func (s *server) touchAll(topic string, partitions int32) {
	const connections = 8
	s.together(topic, connections, func(i int, c *client) (err error) {
		for p := int32(i); p < partitions && err == nil; p += connections {
			err = c.produce(single.request(topic, p, 1), 1, 1)
		}
		return err
	})
}

// BenchmarkPartitions runs many partitions with few descriptors.
func BenchmarkPartitions(b *testing.B) {
	var starts []samples
	for _, partitions := range []int32{1000, 10_000} {
		node := testbed.NewNode(b)
		launch := func() *server {
			cmd := testbed.Command(b, "serve", "--config", node.ConfigFile)
			limited := exec.Command("sh", append([]string{"-c", `ulimit -n 1024 && exec "$@"`, "sh"}, cmd.Args...)...)
			limited.Env, limited.Dir = cmd.Env, cmd.Dir
			node.Process = testbed.Start(b, limited)
			return serverOf(b, node)
		}
		s := launch()
		node.Await(node.Ready)
		s.create("many", partitions, nil)
		s.touchAll("many", partitions)
		node.Flush()
		if partitions == 10_000 {
			const window = 30 * time.Second
			time.Sleep(5 * time.Second)
			before := s.cpuSeconds()
			time.Sleep(window)
			percent := 100 * (s.cpuSeconds() - before) / window.Seconds()
			report(b, row{workload: "10,000 partitions under `ulimit -n 1024`, idle", unit: "% of a core", ours: samples{percent}, target: atMost(2)})
			report(b, row{workload: "the same, peak resident memory", unit: "MiB", ours: samples{s.memory("VmHWM")}, target: atMost(256)})
		}
		starts = append(starts, inTurn(func() float64 {
			node.Kill()
			return 1000 * seconds(func() { launch().firstRecord("many", partitions-1) })
		})...)
		node.Kill()
	}
	report(b, row{"restart to first record, 10,000 partitions", "ms", starts[1], "1,000 partitions", starts[0], atMost(10)})
}
