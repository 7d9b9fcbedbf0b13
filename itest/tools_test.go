package itest

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestKafkaTools(t *testing.T) {
	t.Parallel()
	testbed.Installed(t, "jars/kafka")
	addr := startBroker(t)
	for name, test := range map[string]func(*broker){
		"topics":          testTopicsTool,
		"configs":         testConfigsTool,
		"consumer-groups": testConsumerGroupsTool,
		"offsets":         testOffsetTools,
		"console":         testConsoleTools,
		"perf-test":       testPerfTools,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(dialBroker(t, addr))
		})
	}
}

// tool runs a command line of one of Kafka's tools, such as "topics --list", against the broker.
func (b *broker) tool(line, input string) string {
	b.t.Helper()
	words := strings.Fields(line)
	cmd := testbed.Tool(b.t, words[0], append([]string{"--bootstrap-server", b.addr}, words[1:]...)...)
	cmd.Stdin = strings.NewReader(input)
	return testbed.Run(b.t, cmd)
}

func testTopicsTool(b *broker) {
	b.tool("topics --create --topic made --partitions 2 --replication-factor 1 --config retention.ms=86400000", "")
	b.tool("topics --alter --topic made --partitions 3", "")
	expectOutput(b.t, b.tool("topics --describe --topic made", ""),
		`Topic: made\s+TopicId: \S{22}\s+PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: .*retention\.ms=86400000`,
		`Partition: 2\s+Leader: 0\s+Replicas: 0\s+Isr: 0`)
	b.tool("topics --delete --topic made", "")

	b.createTopic("kept", 1)
	listed := b.tool("topics --list", "")
	expectOutput(b.t, listed, `^kept$`)
	if strings.Contains(listed, "made") {
		b.t.Fatalf("the deleted topic is listed:\n%s", listed)
	}
}

func testConfigsTool(b *broker) {
	b.createTopic("tuned", 1, "max.message.bytes=100")
	b.tool("configs --alter --topic tuned --add-config compression.type=zstd --delete-config max.message.bytes", "")
	expectOutput(b.t, b.tool("configs --describe --topic tuned --all", ""),
		`^\s+compression\.type=zstd sensitive=false`, `^\s+cleanup\.policy=delete sensitive=false`)
	expectOutput(b.t, b.tool("configs --describe --broker 0 --all", ""), `^\s+num\.partitions=1 `)

	// Both changes apply at once: the record is over the old limit, and arrives uncompressed.
	b.append("tuned", "large", 1, franzGoCodec("none"))
	if codec := codecNames[b.fetch("tuned")[0].Attrs.CompressionType()]; codec != "zstd" {
		b.t.Fatalf("stored with codec %s, want zstd", codec)
	}
}

func testConsumerGroupsTool(b *broker) {
	b.createTopic("lagged", 1)
	stored := b.append("lagged", "r", 50)
	b.awaitEviction("lagged")
	franzGo{}.consume(b.t, b.addr, "lagged", "laggards", 50)

	expectOutput(b.t, b.tool("consumer-groups --list --state", ""), `^laggards\s+Empty`)
	b.tool("consumer-groups --group laggards --topic lagged --reset-offsets --to-offset 20 --execute", "")
	expectOutput(b.t, b.tool("consumer-groups --describe --group laggards", ""), `^laggards\s+lagged\s+0\s+20\s+50\s+30\s`)
	expectEntries(b.t, franzGo{}.consume(b.t, b.addr, "lagged", "laggards", 30), stored[20:])

	expectOutput(b.t, b.tool("consumer-groups --delete --group laggards", ""), `successful`)
	groups, err := b.admin.ListGroups(patient(b.t))
	mustSucceed(b.t, err)
	if _, listed := groups["laggards"]; listed {
		b.t.Fatal("the deleted group is listed")
	}
}

func testOffsetTools(b *broker) {
	b.createTopic("trimmed", 1)
	b.append("trimmed", "early", 30)
	b.awaitEviction("trimmed")
	b.append("trimmed", "late", 20)
	b.awaitEviction("trimmed")
	records := b.fetch("trimmed")

	expectOutput(b.t, b.tool("get-offsets --topic trimmed", ""), `^trimmed:0:50$`)
	byTime := fmt.Sprintf("get-offsets --topic trimmed --time %d", records[30].Timestamp.UnixMilli())
	expectOutput(b.t, b.tool(byTime, ""), `^trimmed:0:30$`)

	request := writeTemp(b.t, `{"version": 1, "partitions": [{"topic": "trimmed", "partition": 0, "offset": 12}]}`)
	expectOutput(b.t, b.tool("delete-records --offset-json-file "+request, ""), `trimmed-0\s+low_watermark: 12$`)
	expectOutput(b.t, b.tool("get-offsets --topic trimmed --time earliest", ""), `^trimmed:0:12$`)
	expectEntries(b.t, franzGo{}.consume(b.t, b.addr, "trimmed", "after-trim", 38), entriesOf(records[12:]))

	expectOutput(b.t, b.tool("log-dirs --describe --topic-list trimmed", ""), regexp.QuoteMeta(`"partition":"trimmed-0"`))
}

func testConsoleTools(b *broker) {
	const lines = "one\ntwo\nthree\n"
	b.tool("console-producer --topic typed", lines) // creates the topic
	b.awaitEviction("typed")
	if got := b.tool("console-consumer --topic typed --from-beginning --max-messages 3", ""); got != lines {
		b.t.Fatalf("got %q, want %q", got, lines)
	}
}

func testPerfTools(b *broker) {
	b.createTopic("measured", 2)
	expectOutput(b.t, b.tool("producer-perf-test --topic measured --num-records 20000 --record-size 500 --throughput -1", ""),
		`^20000 records sent`)
	if stored := sumOffsets(b.ends("measured")); stored != 20000 {
		b.t.Fatalf("%d records are stored, want 20000", stored)
	}
	b.awaitEviction("measured")
	expectOutput(b.t, b.tool("consumer-perf-test --topic measured --num-records 20000 --timeout 60000", ""), `, 20000, `)
}
