package httpapi

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/record"
)

const (
	appendT     = "POST /v1/topics/t/records"
	asEvents    = "Accept: text/event-stream"
	oneEachOfT3 = `{"partition":0,"value":"a"}` + "\n" + `{"partition":1,"value":"b"}` + "\n" + `{"partition":2,"value":"c"}`
)

func (n *testNode) ends(topic string) (ends []int64) {
	n.t.Helper()
	for _, p := range decode[api.Topic](n.do("GET /v1/topics/"+topic, "").is(200)).Partitions {
		ends = append(ends, p.End)
	}
	return ends
}

func expectEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRecordsPassUnalteredThroughAnyNode(t *testing.T) {
	c := newCluster(t, Options{})
	if leaders := c.create("t", `{"partitions": 3}`); !slices.Equal(slices.Sorted(slices.Values(leaders)), []int32{0, 1, 2}) {
		t.Fatalf("the leaders are %v", leaders)
	}
	odd := []record.Record{
		{Key: []byte{}, Value: []byte{}, Timestamp: 7, Headers: []record.Header{{Key: "\xff", Value: []byte{}}, {Key: ""}}},
		{Value: []byte("\x00\xff\r\n"), Timestamp: 8},
		{Key: []byte("gone"), Timestamp: 9},
	}
	var body []byte
	for _, r := range odd {
		for partition := range int32(3) {
			body = append(api.Record{Record: r, Partition: partition}.AppendJSON(body), '\n')
		}
	}
	for i, n := range c.nodes {
		n.do(appendT+"?format=records", string(body)+`{"partition":3,"value":"x"}`).is(400, "line 10")
		appended := decode[api.Appended](n.do(appendT+"?format=records", string(body)).is(200))
		if appended.Count != 9 || len(appended.Partitions) != 3 {
			t.Fatalf("got %+v", appended)
		}
		for partition, p := range appended.Partitions {
			expectEqual(t, p, api.Placement{Partition: int32(partition), Count: 3, FirstOffset: int64(3 * i), LastOffset: int64(3*i + 2), Epoch: p.Epoch})
		}
	}
	for _, n := range c.nodes {
		expectEqual(t, n.ends("t"), []int64{9, 9, 9})
		records := n.records("t", "")
		for i, r := range records {
			want := odd[i%3]
			want.Offset, want.Epoch = int64(i), r.Epoch
			expectEqual(t, r.Record, want)
		}
		a := n.do(readT+"?from=-2", "").is(200)
		expectEqual(t, fmt.Sprint(len(records), a.Header[api.HeaderFrom], a.Header[api.HeaderTo]), "9 [7] [9]")
		n.do(readT+"?from=10", "").is(416)
		n.do(readT+"?from=5&epoch=99", "").is(409, "truncated")
		n.do(readT+"?to=end", "", asEvents, "Last-Event-ID: 8").is(200, `"offset":8`, "event: end")
	}
	for i, n := range c.nodes {
		n.do(fmt.Sprintf("DELETE /v1/topics/t/partitions/0/records?to=%d", i+1), "").is(200, fmt.Sprintf(`"start":%d`, i+1))
	}
	c.nodes[0].do("POST /v1/flush", "").is(204)
	for _, p := range decode[api.Topic](c.nodes[1].do("GET /v1/topics/t", "")).Partitions {
		expectEqual(t, p.Shipped, 9)
	}
}

func TestAChangeOfTopicsShowsAtOnceThroughAnyNode(t *testing.T) {
	// Nodes learn of topics from the bucket, and node 1's is slow.
	bucket := membucket.New()
	c := newCluster(t, Options{}, func(o *cluster.Options) {
		o.Engine.Bucket = bucket.Connect(func(r membucket.Request) (fault membucket.Fault) {
			if o.NodeID == 1 && strings.HasSuffix(r.Key, "store.json") {
				fault.Delay = 50 * time.Millisecond
			}
			return fault
		})
	})
	first, slow := c.nodes[0], c.nodes[1]
	first.do("PUT /v1/topics/t", `{"replication.factor": 1}`).is(201)
	slow.do("GET /v1/topics/t", "").is(200)
	first.do("PATCH /v1/topics/t", `{"retention.ms": 12345678}`).is(200)
	slow.do("GET /v1/topics/t", "").is(200, "12345678")
	first.do("DELETE /v1/topics/t", "").is(204)
	slow.do("GET /v1/topics/t", "").is(404)
	first.do(appendT+"?acks=1", "x").is(200)
	slow.do(readT, "").is(200)
}

