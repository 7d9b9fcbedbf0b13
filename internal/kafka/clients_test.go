package kafka

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/record"
)

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// produceAndConsume sends records through franz-go and reads them in a group.
func produceAndConsume(t *testing.T, n *node, options ...kgo.Opt) {
	ctx, name := testContext(t), strings.ReplaceAll(t.Name(), "/", ".")
	cl, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(n.addr()), kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic(name),
		kgo.ConsumeTopics(name), kgo.ConsumerGroup(name), kgo.ProducerBatchCompression(kgo.NoCompression()),
	)...)
	check(t, err)
	defer cl.Close()
	var want, got []string
	var records []*kgo.Record
	for i := range 200 {
		want = append(want, strings.Repeat(fmt.Sprint(i), 10*i+1))
		records = append(records, kgo.StringRecord(want[i]))
	}
	check(t, cl.ProduceSync(ctx, records...).FirstErr())
	for len(got) < len(want) {
		fetches := cl.PollFetches(ctx)
		check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	equal(t, "values", got, want)
	check(t, cl.CommitUncommittedOffsets(ctx))
}

func TestFranzGoOldAndNew(t *testing.T) {
	n := startNode(t)
	for name, versions := range map[string]*kversion.Versions{
		"0.11": kversion.V0_11_0(), "2.4": kversion.V2_4_0(), "current": kversion.Stable(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			produceAndConsume(t, n, kgo.MaxVersions(versions))
		})
	}
}

func TestFranzGoOverTLSWithSASL(t *testing.T) {
	ca := authtest.NewAuthority(t)
	n := startNode(t, withUsers, withTLS(ca))
	for name, options := range map[string][]kgo.Opt{
		"plain":        {kgo.SASL(plain.Auth{User: "root", Pass: password}.AsMechanism())},
		"scram-256":    {kgo.SASL(scram.Auth{User: "root", Pass: password}.AsSha256Mechanism())},
		"scram-512-v0": {kgo.SASL(scram.Auth{User: "root", Pass: password}.AsSha512Mechanism()), kgo.MaxVersions(kversion.V0_11_0())},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			produceAndConsume(t, n, append(options, kgo.DialTLSConfig(ca.ClientConfig()))...)
		})
	}
}

// kafka-go's group reader has fixed, old versions of Metadata and JoinGroup.
func TestKafkaGoOnItsDefaults(t *testing.T) {
	n := startNode(t)
	n.createTopic("t", nil)
	n.dial().append("t", 0, batchOf(t, "a"))
	reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{n.addr()}, Topic: "t", GroupID: "g", MaxWait: 100 * time.Millisecond})
	defer reader.Close()
	message, err := reader.ReadMessage(testContext(t))
	check(t, err)
	equal(t, "value", string(message.Value), "a")
}

func TestJoinGroupV1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, piped)
		join := &kmsg.JoinGroupRequest{
			Version: 1, Group: "g", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		}
		first := n.dial()
		joined := first.do(join).(*kmsg.JoinGroupResponse)
		expectCode(t, joined.ErrorCode, nil)
		equal(t, "leader", joined.LeaderID, joined.Members[0].MemberID)
		first.do(metadataOf(1))

		// The second waits for the first to join again, but not once it has hung up.
		second := n.dial()
		second.send(join)
		synctest.Wait()
		equal(t, "open connections", len(n.server.slots), 2)
		second.Close()
		synctest.Wait()
		equal(t, "open connections", len(n.server.slots), 1)
	})
}

func TestKcatCompressesAndLists(t *testing.T) {
	if _, err := exec.LookPath("kcat"); err != nil {
		if os.Getenv("ITEST_REQUIRE") == "1" {
			t.Fatal(err)
		}
		t.Skip("kcat is not installed")
	}
	n := startNode(t)
	kcat := func(input string, args ...string) string {
		cmd := exec.CommandContext(testContext(t), "kcat", append([]string{"-b", n.addr()}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("kcat %v: %v\n%s", args, err, output)
		}
		return string(output)
	}
	line := strings.Repeat("compressible ", 100) + "\n"
	for _, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
		topic := codec.String()
		kcat(line, "-P", "-t", topic, "-z", topic)
		equal(t, "stored codec", record.Batch(fetched(n.dial().do(fetchOf(topic, 0)))[0].RecordBatches).Codec(), codec)
		equal(t, "consumed", kcat("", "-C", "-t", topic, "-c", "1", "-q"), line)
		if listing := kcat("", "-L"); !strings.Contains(listing, fmt.Sprintf("topic %q", topic)) {
			t.Fatalf("%s is missing from\n%s", topic, listing)
		}
	}
}
