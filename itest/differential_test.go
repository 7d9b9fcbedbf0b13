package itest

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

var (
	differentialSeed  = flag.Uint64("differential.seed", 1, "the seed of the requests that Kafka and tierlog are both sent")
	differentialSteps = flag.Int("differential.steps", 1500, "how many steps that workload takes")
)

// TestDifferential sends the same requests to Apache Kafka and to tierlog.
func TestDifferential(t *testing.T) {
	kafka, node := testbed.StartKafka(t, nil), testbed.StartNode(t, eagerTiering)
	connect := func(t *testing.T) *twins {
		return &twins{t: t, kafka: &side{t: t, addr: kafka.Addr}, tierlog: &side{t: t, addr: node.Kafka}, compared: map[string]int{}}
	}
	restart := func() {
		kafka.Stop()
		node.Stop()
		node.Wipe()
		node.Start()
		kafka.Start()
	}
	t.Run("seeded", func(t *testing.T) { testSeededRequests(connect(t), dialBroker(t, node.Kafka), restart) })
	t.Run("intended", func(t *testing.T) { testIntendedDifferences(connect(t), dialBroker(t, node.Kafka)) })
}

// testSeededRequests has a restart after its first round, which gives both
// sides a second leader epoch. tierlog also loses its disk.
func testSeededRequests(tw *twins, tiered *broker, restart func()) {
	const rounds = 3
	t := tw.t
	t.Logf("-differential.seed=%d", *differentialSeed)
	w := &workload{twins: tw, random: rand.New(rand.NewPCG(*differentialSeed, 0)), began: time.Now().UnixMilli(), sequences: map[string]int32{}}
	for topic, configs := range workloadTopics {
		w.agree(topic, always(createTopicsRequest(topic, workloadPartitions, 1, configs...)))
	}
	w.awaitServers()
	w.kafka.firstEpoch, w.tierlog.firstEpoch = w.kafka.epoch, w.tierlog.epoch
	for w.round = range rounds {
		if w.round == 1 {
			restart()
			w.kafka.conn, w.tierlog.conn = nil, nil
			w.awaitServers()
		}
		for range *differentialSteps / rounds {
			w.step()
		}
		for topic := range workloadTopics {
			tiered.awaitEviction(topic)
		}
		w.compareLogs()
	}
	for _, outcome := range slices.Sorted(maps.Keys(w.compared)) {
		t.Logf("%5d %s", w.compared[outcome], outcome)
	}
}

// awaitServers returns once both sides serve the workload's topics and groups.
func (w *workload) awaitServers() {
	for topic := range workloadTopics {
		w.settle(topic)
	}
	for _, request := range []kmsg.Request{&kmsg.FindCoordinatorRequest{CoordinatorKey: "g1"}, &kmsg.OffsetFetchRequest{Version: 7, Group: "g1"}} {
		testbed.Eventually(w.t, func() error {
			_, err := w.ask("at the start", always(request))
			return err
		})
	}
}
