package group

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestMembersThatStartTogetherRebalanceOnce(t *testing.T) {
	for version := range int16(10) {
		groupTest(t, func(r *rig) {
			start := time.Now()
			a, b := r.consumer(""), r.consumer("")
			a.request.Version, b.request.Version = version, version
			a.join()
			time.Sleep(gatherDelay / 2)
			b.join()
			leader, follower := a.joined(nil), b.joined(nil)
			if waited := time.Since(start); waited != gatherDelay*3/2 {
				r.Errorf("waited %v", waited)
			}
			if leader.Generation != 1 || follower.Generation != 1 || follower.LeaderID != leader.MemberID || *follower.Protocol != "range" ||
				len(leader.Members) != 2 || len(follower.Members) != 0 || string(leader.Members[1].ProtocolMetadata) != string(subscription("t")) {
				r.Fatalf("version %d: answers %+v and %+v", version, leader, follower)
			}
			b.heartbeat(nil)
			a.sync(a, b).owns(0)
			b.sync().owns(1)
		})
	}
}

func TestGatheringIsBounded(t *testing.T) {
	groupTest(t, func(r *rig) {
		for range 2 * maxGatherDelay / gatherDelay {
			r.consumer("").join()
			time.Sleep(gatherDelay / 2)
		}
		r.wantState(completing, int(2*maxGatherDelay/gatherDelay))
	})
}

func TestJoinAndLeaveRebalance(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		c := r.consumer("").join()
		a.heartbeat(kerr.RebalanceInProgress)
		r.wantCode((<-b.sync().syncs).ErrorCode, kerr.RebalanceInProgress)
		start := time.Now()
		r.settle(a.join(), b.join(), c)

		a.leave()
		a.heartbeat(kerr.UnknownMemberID)
		b.heartbeat(kerr.RebalanceInProgress)
		r.settle(b.join(), c.join())
		if time.Since(start) != 0 || b.generation != 3 {
			r.Errorf("generation %d after %v", b.generation, time.Since(start))
		}
		b.generation--
		b.heartbeat(kerr.IllegalGeneration)

		b.leave()
		c.leave()
		r.wantState(empty, 0)
		time.Sleep(emptyLifetime + time.Second)
		if groups, err := r.Groups(r.Context()); err != nil || len(groups) != 0 || r.bytes != 0 {
			r.Errorf("still listed: %v in %d bytes, error %v", groups, r.bytes, err)
		}
	})
}

// A cooperative assignor starts its second round by joining with new metadata.
func TestOnlyNewsOrTheLeaderStartARebalance(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		b.join().joined(nil)
		r.wantState(stable, 2)

		b.request.Protocols[0].Metadata = subscription("t", "u")
		b.join()
		a.heartbeat(kerr.RebalanceInProgress)
		r.settle(a.join(), b)

		a.join()
		b.heartbeat(kerr.RebalanceInProgress)
		a.join().joined(kerr.RebalanceInProgress) // The retry displaces the first.
		r.settle(a, b.join())
	})
}

func TestSilentMemberIsExpelledAfterItsSession(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		b.beatFor(session, nil)
		b.heartbeat(kerr.RebalanceInProgress)
		r.settle(b.join())
		a.join().joined(kerr.UnknownMemberID)
	})
}

func TestMemberThatBeatsButNeverJoinsIsExpelled(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		b.request.Protocols[0].Metadata = nil
		b.join() // It waits for longer than its session.
		a.beatFor(rebalance, kerr.RebalanceInProgress)
		a.heartbeat(kerr.UnknownMemberID)
		r.settle(b)
	})
}

func TestLeaderThatNeverAssignsIsExpelled(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.consumer("").join(), r.consumer("").join()
		a.joined(nil)
		b.joined(nil)
		b.sync()
		a.beatFor(rebalance, nil)
		r.wantCode((<-b.syncs).ErrorCode, kerr.RebalanceInProgress)
		r.settle(b.join())
	})
}

