package kafka

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/settings"
)

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func expectUnused(t *testing.T, b *budget) {
	t.Helper()
	synctest.Wait()
	if !b.bytes.TryAcquire(b.limit) {
		t.Fatal("some of the budget is still held")
	}
	b.bytes.Release(b.limit)
}

// offsetFetchOf names so many empty topics, of three bytes each.
func offsetFetchOf(topics int) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{Version: 7, Group: "g", Topics: make([]kmsg.OffsetFetchRequestTopic, topics)}
}

func TestEntriesOfAnyRequestAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, piped)
		answer := n.dial().do(offsetFetchOf(maxRequestEntries)).(*kmsg.OffsetFetchResponse)
		equal(t, "topics", len(answer.Topics), maxRequestEntries)

		nested, tagged := offsetFetchOf(1), offsetFetchOf(maxRequestEntries)
		nested.Topics[0].Partitions = make([]int32, maxRequestEntries)
		tagged.Topics[0].UnknownTags.Set(9, nil)
		for _, request := range []kmsg.Request{offsetFetchOf(340_000), nested, tagged} {
			c := n.dial()
			c.send(request)
			c.expectClosed()
		}
		expectUnused(t, n.server.answers)
	})
}

func TestUnreadAnswersHoldTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, piped, func(n *node) { n.serverO.MaxInFlightBytes = 256 << 10 })
		request := offsetFetchOf(maxRequestEntries)
		deaf, next := n.dial(), n.dial()
		deaf.send(request)
		synctest.Wait()
		next.send(request)
		synctest.Wait()
		equal(t, "a request waits", n.server.answers.contended(), true)

		began := time.Now()
		n.dial().do(metadataOf(12))
		deaf.receive(request)
		next.receive(request)
		equal(t, "wait", time.Since(began), 0)
		expectUnused(t, n.server.answers)
	})
}

func TestWaitingMembersHoldNeitherBudgetNorRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const members, padding = 8, 900 << 10
		n := startNode(t, piped)
		clients := make([]*client, members)
		for i := range clients {
			clients[i] = n.dial()
		}
		sendAll := func(request func(i int) kmsg.Request) {
			before := liveHeap()
			for i, c := range clients {
				c.send(request(i))
			}
			expectUnused(t, n.server.answers)
			if each := (liveHeap() - before) / int64(len(clients)); each > padding/4 {
				t.Fatalf("a waiting member holds %d bytes", each)
			}
		}
		join := func(i int) kmsg.Request {
			request := &kmsg.JoinGroupRequest{
				Version: 7, Group: "g", InstanceID: new(strconv.Itoa(i)), SessionTimeoutMillis: 30_000,
				ProtocolType: "test", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}},
			}
			request.UnknownTags.Set(9, make([]byte, padding))
			return request
		}
		sendAll(join)

		var followers []*client
		var joins []*kmsg.JoinGroupResponse
		for i, c := range clients {
			joined := c.receive(join(i)).(*kmsg.JoinGroupResponse)
			expectCode(t, joined.ErrorCode, nil)
			if joined.MemberID != joined.LeaderID {
				followers, joins = append(followers, c), append(joins, joined)
			}
		}
		clients = followers
		sendAll(func(i int) kmsg.Request {
			return &kmsg.SyncGroupRequest{
				Version: 4, Group: "g", Generation: joins[i].Generation, MemberID: joins[i].MemberID,
				GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberAssignment: make([]byte, padding)}},
			}
		})
		// They did wait: the leader's silence is what ends it.
		synced := clients[0].receive(&kmsg.SyncGroupRequest{Version: 4}).(*kmsg.SyncGroupResponse)
		expectCode(t, synced.ErrorCode, kerr.RebalanceInProgress)
	})
}

func TestSlowReadersShareOneBudgetForCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, partitions, readers = 4 << 20, 64, 32
		n := startNode(t, piped, func(n *node) { n.serverO.MaxInFlightBytes = limit })
		n.createTopic("t", settings.Overrides{"partitions": strconv.Itoa(partitions), "durability": "page-cache"})
		c, value := n.dial(), strings.Repeat("x", maxCopiedBytes/partitions)
		for partition := range int32(partitions) {
			c.append("t", partition, batchOf(t, value))
		}
		request := fetchOf("t", make([]int64, partitions)...)
		served := func(response kmsg.Response) (served []int32) {
			for _, p := range fetched(response) {
				if len(p.RecordBatches) > 0 {
					equal(t, "values", valuesIn(t, p.RecordBatches), []string{value})
					served = append(served, p.Partition)
				}
			}
			return served
		}

		before := liveHeap()
		var slow []*client
		for i := range readers {
			slow = append(slow, n.dial())
			slow[i].send(request)
			synctest.Wait()
		}
		if held := liveHeap() - before; held > limit+readers*maxPooledOutboxBytes {
			t.Fatalf("%d slow readers hold %d bytes", readers, held)
		}
		for partition := range int32(3) {
			equal(t, "partitions while memory is short", served(c.do(request)), []int32{partition})
		}
		equal(t, "partitions of the first reader", len(served(slow[0].receive(request))), partitions)
		for _, reader := range slow {
			reader.Close()
		}
		expectUnused(t, n.server.fetching)
		equal(t, "partitions afterwards", len(served(c.do(request))), partitions)
	})
}

func TestWidePollsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const wait = 10 * time.Second
		n := startNode(t, piped, func(n *node) { n.serverO.MaxInFlightBytes = 1 << 20 })
		n.createTopic("t", nil)
		narrow, wide := waiting(wait, fetchOf("t", 0)), waiting(wait, fetchOf("t", make([]int64, 5000)...))
		for i := range wide.Topics[0].Partitions {
			wide.Topics[0].Partitions[i].Partition = 0
		}
		first, second, small, began := n.dial(), n.dial(), n.dial(), time.Now()
		first.send(wide)
		synctest.Wait()
		second.send(wide)
		small.send(narrow)
		equal(t, "partitions", len(fetched(first.receive(wide))), 5000)
		equal(t, "wait of a poll that is in the way", time.Since(began), progressInterval)
		small.receive(narrow)
		equal(t, "wait of a small poll", time.Since(began), wait)
		second.receive(wide)
		equal(t, "wait of a poll that is in nobody's way", time.Since(began), progressInterval+wait)
		expectUnused(t, n.server.fetching)
	})
}
