package bench

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const (
	kafkaName = "Kafka"
	megabyte  = 1e6
	mebibyte  = 1 << 20
)

// uploadsIdle keeps tierlog off the bucket, and gives it Kafka's segment size and flush policy.
const uploadsIdle = `
remote: {max_lag: 24h}
limits: {disk: 40GiB}
topic_defaults: {segment.bytes: 2047MiB, flush.ms: 9223372036854775807, durability: page-cache}`

// kafkaFlags are those of Kafka's own start script.
var kafkaFlags = []string{
	"-Xms1G", "-Xmx1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
}

var kafkaProperties = map[string]string{
	"num.network.threads": "3", "num.io.threads": "8", "log.segment.bytes": "2146435072",
	// The kernel sizes the socket buffers, as it does for tierlog.
	"socket.send.buffer.bytes": "-1", "socket.receive.buffer.bytes": "-1", "log.segment.delete.delay.ms": "0",
}

// server is either broker.
type server struct {
	*testbed.Process
	b    *testing.B
	addr string
	// durable are the topic settings under which acks=all waits for an fsync.
	durable map[string]string
	topics  int
}

func newKafka(b *testing.B) *testbed.Kafka {
	k := testbed.NewKafka(b, kafkaProperties)
	k.JVMFlags = kafkaFlags
	return k
}

func startKafka(b *testing.B) *server {
	k := newKafka(b)
	k.Start()
	return &server{Process: k.Process, b: b, addr: k.Addr, durable: map[string]string{"flush.messages": "1"}}
}

func serverOf(b *testing.B, n *testbed.Node) *server {
	return &server{Process: n.Process, b: b, addr: n.Kafka, durable: map[string]string{"durability": "disk"}}
}

func startTierlog(b *testing.B, config ...string) *server {
	return serverOf(b, testbed.StartNode(b, config...))
}

// behindProxy returns a new bucket as seen through a proxy.
func behindProxy(b *testing.B, shape s3proxy.Shape) (testbed.Bucket, *s3proxy.Proxy) {
	bucket := testbed.NewBucket(b)
	proxy, err := s3proxy.Start(bucket.Endpoint, shape)
	must(b, err)
	b.Cleanup(proxy.Close)
	bucket.Endpoint = proxy.URL
	return bucket, proxy
}

func (s *server) admin(use func(context.Context, *kadm.Client) error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(s.addr))
	must(s.b, err)
	defer client.Close()
	must(s.b, use(s.b.Context(), kadm.NewClient(client)))
}

// create returns once the last partition of a new topic answers.
func (s *server) create(name string, partitions int32, settings map[string]string) {
	configs := map[string]*string{}
	for key, value := range settings {
		configs[key] = &value
	}
	s.admin(func(ctx context.Context, admin *kadm.Client) error {
		_, err := admin.CreateTopic(ctx, partitions, 1, configs, name)
		return err
	})
	s.Await(func() error {
		_, err := s.fetchOnce(name, partitions-1)
		return err
	})
}

func (s *server) fetchOnce(topic string, partition int32) (int64, error) {
	c := s.dial(topic)
	defer c.Close()
	c.wait = 0
	return c.fetch(batched, partition, 0, 1)
}

// withTopic measures on a topic of its own. Its files are deleted afterwards,
// so that their write-back does not fall into the next round.
func (s *server) withTopic(settings map[string]string, measure func(topic string) float64) float64 {
	s.topics++
	name := fmt.Sprint("bench", s.topics)
	s.create(name, 1, settings)
	result := measure(name)
	s.admin(func(ctx context.Context, admin *kadm.Client) error {
		_, err := admin.DeleteTopic(ctx, name)
		return err
	})
	time.Sleep(300 * time.Millisecond) // Kafka deletes in the background
	syscall.Sync()
	return result
}

func (s *server) dial(topic string) *client {
	c, err := dial(s.addr, topic)
	must(s.b, err)
	return c
}

// together runs work on several connections at once, and returns the seconds that it took.
func (s *server) together(topic string, connections int, work func(i int, c *client) error) float64 {
	clients := make([]*client, connections)
	for i := range clients {
		clients[i] = s.dial(topic)
		defer clients[i].Close()
	}
	var g errgroup.Group
	return seconds(func() {
		for i, c := range clients {
			g.Go(func() error { return work(i, c) })
		}
		must(s.b, g.Wait())
	})
}

// fill produces about size bytes in batches, and returns the seconds taken and the end offset.
func (s *server) fill(topic string, size int) (float64, int64) {
	count, request := size/len(batched.batch), batched.request(topic, 0, 1)
	return s.together(topic, 1, func(_ int, c *client) error { return c.produce(request, count, 5) }), int64(count) * batched.records
}

func seconds(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

func (s *server) proc(name string) string {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.PID(), name))
	must(s.b, err)
	return string(data)
}

// cpuSeconds returns the processor time that the server has used.
func (s *server) cpuSeconds() float64 {
	const ticksPerSecond, userField = 100, 11
	_, stat, _ := strings.Cut(s.proc("stat"), ") ")
	var user, system float64
	_, err := fmt.Sscan(strings.Join(strings.Fields(stat)[userField:], " "), &user, &system)
	must(s.b, err)
	return (user + system) / ticksPerSecond
}

// memory returns a field of the process's status in MiB: VmRSS, or VmHWM for its peak.
func (s *server) memory(field string) float64 {
	kibibytes, err := strconv.ParseFloat(regexp.MustCompile(field + `:\s*(\d+)`).FindStringSubmatch(s.proc("status"))[1], 64)
	must(s.b, err)
	return kibibytes / 1024
}