func TestKeysAreSoughtOnEveryLeader(t *testing.T) {
	c := newCluster(t, Options{})
	c.create("t", `{"partitions": 3}`)
	for partition, step := range []struct {
		value  string
		status int
	}{{`"first"`, 200}, {`""`, 200}, {"null", 404}} {
		line := fmt.Sprintf(`{"key_base64":"/y8=","value":%s,"partition":%d,"timestamp":%d}`, step.value, partition, partition+1)
		c.nodes[0].do(appendT+"?format=records", line).is(200)
		for _, n := range c.nodes {
			if a := n.do("GET /v1/topics/t/keys/%FF%2F", "").is(step.status); step.status == 200 {
				expectEqual(t, fmt.Sprintf("%q in %s", a.text, a.Header.Get(api.HeaderPartition)), fmt.Sprint(step.value, " in ", partition))
			}
			n.do("GET /v1/topics/t/keys/%FF%2F?partition=0", "").is(200, "first")
			n.do("GET /v1/topics/t/keys/absent", "").is(404)
		}
	}
}

func TestGroupsThroughAnyNode(t *testing.T) {
	c := newCluster(t, Options{})
	c.create("t", `{"partitions": 3}`)
	c.nodes[0].do("GET /v1/groups", "").is(200, `"groups":[]`)
	c.nodes[0].do(appendT+"?format=records", oneEachOfT3+"\n"+oneEachOfT3).is(200)
	names := []string{"a", "b", "c", "d", "e", "%FF"}
	for i, name := range names {
		n := c.nodes[i%3]
		n.do("GET /v1/groups/"+name+"/offsets", "").is(404)
		n.do("PUT /v1/groups/"+name+"/offsets", `{"offsets":[{"topic":"t","partition":1,"offset":3}]}`).is(416)
		n.do("PUT /v1/groups/"+name+"/offsets", `{"offsets":[{"topic":"t","offset":-1,"metadata":"m"}]}`).is(200)
	}
	for _, n := range c.nodes {
		for _, line := range []string{"GET /v1/groups", "GET /v1/status"} {
			a := n.do(line, "").is(200)
			expectEqual(t, strings.Count(a.text, `"lag":1,"metadata":"m"`), 3*len(names))
		}
		n.do("GET /v1/groups/%FF/offsets", "").is(200, `"lag":1`)
	}
	coordinator, _, err := c.nodes[0].engine.Offsets().Coordinator("a")
	if err != nil {
		t.Fatal(err)
	}
	c.AwaitInSync()
	c.kill(coordinator)
	n := c.other(coordinator)
	n.do("GET /v1/groups/a/offsets", "").is(200, `"offset":1`)
	for _, name := range names {
		n.do("DELETE /v1/groups/"+name, "").is(204)
	}
	n.do("GET /v1/groups", "").is(200, `"groups":[]`)
}

func TestALeaderlessPartitionHidesOnlyItsOwnGroups(t *testing.T) {
	c := newCluster(t, Options{})
	c.create("t", "")
	leader := c.create("lone", `{"replication.factor": 1}`)[0]
	n := c.other(leader)
	n.electionWait = time.Millisecond
	names := strings.Fields("a b c d e f")
	for _, topic := range []string{"t", "lone"} {
		c.nodes[leader].post(topic, "x")
		for _, name := range names {
			c.nodes[leader].do("PUT /v1/groups/"+topic+name+"/offsets", `{"offsets":[{"topic":"`+topic+`","offset":1}]}`).is(200)
		}
	}
	c.AwaitInSync()
	c.kill(leader)
	eventually(t, func() bool {
		status := decode[api.Status](n.do("GET /v1/status", "").is(200))
		return status.Cluster.Leaderless == 1 && status.GroupsError != "" && len(status.Groups) == len(names)
	})
	n.do("GET /v1/groups", "").is(503)
}

func TestRightsHoldThroughAnyNode(t *testing.T) {
	password, all := auth.NewSecret("secret"), auth.Grants{auth.Admin: {auth.Everything}}
	c := newCluster(t, Options{Auth: must(auth.New(
		auth.Account{Name: "root", Password: password, Topics: all, Groups: all},
		auth.Account{Name: "reader", Password: password, Topics: auth.Grants{auth.Read: {"t"}}, Groups: auth.Grants{auth.Read: {"g"}}},
	))(t)})
	root, reader := basic("root", "secret"), basic("reader", "secret")
	c.create("t", "", root)
	c.create("hidden", "", root)
	for _, name := range []string{"g", "hidden"} {
		c.nodes[0].do("PUT /v1/groups/"+name+"/offsets", `{"offsets":[{"topic":"t","offset":0},{"topic":"hidden","offset":0}]}`, root).is(200)
	}
	for _, n := range c.nodes {
		for _, line := range []string{"GET /v1/status", "GET /v1/topics", "GET /v1/groups", "GET /v1/groups/g/offsets"} {
			if a := n.do(line, "", reader).is(200, `"t"`); strings.Contains(a.text, "hidden") {
				t.Errorf("%s shows %s", line, a.text)
			}
		}
		for _, line := range []string{
			appendT, "GET /v1/topics/hidden/partitions/0/records", "GET /v1/topics/hidden/keys/k",
			"DELETE /v1/topics/t/partitions/0/records?to=end", "DELETE /v1/groups/g", "POST /v1/flush",
		} {
			n.do(line, "x", reader).is(403)
		}
		n.do(readT, "", reader).is(200)
		// What nodes ask of each other is not on a client's listener.
		n.do("POST /"+askToWrite.name, "", root).is(404)
	}
}

