package kafka

import (
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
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