func TestUnusedMemberIDsExpire(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		ghost := r.consumer("")
		resp := r.JoinGroup(r.Context(), r.from, &ghost.request)
		r.wantCode(resp.ErrorCode, kerr.MemberIDRequired)
		r.wantState(stable, 2)
		start := time.Now()
		r.settle(a.join(), b.join())
		if time.Since(start) != session {
			r.Errorf("the rebalance waited %v for it", time.Since(start))
		}
		ghost.request.MemberID = resp.MemberID
		ghost.join().joined(kerr.UnknownMemberID)
	})
}

func TestProtocolIsChosenByVote(t *testing.T) {
	groupTest(t, func(r *rig) {
		a := r.consumer("", "mine", "sticky", "even").join()
		r.consumer("", "even", "sticky").join()
		r.consumer("", "mine", "even", "sticky").join()
		if got := *a.joined(nil).Protocol; got != "even" {
			r.Errorf("chose %s", got)
		}
		sync := &kmsg.SyncGroupRequest{Group: "g", Generation: 1, MemberID: a.request.MemberID, Protocol: new("sticky")}
		r.wantCode(r.SyncGroup(r.Context(), r.from, sync).ErrorCode, kerr.InconsistentGroupProtocol)
	})
}

func TestStaticMemberRestartsWithoutARebalance(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("a", "b")
		b2 := r.consumer("b").join()
		b2.joined(nil)
		b2.sync().owns(1)
		b.heartbeat(kerr.FencedInstanceID)
		b.commit(1, kerr.FencedInstanceID)
		b.join().joined(kerr.FencedInstanceID)

		a2 := r.consumer("a").join()
		if resp := a2.joined(nil); !resp.SkipAssignment || resp.LeaderID != resp.MemberID || len(resp.Members) != 2 {
			r.Errorf("a restarted leader got %+v", resp)
		}
		a3 := r.consumer("a")
		a3.request.Version = 5
		if resp := a3.join().joined(nil); resp.LeaderID == resp.MemberID || len(resp.Members) != 0 {
			r.Errorf("a restarted leader that cannot skip got %+v", resp)
		}
		a3.sync().owns(0)
		if a3.generation != a.generation {
			r.Error("the generation changed")
		}

		b3 := r.consumer("b")
		b3.request.Protocols[0].Metadata = subscription("u")
		b3.join()
		a3.heartbeat(kerr.RebalanceInProgress)
		b4 := r.consumer("b").join()
		b3.joined(kerr.FencedInstanceID)
		r.settle(a3.join(), b4)
	})
}

func TestStaticMemberKeepsItsPlaceThroughARebalance(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.consumer("a"), r.consumer("b")
		a.request.SessionTimeoutMillis = int32(time.Hour.Milliseconds() / 2)
		r.settle(a.join(), b.join())
		b.request.Protocols[0].Metadata = nil
		if resp := b.join().joined(nil); resp.LeaderID != resp.MemberID || len(resp.Members) != 2 {
			r.Fatalf("got %+v", resp)
		}
		b.sync(b, a).owns(0)
		b.beatFor(2*rebalance, nil)

		resp := r.LeaveGroup(r.Context(), r.from, &kmsg.LeaveGroupRequest{Version: 5, Group: "g", Members: []kmsg.LeaveGroupRequestMember{
			{InstanceID: new("b"), MemberID: "stale"}, {InstanceID: new("c")}, {InstanceID: new("a")},
		}})
		for i, want := range []error{kerr.FencedInstanceID, kerr.UnknownMemberID, nil} {
			r.wantCode(resp.Members[i].ErrorCode, want)
		}
		r.wantState(preparing, 1)
	})
}

