package itest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/itest/internal/testbed"
	"github.com/tierlog/tierlog/record"
)

const volumeBytes = 32 << 20

// startOnSmallVolume starts a node with default limits and segments larger than its volume.
func startOnSmallVolume(t *testing.T) (node *testbed.Node, volume string) {
	bucket := testbed.NewBucket(t)
	volume = t.TempDir()
	if err := unix.Mount("tmpfs", volume, "tmpfs", 0, fmt.Sprint("size=", volumeBytes)); err != nil {
		t.Skipf("cannot mount a small volume: %v", err)
	}
	// A child of another test holds this process's open files between its fork and its exec.
	t.Cleanup(func() { mustSucceed(t, unix.Unmount(volume, unix.MNT_DETACH)) })
	disk := fmt.Sprintf("data_dirs: [%q]", filepath.Join(volume, "hot"))
	return testbed.StartNode(t, bucket.Config("minio"), disk, "topics: {events: {}}"), volume
}

// bulkyValue returns 64 KiB that are like no other value.
func bulkyValue() []byte { return []byte(strings.Repeat(rand.Text(), 64<<10/26)) }

func TestLogOutgrowsItsVolume(t *testing.T) {
	t.Parallel()
	node, _ := startOnSmallVolume(t)
	b := dialBroker(t, node.Kafka)
	records := make([]*kgo.Record, 3*volumeBytes/(64<<10))
	for i := range records {
		records[i] = &kgo.Record{Topic: "events", Value: bulkyValue()}
	}
	b.expectLog("events", b.produce(records, franzGoCodec("none")))
	node.Stop()
}

func TestFullVolume(t *testing.T) {
	t.Parallel()
	node, volume := startOnSmallVolume(t)
	b := dialBroker(t, node.Kafka)
	want := b.append("events", "before", 500)

	// Another program takes all the room there is, and any that the node frees.
	hog, err := os.Create(filepath.Join(volume, "hog"))
	mustSucceed(t, err)
	defer hog.Close()
	fill := func() {
		if _, err := hog.Write(make([]byte, volumeBytes)); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the volume: %v", err)
		}
	}
	client := b.client()
	appendUntilRefused := func() {
		testbed.Eventually(t, func() error {
			fill()
			e, err := appendOnce(t, client, "events", bulkyValue())
			if err == nil {
				want = append(want, e)
				return errors.New("appends succeed on a full volume")
			}
			if !kerr.IsRetriable(err) {
				t.Fatalf("an append to a full volume: got %v, want a retriable error", err)
			}
			return nil
		})
	}

	appendUntilRefused()
	b.expectLog("events", want)

	node.Kill()
	fill()
	node.Start()
	b, client = dialBroker(t, node.Kafka), b.client()
	b.expectLog("events", want)
	appendUntilRefused()

	mustSucceed(t, hog.Truncate(0))
	b.expectLog("events", want, b.append("events", "after", 500))
	node.Stop()
}

// appendOnce sends one produce request for partition 0, and returns the server's verdict.
func appendOnce(t *testing.T, client *kgo.Client, topic string, value []byte) (entry, error) {
	batch, err := record.Build(record.None, []record.Record{{Timestamp: time.Now().UnixMilli(), Value: value}})
	mustSucceed(t, err)
	topics, err := kadm.NewClient(client).ListTopics(patient(t), topic)
	mustSucceed(t, err)
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = -1, 10_000
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}}
	resp, err := req.RequestWith(patient(t), client.Broker(0))
	mustSucceed(t, err)
	verdict := resp.Topics[0].Partitions[0]
	return entry{offset: verdict.BaseOffset, message: message{value: string(value)}}, kerr.ErrorForCode(verdict.ErrorCode)
}
