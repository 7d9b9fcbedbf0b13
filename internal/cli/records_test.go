package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func TestProduceThenConsume(t *testing.T) {
	s := startServer(t, "")
	s.pipe("hello\n", "produce greetings").prints("")
	s.run("consume greetings").prints("hello\n")

	s.pipe("\ufeffa\r\n\r\nb", "produce t --json").shows(`"count": 3`, `"last_offset": 2`)
	s.run("produce t --key k --format json", writeFile(t, "x.json", `[1, {"c": 2}]`)).exits(exitOK)
	for line, want := range map[string]string{
		"consume t":                      "a\n\nb\n1\n{\"c\": 2}\n",
		"consume t --from 2 --to 4":      "b\n1\n",
		"consume t --from -1":            "{\"c\": 2}\n",
		"consume t --from -1h --limit 1": "a\n",
		"consume t --to -1h":             "",
		"consume t --key k --keys -n 1":  "k\t1\n",
		"consume t --follow --to 1":      "a\n",
		"get t k":                        `{"c": 2}`,
	} {
		s.run(line).prints(want)
	}
	s.run("consume t --from 9").exits(exitFailed, "out of range")
	s.run("consume t --partition 1").exits(exitNotFound)
	s.run("consume absent").exits(exitNotFound)
	s.run("get t absent").exits(exitNotFound)
}

func TestAnyBytesSurviveACopy(t *testing.T) {
	s := startServer(t, "topic_defaults: {partitions: 2}")
	const value = "\xff\x00\r\n\"x"
	keys := []string{"..", ".", "a/b", "", "\xfe ?%", "/"}
	for _, key := range keys {
		s.pipe(value, "produce a --format raw --key", key).exits(exitOK)
	}
	original := s.run("consume a --json").exits(exitOK).stdout.String()
	s.pipe(original, "produce b --format records").exits(exitOK)
	s.run("consume b --json").prints(original)
	for _, key := range keys {
		s.run("get b", key).prints(value)
	}
}

func numbered(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "%d\n", i)
	}
	return text.String()
}

func TestLongInputsKeepTheirOrderAndLineNumbers(t *testing.T) {
	s := startServer(t, "")
	text := numbered(2*pieceLines + 1)
	s.pipe(text, "produce t").exits(exitOK)
	s.run("consume t").prints(text)

	bad := writeFile(t, "bad.ndjson", text+"oops\n")
	s.run("produce u --format ndjson", bad).exits(exitUsage, fmt.Sprintf("bad.ndjson, line %d: bad JSON", 2*pieceLines+2), "had been appended")
	s.run("produce v", bad, "absent").exits(exitUsage, "absent")
	s.run("consume v").exits(exitNotFound)
}

func TestPiecesHoldWholeLinesWithinTheirLimits(t *testing.T) {
	long := strings.Repeat("x", 3*blockBytes) + "\n"
	for _, text := range []string{"", "a", numbered(3 * pieceLines), strings.Repeat(long, 20) + "end"} {
		var joined strings.Builder
		for p, err := range pieces(t.Context(), iotest.DataErrReader(strings.NewReader(text)), true) {
			check(t, err)
			before := joined.String()
			if p.linesBefore != strings.Count(before, "\n") || before != "" && !strings.HasSuffix(before, "\n") {
				t.Fatalf("a piece after %d bytes claims to follow %d lines", len(before), p.linesBefore)
			}
			if lines := strings.Count(string(p.body), "\n"); lines > pieceLines || len(p.body) > pieceBytes+len(long) {
				t.Fatalf("a piece has %d lines and %d bytes", lines, len(p.body))
			}
			joined.Write(p.body)
		}
		if joined.String() != text {
			t.Errorf("%d bytes came back as %d", len(text), joined.Len())
		}
	}
}

func TestLinesFlowAsTheyArrive(t *testing.T) {
	s := startServer(t, "topics: {t: {partitions: 2}}")
	input, typing := io.Pipe()
	defer typing.Close()
	producer := launch(t, Process{Args: []string{"produce", "t", "--addr", s.http}, Stdin: input})
	follower := s.run("consume t --follow")
	for _, line := range []string{"one\n", "\ufefftwo\n", "three\n"} {
		_, err := io.WriteString(typing, line)
		check(t, err)
		follower.await(&follower.stdout, line)
	}
	follower.stop()
	producer.interrupt()
	producer.exits(exitInterrupted, "interrupted")
}

