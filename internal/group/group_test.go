package group

import (
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

// TestAnyRequestsLeaveTheGroupSound sends the state machine requests in any
// order. Every one that waits must get exactly one answer in the end.
func TestAnyRequestsLeaveTheGroupSound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, now := newGroup(), time.Unix(1, 0)
		var answers []func() int
		someone := func(t *rapid.T) identity {
			known := []identity{{}, {instance: "a"}, {instance: "b"}, {id: "stranger"}}
			for _, m := range g.members {
				known = append(known, m.identity, m.identity)
			}
			return rapid.SampledFrom(known).Draw(t, "who")
		}
		wait := func(until time.Time) {
			for at := g.wakeAt(); reached(at, until); at = g.wakeAt() {
				now = at
				if g.advance(now); reached(g.wakeAt(), now) {
					t.Fatal("the timer would spin")
				}
			}
			now = until
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				r := joinRequest{profile: profile{identity: someone(t), session: session}, protocolType: "p"}
				r.rebalance = rapid.SampledFrom([]time.Duration{time.Second, rebalance}).Draw(t, "timeout")
				for _, name := range rapid.SliceOfN(rapid.SampledFrom([]string{"x", "y", "z"}), 0, 3).Draw(t, "protocols") {
					r.protocols = append(r.protocols, kmsg.JoinGroupRequestProtocol{Name: name})
				}
				reply := make(chan joined, 2)
				answers = append(answers, func() int { return len(reply) })
				g.join(now, r, math.MaxInt32, reply)
			},
			"sync": func(t *rapid.T) {
				reply := make(chan synced, 2)
				answers = append(answers, func() int { return len(reply) })
				g.sync(now, syncRequest{identity: someone(t), generation: g.generation}, math.MaxInt32, reply)
			},
			"leave": func(t *rapid.T) {
				_ = g.leave(now, someone(t))
				g.advance(now)
			},
			"hang up": func(t *rapid.T) {
				who := someone(t)
				g.abandon(now, func(m *member) bool { return m.identity == who && m.waiting() })
			},
			"wait": func(t *rapid.T) {
				wait(now.Add(rapid.SampledFrom([]time.Duration{gatherDelay, 4 * time.Second}).Draw(t, "time")))
			},
			"": func(t *rapid.T) {
				if len(g.byID) != len(g.members) || (g.state == empty) != (len(g.members) == 0) {
					t.Fatalf("%s with %d members and %d ids", g.state, len(g.members), len(g.byID))
				}
				if (g.state == completing || g.state == stable) && (g.byID[g.leader.id] != g.leader || !g.offeredByAll(g.protocol, nil)) {
					t.Fatalf("%s under a leader that is gone, or a protocol that a member lacks", g.state)
				}
				for _, m := range g.members {
					if m.joining != nil && g.state != preparing || m.syncing != nil && g.state != completing {
						t.Fatalf("%s with a member waiting in vain", g.state)
					}
				}
			},
		})
		wait(now.Add(time.Hour))
		for i, count := range answers {
			if count() != 1 {
				t.Fatalf("request %d got %d answers", i, count())
			}
		}
		if !g.vacant() {
			t.Fatalf("%s after an hour of silence", g.state)
		}
	})
}

func FuzzSubscribedTopics(f *testing.F) {
	f.Add(subscription("t", "u"))
	f.Fuzz(func(t *testing.T, metadata []byte) {
		var want kmsg.ConsumerMemberMetadata
		topics, ok := subscribedTopics(metadata)
		if want.ReadFrom(metadata) == nil && (!ok || len(topics) != len(want.Topics)) {
			t.Fatalf("read %q, %v; want %q", topics, ok, want.Topics)
		}
	})
}

// A new group's name and overhead can take the groups past their limit.
func TestAMemberThatDoesNotGrowNeedsNoRoom(t *testing.T) {
	g, now, reply := newGroup(), time.Unix(1, 0), make(chan joined, 1)
	r := joinRequest{protocolType: "p", profile: profile{session: session, protocols: []kmsg.JoinGroupRequestProtocol{{Name: "x"}}}}
	g.join(now, r, math.MaxInt32, reply)
	g.advance(now.Add(gatherDelay))
	r.id = (<-reply).id
	g.join(now.Add(gatherDelay), r, -1, reply)
	if answer := <-reply; answer.err != nil {
		t.Errorf("its next join got %v", answer.err)
	}
}
