package itest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// A fault is inflicted on the leader of a partition, and is over when inflict returns.
type fault struct {
	name    string
	inflict func(r *faultRound)
}

// A faultRound is one fault in a trial.
type faultRound struct {
	*trial
	partition, leader int32
	victim            *testbed.Node
	// witness is another node.
	witness int32
	// brief ends the fault at a random moment, whatever the cluster has made of it by then.
	brief bool
}

var faults = []fault{
	{"kill -9", func(r *faultRound) {
		r.victim.Kill()
		r.hold(r.awaitTakeover)
		r.victim.Start()
	}},
	{"SIGTERM", func(r *faultRound) {
		r.victim.Stop()
		r.hold(r.awaitTakeover)
		r.victim.Start()
	}},
	{"pause", func(r *faultRound) {
		r.victim.Pause()
		r.hold(r.awaitTakeover)
		r.victim.Resume()
	}},
	{"wiped disk", func(r *faultRound) {
		r.victim.Kill()
		r.victim.Wipe()
		r.victim.Start()
	}},
	// Clients and the bucket still reach a leader that does not know that it has been replaced.
	{"cut off from peers and etcd", func(r *faultRound) {
		r.network.Cut(r.leader, testbed.Peers|testbed.ToEtcd)
		r.hold(r.awaitTakeover)
		r.network.Heal()
	}},
	{"cut off from peers", func(r *faultRound) {
		r.network.Cut(r.leader, testbed.Peers)
		r.hold(func() {
			r.view.await(r.witness, trialTopic, func(p partitionState) bool {
				return len(p.ISR) == 1 || !slices.Contains(p.ISR, r.leader)
			})
		})
		r.network.Heal()
	}},
	{"cut off from etcd and clients", func(r *faultRound) {
		r.network.Cut(r.leader, testbed.ToEtcd|testbed.Requests|testbed.Replies)
		r.hold(r.awaitTakeover)
		r.network.Heal()
	}},
	// Producers send again what is already committed, and the next leader must recognise it.
	{"acknowledgements lost", func(r *faultRound) {
		r.network.Cut(r.leader, testbed.Replies)
		time.Sleep(100*time.Millisecond + rand.N(200*time.Millisecond)) // picks the moment of the kill
		r.victim.Kill()
		r.network.Sever(r.leader)
		r.network.Heal()
		r.victim.Start()
	}},
	{"etcd killed", func(r *faultRound) {
		// A handover that only its old leader has heard of would stop a partition until etcd is back.
		for node := range int32(clusterNodes) {
			r.view.await(node, trialTopic, func(p partitionState) bool { return p.Leader == p.Replicas[0] && len(p.ISR) == clusterNodes })
		}
		r.etcd.Kill()
		r.hold(r.awaitWritesWithoutEtcd)
		r.etcd.Start()
	}},
	// Every lease expires at once when etcd wakes, and one node has really gone.
	{"etcd paused, and kill -9", func(r *faultRound) {
		r.etcd.Pause()
		r.victim.Kill()
		r.hold(func() { time.Sleep(trialSession) })
		r.etcd.Resume()
		r.victim.Start()
	}},
	// The first leader returns with records that nobody else has, to a log that two others have led.
	{"double failover", func(r *faultRound) {
		r.network.Cut(r.leader, testbed.Peers)
		time.Sleep(rand.N(200 * time.Millisecond)) // picks the moment of the kill
		r.victim.Kill()
		r.network.Sever(r.leader)
		second := r.nodes[r.awaitSuccessor()]
		time.Sleep(rand.N(200 * time.Millisecond)) // and of the next
		second.Kill()
		r.network.Heal()
		testbed.Cluster{r.victim, second}.Start()
	}},
	{"kill -9 of every node", func(r *faultRound) {
		r.nodes.Kill()
		r.nodes.Start()
	}},
}

// hold lets a fault last until the cluster has reacted.
func (r *faultRound) hold(awaitReaction func()) {
	if r.brief {
		time.Sleep(rand.N(trialSession))
	} else {
		awaitReaction()
	}
}

func (r *faultRound) awaitSuccessor() int32 {
	return r.view.awaitLeader(r.witness, trialTopic, r.partition, r.leader)
}

// awaitTakeover returns once every partition takes writes without the victim.
func (r *faultRound) awaitTakeover() {
	r.awaitSuccessor()
	r.awaitWrites()
}

func (r *faultRound) awaitWritesWithoutEtcd() {
	r.victim.Await(func() error {
		status, err := r.victim.Get("/v1/status")
		if err == nil && !strings.Contains(status, `"etcd_error"`) {
			return fmt.Errorf("the node has not noticed that etcd is gone: %s", status)
		}
		return err
	})
	r.awaitWrites()
}
