package itest

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// Each client must say that the feature is unsupported, where it might wait for a timeout.
func TestUnsupportedFeaturesAreRefusedPlainly(t *testing.T) {
	t.Parallel()
	const noTransactions = `does not support transactions`
	addr := testbed.StartNode(t, "topics: {events: {}}").Kafka
	t.Run("java transactions", func(t *testing.T) {
		producer := java(testbed.KafkaJars, "transactional.id=payments")
		expectFailure(t, producer.producer(t, addr, "events", []codecBatch{{"default", messages("r", 1)}}), noTransactions)
	})
	t.Run("kcat transactions", func(t *testing.T) {
		cmd := kcat{"transactional.id=payments"}.command(t, addr, "-P", "-t", "events")
		cmd.Stdin = strings.NewReader("record\n")
		expectFailure(t, cmd, noTransactions)
	})
	t.Run("java consumer protocol", func(t *testing.T) {
		consumer := java(testbed.KafkaJars, "group.protocol=consumer")
		expectFailure(t, consumer(t, "consume", addr, "events", "readers", "1"), `UnsupportedVersionException`)
	})
	expectOffsets(t, "log ends", dialBroker(t, addr).ends("events"), []int64{0})
}

// expectFailure runs a command that must fail by itself, with output that matches each pattern.
func expectFailure(t *testing.T, cmd *exec.Cmd, patterns ...string) {
	t.Helper()
	_, err := testbed.Try(cmd)
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		t.Fatalf("want a non-zero exit, got: %v", err)
	}
	_, output, _ := strings.Cut(err.Error(), "\n")
	expectOutput(t, output, patterns...)
}