func TestJoinIsRefused(t *testing.T) {
	groupTest(t, func(r *rig) {
		r.pair("", "")
		for _, c := range []struct {
			edit func(*kmsg.JoinGroupRequest)
			want error
		}{
			{func(j *kmsg.JoinGroupRequest) { j.Group = "" }, kerr.InvalidGroupID},
			{func(j *kmsg.JoinGroupRequest) { j.SessionTimeoutMillis = 5999 }, kerr.InvalidSessionTimeout},
			{func(j *kmsg.JoinGroupRequest) { j.SessionTimeoutMillis = 1800001 }, kerr.InvalidSessionTimeout},
			{func(j *kmsg.JoinGroupRequest) { j.MemberID = "stranger" }, kerr.UnknownMemberID},
			{func(j *kmsg.JoinGroupRequest) { j.Group, j.MemberID = "new", "stranger" }, kerr.UnknownMemberID},
			{func(j *kmsg.JoinGroupRequest) { j.Group, j.Protocols = "new", nil }, kerr.InconsistentGroupProtocol},
			{func(j *kmsg.JoinGroupRequest) { j.ProtocolType = "connect" }, kerr.InconsistentGroupProtocol},
			{func(j *kmsg.JoinGroupRequest) { j.Protocols[0].Name = "other" }, kerr.InconsistentGroupProtocol},
			{func(j *kmsg.JoinGroupRequest) { j.Protocols[0].Metadata = make([]byte, maxJoinBytes) }, kerr.InvalidRequest},
			{func(j *kmsg.JoinGroupRequest) { j.Protocols = slices.Repeat(j.Protocols, maxProtocols+1) }, kerr.InvalidRequest},
		} {
			m := r.consumer("")
			c.edit(&m.request)
			if resp := m.join().joined(c.want); resp.Generation != -1 {
				r.Errorf("%v with generation %d", c.want, resp.Generation)
			}
		}
		r.wantState(stable, 2)
		if groups, err := r.Groups(r.Context()); err != nil || len(groups) != 1 {
			r.Errorf("refused joins left %v, error %v", groups, err)
		}
	})
}

func TestMembersAndMemoryAreBounded(t *testing.T) {
	groupTest(t, func(r *rig) {
		const maxBytes = 2 * maxJoinBytes
		r.stop()
		r.options.MemoryBytes = maxBytes * memoryShare
		r.start()

		req := &r.consumer("").request
		for range maxMembers {
			r.wantCode(r.JoinGroup(r.Context(), r.from, req).ErrorCode, kerr.MemberIDRequired)
		}
		r.wantCode(r.JoinGroup(r.Context(), r.from, req).ErrorCode, kerr.GroupMaxSizeReached)
		time.Sleep(session + time.Second)

		large := func() *consumer {
			c := r.consumer("")
			c.request.Protocols[0].Metadata = make([]byte, maxJoinBytes-4096)
			return c.join()
		}
		for range maxBytes / maxJoinBytes {
			large()
		}
		large().joined(kerr.CoordinatorNotAvailable)
		r.wantState(preparing, maxBytes/maxJoinBytes)
	})
}

func TestAGroupThatDoesNotGrowRebalancesPastTheLimit(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		r.mu.Lock()
		r.bytes = int(r.engine.MemoryBytes()/memoryShare) + 1 // as another group's name can make it
		r.mu.Unlock()
		r.settle(a.join(), b.join())
	})
}

func TestClientThatHangsUpIsNotWaitedFor(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		ctx, hangUp := context.WithCancel(r.Context())
		newcomer := r.consumer("")
		newcomer.ctx, b.ctx = ctx, ctx
		newcomer.join()
		b.join()
		hangUp()
		newcomer.joined(kerr.CoordinatorNotAvailable)
		b.joined(kerr.CoordinatorNotAvailable)
		r.wantState(preparing, 2)
		start := time.Now()
		r.settle(a.join())
		if time.Since(start) != session {
			r.Errorf("waited %v for the old member", time.Since(start))
		}
	})
}

func TestMembersJoinAgainAfterARestart(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		a.join()
		r.stop()
		a.joined(kerr.NotCoordinator)
		b.heartbeat(kerr.NotCoordinator)

		r.start()
		b.heartbeat(kerr.UnknownMemberID)
		b.commit(1, kerr.UnknownMemberID)
		r.pair("", "")
	})
}
