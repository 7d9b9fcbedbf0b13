package itest

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// shortLease lets a takeover happen soon, and is still long enough for a busy owner to renew.
const shortLease = "remote: {lease: 3s}"

func TestSecondProcessIsToldWhoHoldsTheDisk(t *testing.T) {
	t.Parallel()
	owner := testbed.StartNode(t, "topics: {events: {}}")
	b := dialBroker(t, owner.Kafka)
	before := b.append("events", "before", 10)

	second := testbed.NewNode(t, fmt.Sprintf("{data_dirs: [%q], remote: {url: %q}}", owner.DataDir, owner.RemoteDir))
	expectFailure(t, testbed.Command(t, "serve", "--config", second.ConfigFile), `\b`+strconv.Itoa(owner.PID())+`\b`)

	b.expectLog("events", before, b.append("events", "after", 10))
	owner.Stop()
}

// launchStandby starts a node behind a proxy, and returns once it has watched the lease stay taken.
func launchStandby(t *testing.T, bucket testbed.Bucket, driver string, config ...string) *testbed.Node {
	t.Helper()
	bucket, proxy := behindProxy(t, bucket)
	standby := testbed.NewNode(t, append(config, bucket.Config(driver))...)
	standby.Launch()
	standby.Await(func() error {
		if n := proxy.Count(http.MethodGet, "/nodes/"); n < 6 {
			return fmt.Errorf("the standby has read node records only %d times", n)
		}
		return nil
	})
	if _, err := standby.Get("/healthz"); err != nil {
		t.Fatalf("a standby is not healthy: %v", err)
	}
	if standby.Ready() == nil {
		t.Fatal("a standby is ready while the owner lives")
	}
	return standby
}

func TestStandbyTakesOverFromAPausedOwner(t *testing.T) {
	eachDriver(t, func(t *testing.T, bucket testbed.Bucket, driver string) {
		owner := testbed.StartNode(t, bucket.Config(driver), shortLease)
		old := dialBroker(t, owner.Kafka)
		old.createTopic("events", 1, "durability=bucket")
		standby := launchStandby(t, bucket, driver, shortLease)
		straggler := old.client(kgo.DefaultProduceTopic("events"))
		first := kgo.KeyStringRecord("first", "acknowledged by the owner")
		mustSucceed(t, straggler.ProduceSync(patient(t), first).FirstErr())

		owner.Pause()
		var staleAcknowledged atomic.Bool
		straggler.Produce(t.Context(), kgo.KeyStringRecord("stale", "sent to the paused owner"), func(_ *kgo.Record, err error) {
			staleAcknowledged.Store(err == nil)
		})
		standby.Await(standby.Ready)
		b := dialBroker(t, standby.Kafka)
		want := append([]entry{entryOf(first)}, b.append("events", "successor", 50)...)

		owner.Resume()
		if code := owner.Wait(); code <= 0 {
			t.Fatalf("the superseded owner exited with code %d", code)
		}
		straggler.Close()
		if staleAcknowledged.Load() {
			t.Fatal("the superseded owner acknowledged a record")
		}
		b.expectLog("events", want)

		// The old disk comes back, perhaps with the stale record where the successor's are.
		standby.Stop()
		owner.Start()
		b = dialBroker(t, owner.Kafka)
		b.expectLog("events", want, b.append("events", "returned", 10))
	})
}

func TestReplacementInheritsTheSlotThatWasLeft(t *testing.T) {
	t.Parallel()
	bucket := testbed.NewBucket(t)
	config := []string{bucket.Config("minio"), shortLease, "remote: {slots: 2}", "topics: {events: {durability: bucket}}"}
	replicas := []*testbed.Node{testbed.NewNode(t, config...), testbed.NewNode(t, config...)}
	for _, replica := range replicas {
		replica.Launch()
	}
	var logs [][]entry
	for i, replica := range replicas {
		replica.Await(replica.Ready)
		logs = append(logs, dialBroker(t, replica.Kafka).append("events", fmt.Sprint("replica", i), 20))
	}
	for _, o := range bucket.Objects() {
		if !strings.HasPrefix(o.Key, testbed.Prefix+"/0/") && !strings.HasPrefix(o.Key, testbed.Prefix+"/1/") {
			t.Errorf("%s is in neither slot", o.Key)
		}
	}

	replacement := launchStandby(t, bucket, "minio", config...)
	replicas[1].Kill()
	replacement.Await(replacement.Ready)
	dialBroker(t, replacement.Kafka).expectLog("events", logs[1])
	dialBroker(t, replicas[0].Kafka).expectLog("events", logs[0])
}

func TestReadReplicaFollowsWithoutWriting(t *testing.T) {
	eachDriver(t, func(t *testing.T, bucket testbed.Bucket, driver string) {
		writer := testbed.StartNode(t, bucket.Config(driver), "remote: {max_lag: 300ms}", "retention: {check_interval: 100ms}")
		w := dialBroker(t, writer.Kafka)
		w.createTopic("history", 2, "segment.ms=100", "local.retention.ms=0")
		history := w.append("history", "old", 200)
		w.awaitEviction("history")

		readOnly, proxy := behindProxy(t, bucket)
		var writes atomic.Int64
		proxy.Inject(func(r *http.Request) s3proxy.Fault {
			if r.Method == http.MethodGet || r.Method == http.MethodHead {
				return s3proxy.Fault{}
			}
			writes.Add(1)
			return s3proxy.Fault{Status: http.StatusForbidden, Code: "AccessDenied"}
		})
		replica := testbed.StartNode(t, readOnly.Config(driver), "remote: {read_only: true, max_lag: 300ms}")
		r := dialBroker(t, replica.Kafka)
		r.expectLog("history", history)

		// This topic never rolls, so the replica can know its records only from the tail.
		w.createTopic("live", 1)
		consumer := r.client(kgo.ConsumeTopics("live"))
		var live []entry
		for round := range 3 {
			appended := w.append("live", fmt.Sprint("round", round), 20)
			expectEntries(t, pollEntries(t, consumer, len(appended)), appended)
			live = append(live, appended...)
		}

		err := r.client().ProduceSync(patient(t), &kgo.Record{Topic: "live", Value: []byte("refused")}).FirstErr()
		if refusal, ok := errors.AsType[*kerr.Error](err); !ok || refusal.Retriable {
			t.Fatalf("an append to the replica: got %v, want an error that is final", err)
		}
		r.expectLog("live", live)
		replica.Stop()
		if n := writes.Load(); n > 0 {
			t.Fatalf("the replica tried %d writes", n)
		}
	})
}