func TestFollowingOutlastsARestart(t *testing.T) {
	s := startServer(t, "")
	s.pipe("a\nb\n", "produce t").exits(exitOK)
	follower := s.run("consume t --from -1 --follow --limit 3")
	follower.await(&follower.stdout, "b\n")
	s.stop()
	follower.await(&follower.stderr, "retrying")

	s = newServer(t, s.bucket, "", "TIERLOG_LISTEN_HTTP="+s.http).ready()
	s.pipe("c\nd\ne\n", "produce t").exits(exitOK)
	follower.prints("b\nc\nd\n")
}

func TestFollowingNoticesALostTail(t *testing.T) {
	direct, bucket, setBroken := breakableBucket(t)
	const yaml = "stop_timeout: 50ms\nremote: {lease: 200ms}\ntopics: {t: {}}"
	s := newServer(t, bucket, yaml).ready()
	s.pipe("kept", "produce t").exits(exitOK)
	s.run("flush").exits(exitOK)
	setBroken(true)
	s.pipe("lost", "produce t").exits(exitOK)
	follower := s.run("consume t --follow")
	follower.await(&follower.stdout, "lost\n")
	s.interrupt()
	s.exits(exitFailed)

	s = newServer(t, direct, yaml, "TIERLOG_LISTEN_HTTP="+s.http).ready()
	s.pipe("new\nnewer", "produce t").exits(exitOK)
	follower.exits(exitFailed, "truncated")
}

func TestConsumeFromABucket(t *testing.T) {
	s := startServer(t, "remote: {max_lag: 100ms}\ntopic_defaults: {segment.bytes: 1KiB}")
	text := numbered(1000)
	s.pipe(text, "produce t").exits(exitOK)
	s.pipe("tail", "produce t").exits(exitOK)
	s.run("flush").exits(exitOK)
	offline(t, "consume t --follow --from 1000 --limit 1 --bucket", s.bucket).prints("tail\n")
	s.stop()
	offline(t, "consume t --bucket", s.bucket).prints(text + "tail\n")
	offline(t, "consume absent --bucket", s.bucket).exits(exitNotFound)

	absent := filepath.Join(t.TempDir(), "absent")
	offline(t, "consume t --bucket", absent).exits(exitNotFound, "no tierlog store")
	if _, err := os.Stat(absent); err == nil {
		t.Error("reading a bucket created it")
	}
}

func TestConsumeFromSlots(t *testing.T) {
	bucket := t.TempDir()
	for _, topic := range []string{"t", "other", "t"} {
		s := newServer(t, bucket, "remote: {slots: 3, lease: 2s}").ready()
		slot := s.run("status").exits(exitOK)
		s.pipe(slot.await(&slot.stdout, `slot \d`)[0], "produce", topic).exits(exitOK)
		s.run("flush").exits(exitOK)
	}
	offline(t, "consume t --bucket", bucket).prints("slot 0\nslot 2\n")
	offline(t, "consume t --json --slot 2 --bucket", bucket).shows(`^\{.*"value":"slot 2".*"slot":2\}\n$`)
	offline(t, "consume t --bucket", filepath.Join(bucket, "0")).prints("slot 0\n")
	offline(t, "consume t --slot 3 --bucket", bucket).exits(exitNotFound)
}

func TestAClosedPipeEndsAReadQuietlyAndCleansUp(t *testing.T) {
	s := startServer(t, "")
	s.pipe("a", "produce t").exits(exitOK)
	s.stop()
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	reader, writer, err := os.Pipe()
	check(t, err)
	defer writer.Close()
	check(t, reader.Close())

	var stderr output
	code := Run(t.Context(), Process{Args: []string{"consume", "t", "--bucket", s.bucket}, Stdout: writer, Stderr: &stderr})
	if left, err := os.ReadDir(scratch); code != exitBrokenPipe || stderr.String() != "" || len(left) > 0 || err != nil {
		t.Errorf("exit code %d, %q, and left %v, %v", code, &stderr, left, err)
	}
}