func TestAPeerNeverForwards(t *testing.T) {
	c := newCluster(t, Options{})
	leader := c.create("t", "")[0]
	n := c.other(leader)
	places := placesOf(must(n.engine.Topic("t"))(t))
	w := httptest.NewRecorder()
	n.Peers().ServeHTTP(w, httptest.NewRequest("POST", "/"+askForKey.name, bytes.NewReader(must(encode(keyRequest{places, "k"}))(t))))
	expectEqual(t, w.Code, http.StatusMisdirectedRequest)
}

func TestAppendIsNotRepeatedWhenItsAnswerIsLost(t *testing.T) {
	c := newCluster(t, Options{})
	n := c.other(c.create("t", "")[0])
	var lost atomic.Bool
	c.between(func(_ int32, next http.Handler, w http.ResponseWriter, r *http.Request) {
		if lost.CompareAndSwap(false, true) {
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
	n.do(appendT, "once").is(503, `"unavailable"`)
	lost.Store(false) // a read may be asked for again
	expectEqual(t, n.values("t", ""), "once")
}

func TestAppendsAreWrittenOnceWhileLeadersMove(t *testing.T) {
	c := newCluster(t, Options{})
	c.create("t", `{"partitions": 3}`)
	var moved atomic.Bool
	var acknowledged, doubtful atomic.Int64
	var writers sync.WaitGroup
	for _, n := range c.nodes {
		writers.Go(func() {
			for !moved.Load() {
				if a := n.do(appendT+"?format=records", oneEachOfT3); a.StatusCode == 200 {
					acknowledged.Add(1)
				} else {
					a.is(503, `"unavailable"`)
					doubtful.Add(1)
				}
			}
		})
	}
	for round := range int32(9) {
		before, topic := acknowledged.Load(), must(c.nodes[0].engine.Topic("t"))(t)
		eventually(t, func() bool { return acknowledged.Load() > before })
		partition, old := round%3, topic.Assignment(round%3).Leader
		err := c.Node(0).Change(t.Context(), topic, partition, func(a replication.Assignment, _ replication.Members) (replication.Assignment, error) {
			a.Successor = (old + 1) % 3
			return a, nil
		})
		if err != nil {
			t.Error(err)
			break
		}
		eventually(t, func() bool { return must(c.nodes[0].engine.Topic("t"))(t).Assignment(partition).Leader != old })
	}
	moved.Store(true)
	writers.Wait()
	for _, end := range c.nodes[0].ends("t") {
		if low := acknowledged.Load(); end < low || end > low+doubtful.Load() {
			t.Errorf("a partition has %d records, of %d acknowledged and %d in doubt", end, low, doubtful.Load())
		}
	}
}

func TestEventsResumeAfterTheLeaderIsLost(t *testing.T) {
	c := newCluster(t, Options{})
	leader := c.create("t", "")[0]
	n := c.other(leader)
	n.post("t", "before\n")
	events := bufio.NewReader(n.open(readT+"?from=end", nil, asEvents).Body)
	id := must(events.ReadString('\n'))(t)
	if !strings.HasPrefix(id, "id: 1:") {
		t.Fatalf("the stream begins with %q, not with a position", id)
	}
	c.kill(leader)
	if rest, err := io.ReadAll(events); err == nil {
		t.Errorf("the stream ended as if complete: %s", rest)
	}
	n.post("t", "after\n")
	n.do(readT+"?from=end&limit=1", "", asEvents, "Last-Event-ID: 1").is(200, `"value":"after"`)
}

func TestWithoutALeaderOrEnoughReplicasNothingIsWritten(t *testing.T) {
	c := newCluster(t, Options{})
	leaders := c.create("t", `{"partitions": 3, "replication.factor": 1}`)
	c.create("strict", `{"min.insync.replicas": 3}`)
	n := c.other(leaders[0])
	n.electionWait = time.Millisecond
	c.kill(leaders[0])
	var status api.Status
	eventually(t, func() bool {
		status = decode[api.Status](n.do("GET /v1/status", "").is(200))
		return status.Cluster.Census == api.Census{Leaderless: 1, UnderReplicated: 1, UnderMinInSync: 1}
	})
	members := status.Cluster.Members
	expectEqual(t, fmt.Sprint(len(members), members[0].Leaders+members[1].Leaders), "2 3")

	n.do(appendT+"?format=records", oneEachOfT3).is(503, `"busy"`, "t-0 has no leader")
	expectEqual(t, n.ends("t"), []int64{0, 0, 0})
	n.do("POST /v1/topics/strict/records", "x").is(503, `"busy"`, "min.insync.replicas")
	for _, line := range []string{readT, "GET /v1/topics/t/keys/k", "POST /v1/flush", "DELETE /v1/topics/t/partitions/0/records?to=0"} {
		n.do(line, "").is(503, "no leader")
	}
	response := n.open(readT, nil, asEvents)
	if text, err := io.ReadAll(response.Body); response.StatusCode != 200 || err == nil || !bytes.HasPrefix(text, []byte("event: error")) {
		t.Errorf("an EventSource got %s, %q and %v", response.Status, text, err)
	}
}

func TestStatusOutlastsASilentNode(t *testing.T) {
	c := newCluster(t, Options{})
	leaders := c.create("t", `{"partitions": 3}`)
	silent := leaders[0]
	c.between(func(node int32, next http.Handler, w http.ResponseWriter, r *http.Request) {
		if node != silent {
			next.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	status := decode[api.Status](c.other(silent).do("GET /v1/status", "").is(200))
	for i, p := range status.Topics[0].Partitions {
		if r := p.Replication; p.Loaded == (i == 0) || p.Loaded != (p.Error == "") || r.Leader != leaders[i] || len(r.InSync) != 3 {
			t.Errorf("got %+v with %+v", p, r)
		}
	}
	for _, m := range status.Cluster.Members {
		if m.Leaders != 1 || (m.Vitals == nil) != (m.Node == silent) || (m.Error != "") != (m.Node == silent) {
			t.Errorf("got %+v", m)
		}
	}

	// A request that waits for such a node goes on when that leaves the cluster.
	asked := make(chan struct{})
	c.between(func(node int32, next http.Handler, w http.ResponseWriter, r *http.Request) {
		if node != silent {
			next.ServeHTTP(w, r)
			return
		}
		close(asked)
		<-t.Context().Done()
	})
	var reader sync.WaitGroup
	reader.Go(func() { c.other(silent).do(readT, "").is(200) })
	<-asked
	c.hang(silent)
	reader.Wait()
}

// Each node's own client takes the node's whole budget, and needs the other nodes.
func TestFullBudgetsDoNotWaitForEachOther(t *testing.T) {
	c := newCluster(t, Options{MaxInFlightBytes: 1 << 10})
	c.create("t", `{"partitions": 3}`)
	var forwarded sync.WaitGroup
	forwarded.Add(6)
	c.between(func(_ int32, next http.Handler, w http.ResponseWriter, r *http.Request) {
		forwarded.Done()
		forwarded.Wait()
		next.ServeHTTP(w, r)
	})
	body := strings.ReplaceAll(oneEachOfT3, `"value":"`, `"value":"`+strings.Repeat("x", 2*smallQuestionBytes))
	var writers sync.WaitGroup
	for _, n := range c.nodes {
		writers.Go(func() { n.do(appendT+"?format=records", body).is(200) })
	}
	writers.Wait()
}

func TestAppendsThatAwaitTheBucketHoldUpNoOthers(t *testing.T) {
	var away atomic.Bool
	bucket := membucket.New()
	c := newCluster(t, Options{MaxInFlightBytes: 4096}, func(o *cluster.Options) {
		o.Engine.Bucket = bucket.Connect(func(membucket.Request) (fault membucket.Fault) {
			if away.Load() {
				fault.Err = errors.New("the bucket is away")
			}
			return fault
		})
	})
	leader := c.create("slow", `{"durability": "bucket"}`)[0]
	beside := slices.Index(c.create("t", `{"partitions": 3}`), leader)
	through, large := c.other(leader), strings.Repeat("x", 2*smallQuestionBytes)
	through.post("slow", "first")

	away.Store(true)
	var waiting sync.WaitGroup
	waiting.Go(func() { through.post("slow", large) })
	forwarded := c.nodes[leader].peerBodies.bucket
	eventually(t, func() bool {
		free := forwarded.TryAcquire(1)
		if free {
			forwarded.Release(1)
		}
		return !free
	})
	through.do("POST /v1/topics/slow/records", "more").is(503, `"busy"`)
	through.do(fmt.Sprint(appendT, "?partition=", beside), large).is(200)
	away.Store(false)
	waiting.Wait()
}
