package cli

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTopicCommands(t *testing.T) {
	s := startServer(t, "")
	s.run("topic create t partitions=2 retention.ms=30d").prints("t has 2 partitions, retention.ms=30d\n")
	s.run("topic create t partitions=3").exits(exitFailed, "exists with other settings")
	s.run("topic alter t segment.bytes=1MiB --reset retention.ms").prints("t has 2 partitions, segment.bytes=1MiB\n")
	s.run("topic alter t segment.byte=1").exits(exitUsage, `did you mean "segment.bytes"`)
	s.run("topic alter t 30d").exits(exitUsage)

	s.pipe("a\nb\nc\n", "produce t -p 1").exits(exitOK)
	s.run("topic trim t --to 1").exits(exitUsage, "--partition")
	s.run("topic trim t --to 1 -p 1").exits(exitOK)
	s.run("flush").exits(exitOK)
	s.run("topic describe t").shows(`segment.bytes +1MiB +\(set on this topic\)`, `retention.ms +7d\n`, `t-1 +- +1\.\.2 +- `)
	s.run("topic list").shows(`t +2 +disk +2 `)
	s.run("__complete consume", "").shows(`^t\n`)
	s.run("topic delete t").prints("deleted t\n")
	s.run("topic list --json").shows(`"topics": \[\]`)
}

func TestGroupCommandsMoveAKafkaConsumer(t *testing.T) {
	s := startServer(t, "")
	s.pipe("a\nb\nc\n", "produce t").exits(exitOK)
	const name = "odd/\x1b[2J"
	s.run("group seek --to -1", name, "t").shows(`t-0 +2 +1 `)
	s.run("status").shows(`"odd/\\x1b\[2J" +Empty +0 +1`)

	consumer, err := kgo.NewClient(kgo.SeedBrokers(s.kafka), kgo.ConsumerGroup(name), kgo.ConsumeTopics("t"))
	check(t, err)
	defer consumer.Close()
	if records := consumer.PollFetches(t.Context()).Records(); len(records) != 1 || string(records[0].Value) != "c" {
		t.Fatalf("got %v", records)
	}
	check(t, consumer.CommitUncommittedOffsets(t.Context()))
	s.run("group describe", name).shows("1 member", `t-0 +3 +0 `)
	s.run("group seek --to start", name, "t").exits(exitFailed, "members")

	consumer.Close()
	s.run("group delete", name).exits(exitOK)
	s.run("group describe", name).exits(exitNotFound)
	s.run("group list --json").shows(`"groups": \[\]`)
}

func TestCommandsWithoutAServer(t *testing.T) {
	offline(t, "version").shows(`^tierlog v1\.2\.3 `)
	offline(t, "completion bash").shows("__tierlog")
	offline(t, "config check --config ../../config.yaml").shows("is valid", `bucket +data/remote \(directory\)`)
	bad := writeFile(t, "bad.yaml", "remote:\n  ulr: x\nstop_timeout: soon\n")
	for _, command := range []string{"config check", "serve"} {
		offline(t, command+" --config", bad).exits(exitUsage, `bad.yaml:2: remote.ulr: unknown key; did you mean "remote.url"?`, "bad.yaml:3: stop_timeout")
	}

	gone := startServer(t, "")
	gone.stop()
	gone.run("status").exits(exitUnavailable, "tierlog serve")
	for line, mention := range map[string]string{
		"consme":                        `did you mean "consume"`,
		"topic lsit":                    `did you mean "list"`,
		"consume":                       "consume TOPIC",
		"consume t --form 1":            "unknown flag",
		"consume t --from yesterday":    "not a position",
		"consume t --limit 0":           "--limit",
		"consume t --slot 1":            "--bucket",
		"consume t --bucket b --addr a": "addr",
		"consume t --bucket gs://b":     "s3://",
		"produce t --format csv":        "lines",
		"produce t --partition -1":      "from 0",
		"topic trim t":                  `"to"`,
		"status --addr ftp://h":         "must look like",
	} {
		gone.run(line).exits(exitUsage, mention)
	}
}
