package testbed

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A Kafka is a node of Apache Kafka in KRaft mode, which is both a broker and a controller.
type Kafka struct {
	*Process // nil before the first Launch

	Addr     string   // host:port
	LogDir   string   // log.dirs
	JVMFlags []string // for the next Launch; they favour a quick start unless changed

	tb         testing.TB
	properties string
}

// NewKafka formats the storage of a cluster's only node. The overrides are broker properties.
func NewKafka(tb testing.TB, overrides map[string]string) *Kafka {
	tb.Helper()
	return NewKafkaCluster(tb, 1, overrides)[0]
}

// NewKafkaCluster is [NewKafka] for several nodes, which it returns in the order of their ids.
// None is ready until most have been launched.
func NewKafkaCluster(tb testing.TB, nodes int, overrides map[string]string) []*Kafka {
	tb.Helper()
	controllers, cluster := make([]string, nodes), make([]*Kafka, nodes)
	for id := range controllers {
		controllers[id] = FreeAddr(tb)
	}
	for id := range cluster {
		cluster[id] = newKafka(tb, id, controllers, overrides)
	}
	return cluster
}

func newKafka(tb testing.TB, id int, controllers []string, overrides map[string]string) *Kafka {
	tb.Helper()
	var voters []string
	for voter, addr := range controllers {
		voters = append(voters, fmt.Sprintf("%d@%s", voter, addr))
	}
	dir := tb.TempDir()
	k := &Kafka{
		Addr:       FreeAddr(tb),
		LogDir:     filepath.Join(dir, "logs"),
		JVMFlags:   quickStart(),
		tb:         tb,
		properties: filepath.Join(dir, "server.properties"),
	}
	properties := map[string]string{
		"process.roles":                            "broker,controller",
		"node.id":                                  strconv.Itoa(id),
		"listeners":                                "PLAINTEXT://" + k.Addr + ",CONTROLLER://" + controllers[id],
		"controller.listener.names":                "CONTROLLER",
		"controller.quorum.voters":                 strings.Join(voters, ","),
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
	k.Wipe()
	return k
}

// Wipe gives a node that is not running an empty, formatted disk.
func (k *Kafka) Wipe() {
	k.tb.Helper()
	if err := os.RemoveAll(k.LogDir); err != nil {
		k.tb.Fatal(err)
	}
	Run(k.tb, Tool(k.tb, "storage", "format", "--cluster-id", "dGllcmxvZy10ZXN0YmVkMA", "--config", k.properties))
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

// Start is [Kafka.Launch] and then [Kafka.AwaitReady].
func (k *Kafka) Start() {
	k.tb.Helper()
	k.Launch()
	k.AwaitReady()
}

// AwaitReady waits until the broker answers, and lists a broker as alive.
func (k *Kafka) AwaitReady() {
	k.tb.Helper()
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
