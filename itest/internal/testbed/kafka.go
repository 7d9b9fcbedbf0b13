package testbed

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A Kafka is a one-node Apache Kafka cluster in KRaft mode.
type Kafka struct {
	*Process // nil before the first Launch

	Addr     string   // host:port
	LogDir   string   // log.dirs
	JVMFlags []string // for the next Launch; they favour a quick start unless changed

	tb         testing.TB
	properties string
}

// NewKafka formats a broker's storage. The overrides are broker properties.
func NewKafka(tb testing.TB, overrides map[string]string) *Kafka {
	tb.Helper()
	dir, controller := tb.TempDir(), FreeAddr(tb)
	k := &Kafka{
		Addr:       FreeAddr(tb),
		LogDir:     filepath.Join(dir, "logs"),
		JVMFlags:   quickStart(),
		tb:         tb,
		properties: filepath.Join(dir, "server.properties"),
	}
	properties := map[string]string{
		"process.roles":                            "broker,controller",
		"node.id":                                  "0",
		"listeners":                                "PLAINTEXT://" + k.Addr + ",CONTROLLER://" + controller,
		"controller.listener.names":                "CONTROLLER",
		"controller.quorum.voters":                 "0@" + controller,
		"log.dirs":                                 k.LogDir,
		"log.cleaner.dedupe.buffer.size":           "16777216",
		"group.initial.rebalance.delay.ms":         "0",
		"offsets.topic.num.partitions":             "1",
		"offsets.topic.replication.factor":         "1",
		"transaction.state.log.num.partitions":     "1",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
	}
	maps.Copy(properties, overrides)
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		fmt.Fprintf(&text, "%s=%s\n", name, properties[name])
	}
	if err := os.WriteFile(k.properties, []byte(text.String()), 0o600); err != nil {
		tb.Fatal(err)
	}
	Run(tb, Tool(tb, "storage", "format", "--cluster-id", "dGllcmxvZy10ZXN0YmVkMA", "--config", k.properties))
	return k
}

// StartKafka is [NewKafka] and then [Kafka.Start].
func StartKafka(tb testing.TB, overrides map[string]string) *Kafka {
	tb.Helper()
	k := NewKafka(tb, overrides)
	k.Start()
	return k
}

// Launch runs the broker without waiting for it.
func (k *Kafka) Launch() {
	k.tb.Helper()
	k.Process = Start(k.tb, JavaWith(k.tb, KafkaJars, k.JVMFlags, "kafka.Kafka", k.properties))
}

// Start runs the broker and waits until it lists itself as alive.
func (k *Kafka) Start() {
	k.tb.Helper()
	k.Launch()
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Addr), kgo.RequestRetries(0))
	if err != nil {
		k.tb.Fatal(err)
	}
	defer client.Close()
	k.Await(func() error {
		ctx, cancel := context.WithTimeout(k.tb.Context(), Patience)
		defer cancel()
		metadata, err := kadm.NewClient(client).BrokerMetadata(ctx)
		if err == nil && len(metadata.Brokers) == 0 {
			return fmt.Errorf("%s lists no broker", k.Addr)
		}
		return err
	})
}

// Stop shuts the broker down cleanly.
func (k *Kafka) Stop() {
	k.tb.Helper()
	const terminatedJVM = 128 + 15
	if code := k.Terminate(); code != terminatedJVM {
		k.tb.Fatalf("Kafka exited with code %d on SIGTERM", code)
	}
}
