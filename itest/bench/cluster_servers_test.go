package bench

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const replicas = 3

// machine is a node of either cluster.
type machine interface {
	Start()
	Kill()
	Wipe()
}

// trio is three nodes of either broker. Node n leads partition n of each topic.
type trio struct {
	b           *testing.B
	machines    []machine
	addrs, dirs []string
	client      *kgo.Client
	topics      int
	// victim picks the node to kill, and tiered returns once the bucket has a topic's rolled segments.
	victim func() int32
	tiered func(topic string)
}

func (t *trio) connect() {
	var err error
	// The client looks for a new leader often, so that its patience is not what is measured.
	t.client, err = kgo.NewClient(kgo.SeedBrokers(t.addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(20*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.AlwaysRetryEOF())
	must(t.b, err)
	t.b.Cleanup(t.client.Close)
	testbed.Eventually(t.b, func() error {
		metadata, err := kadm.NewClient(t.client).BrokerMetadata(t.b.Context())
		if err == nil && len(metadata.Brokers) < replicas {
			return fmt.Errorf("%d nodes are up", len(metadata.Brokers))
		}
		return err
	})
}

func startKafkaTrio(b *testing.B) *trio {
	properties := maps.Clone(kafkaProperties)
	// Followers' buffers are sized by the kernel too, and a fetch takes all that producers have in flight.
	maps.Copy(properties, map[string]string{"replica.socket.receive.buffer.bytes": "-1", "replica.fetch.max.bytes": "8388608"})
	t, brokers := &trio{b: b, tiered: func(string) {}}, testbed.NewKafkaCluster(b, replicas, properties)
	for _, k := range brokers {
		k.JVMFlags = kafkaFlags
		k.Launch()
		t.machines, t.addrs, t.dirs = append(t.machines, k), append(t.addrs, k.Addr), append(t.dirs, k.LogDir)
	}
	for _, k := range brokers {
		k.AwaitReady()
	}
	t.connect()
	// Losing the active controller as well would add an election and a new session to Kafka's time.
	t.victim = func() int32 {
		quorum, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
			{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
		}}).RequestWith(b.Context(), t.client)
		must(b, err)
		must(b, kerr.ErrorForCode(quorum.ErrorCode))
		must(b, kerr.ErrorForCode(quorum.Topics[0].Partitions[0].ErrorCode))
		return (quorum.Topics[0].Partitions[0].LeaderID + 1) % replicas
	}
	return t
}

func startTierlogTrio(b *testing.B, config string) *trio {
	nodes := testbed.NewCluster(b, testbed.StartEtcd(b), replicas, testbed.NewBucket(b).Config("minio"), config)
	nodes.Start()
	t := &trio{b: b, addrs: nodes.Seeds()}
	for _, n := range nodes {
		t.machines, t.dirs = append(t.machines, n), append(t.dirs, n.DataDir)
	}
	t.connect()
	t.victim = func() int32 { return int32(t.topics % replicas) }
	t.tiered = func(topic string) {
		testbed.Eventually(b, func() error {
			// The last segment is the open one.
			segments, err := filepath.Glob(filepath.Join(t.dirs[0], topic+"-0", "*.log"))
			must(b, err)
			listed, err := kadm.NewClient(t.client).ListLatestRemoteOffsets(b.Context(), topic)
			must(b, cmp.Or(err, listed.Error()))
			if next := fmt.Sprintf("%020d.log", listed[topic][0].Offset+1); next != filepath.Base(segments[len(segments)-1]) {
				return fmt.Errorf("the segment objects of %s end before %s", topic, next)
			}
			return nil
		})
	}
	return t
}

// create returns the name of a new topic with three replicas, of which two must be in sync.
func (t *trio) create(partitions int32, configs ...kmsg.CreateTopicsRequestTopicConfig) string {
	t.topics++
	topic := kmsg.CreateTopicsRequestTopic{
		Topic: fmt.Sprint("replicated", t.topics), NumPartitions: -1, ReplicationFactor: -1,
		Configs: append(configs, kmsg.CreateTopicsRequestTopicConfig{Name: "min.insync.replicas", Value: new("2")}),
	}
	for p := range partitions {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: p, Replicas: []int32{p, (p + 1) % replicas, (p + 2) % replicas}})
	}
	created, err := (&kmsg.CreateTopicsRequest{TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{topic}}).RequestWith(t.b.Context(), t.client)
	must(t.b, err)
	must(t.b, kerr.ErrorForCode(created.Topics[0].ErrorCode))
	t.awaitInSync(topic.Topic)
	for p := range partitions {
		testbed.Eventually(t.b, func() error {
			_, err := t.leader(p).fetchOnce(topic.Topic, p)
			return err
		})
	}
	return topic.Topic
}

func (t *trio) leader(partition int32) *server { return &server{b: t.b, addr: t.addrs[partition]} }

// awaitInSync returns once every node says that all of a topic's replicas are in sync.
func (t *trio) awaitInSync(topic string) {
	for node := range int32(replicas) {
		t.awaitReplicas(node, topic, replicas)
	}
}

func (t *trio) awaitReplicas(node int32, topic string, inSync int) {
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	testbed.Eventually(t.b, func() error {
		metadata, err := request.RequestWith(t.b.Context(), t.client.SeedBrokers()[node])
		if err != nil {
			return err
		}
		for _, p := range metadata.Topics[0].Partitions {
			if len(p.ISR) != inSync {
				return fmt.Errorf("%s-%d has %v in sync", topic, p.Partition, p.ISR)
			}
		}
		return kerr.ErrorForCode(metadata.Topics[0].ErrorCode)
	})
}

// remove deletes a topic, so that the write-back of its files does not fall into the next round.
func (t *trio) remove(topic string) {
	_, err := kadm.NewClient(t.client).DeleteTopic(t.b.Context(), topic)
	must(t.b, err)
	t.client.PurgeTopicsFromClient(topic)
	for _, dir := range t.dirs {
		testbed.Eventually(t.b, func() error {
			left, err := filepath.Glob(filepath.Join(dir, topic+"-*"))
			if len(left) > 0 {
				return fmt.Errorf("%v are not deleted", left)
			}
			return err
		})
	}
	syscall.Sync()
}

// segmentBytes returns the size of a node's segments of a topic's first partition.
func (t *trio) segmentBytes(node int32, topic string) (total int64) {
	must(t.b, filepath.Walk(filepath.Join(t.dirs[node], topic+"-0"), func(path string, info fs.FileInfo, err error) error {
		if filepath.Ext(path) != ".log" {
			return nil
		} else if err == nil {
			total += info.Size()
		}
		return err
	}))
	return total
}
