package group

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

type partitionCommit = kmsg.OffsetCommitRequestTopicPartition

func (r *rig) topicID(name string) [16]byte {
	if topic, err := r.engine.Topic(name); err == nil {
		return topic.ID
	}
	return [16]byte{1}
}

// store commits for the group "g" from outside it, and returns the error codes.
func (r *rig) store(version int16, topic string, partitions ...partitionCommit) (codes []int16) {
	req := commitRequest(version, topic, partitions...)
	req.Topics[0].TopicID = r.topicID(topic)
	for _, p := range onWire(r, r.OffsetCommit(r.Context(), r.from, onWire(r, req))).Topics[0].Partitions {
		codes = append(codes, p.ErrorCode)
	}
	return codes
}

// wantFetched asks for both partitions of the topics, or for everything. It
// compares the answer with "partition=offset" and "!code" for an error.
func (r *rig) wantFetched(version int16, want string, topics ...string) {
	r.Helper()
	req := &kmsg.OffsetFetchRequest{Version: version, Group: "g", Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}}
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: []int32{0, 1}})
		req.Groups[0].Topics = append(req.Groups[0].Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: name, TopicID: r.topicID(name), Partitions: []int32{0, 1}})
	}
	var got []string
	note := func(code int16, fine ...string) {
		if code != 0 {
			fine = []string{fmt.Sprint("!", code)}
		}
		got = append(got, fine...)
	}
	resp := onWire(r, r.OffsetFetch(r.Context(), r.from, onWire(r, req)))
	note(resp.ErrorCode)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			note(p.ErrorCode, fmt.Sprint(p.Partition, "=", p.Offset, *p.Metadata))
		}
	}
	for _, g := range resp.Groups {
		note(g.ErrorCode)
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				note(p.ErrorCode, fmt.Sprint(p.Partition, "=", p.Offset, *p.Metadata))
			}
		}
	}
	if strings.Join(got, " ") != want {
		r.Errorf("version %d fetched %q, want %q", version, got, want)
	}
}

func (r *rig) deleteGroup(want error) {
	r.Helper()
	r.wantCode(r.DeleteGroups(r.Context(), r.from, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode, want)
}

func (r *rig) deleteOffset(topic string, want error) {
	r.Helper()
	resp := r.OffsetDelete(r.Context(), r.from, &kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}},
	}})
	if resp.ErrorCode == 0 {
		resp.ErrorCode = resp.Topics[0].Partitions[0].ErrorCode
	}
	r.wantCode(resp.ErrorCode, want)
}

func (r *rig) wantListed(req kmsg.ListGroupsRequest, want string) {
	r.Helper()
	var got []string
	for _, g := range r.ListGroups(r.Context(), r.from, &req).Groups {
		got = append(got, g.Group+":"+g.GroupState)
	}
	if strings.Join(got, " ") != want {
		r.Errorf("listed %q, want %q", got, want)
	}
}

func (r *rig) described(version int16) kmsg.DescribeGroupsResponseGroup {
	req := &kmsg.DescribeGroupsRequest{Version: version, Groups: []string{"g"}, IncludeAuthorizedOperations: true}
	return onWire(r, r.DescribeGroups(r.Context(), r.from, req)).Groups[0]
}

func TestCommitAndFetchAtEveryVersion(t *testing.T) {
	groupTest(t, func(r *rig) {
		r.wantFetched(5, "0=-1 1=-1", "t")
		for version := range int16(11) {
			codes := r.store(version, "t",
				partitionCommit{Partition: 1, Offset: int64(version), Metadata: new("m")},
				partitionCommit{Partition: 0, Metadata: new(strings.Repeat("m", engine.MaxCommitMetadataBytes+1))},
				partitionCommit{Partition: 2})
			if want := []int16{0, kerr.OffsetMetadataTooLarge.Code, kerr.UnknownTopicOrPartition.Code}; !slices.Equal(codes, want) {
				r.Errorf("version %d: codes %v, want %v", version, codes, want)
			}
			r.wantFetched(version, fmt.Sprintf("0=-1 1=%dm", version), "t", "t")
			if version >= 2 {
				r.wantFetched(version, fmt.Sprintf("1=%dm", version))
			}
		}
		r.wantCode(r.store(9, "none", partitionCommit{})[0], kerr.UnknownTopicOrPartition)
		r.wantCode(r.store(10, "none", partitionCommit{})[0], kerr.UnknownTopicID)
		r.wantFetched(9, "0=-1 1=-1", "none")
		r.wantFetched(10, "!100 !100", "none")
	})
}

func TestFetchReturnsOnlyAnEpochThatWasCommitted(t *testing.T) {
	groupTest(t, func(r *rig) {
		topic, err := r.engine.Topic("t")
		r.ok(err)
		for _, epoch := range []int32{-1, topic.Assignment(0).Epoch} {
			r.store(9, "t", partitionCommit{Offset: 1, LeaderEpoch: epoch})
			resp := r.OffsetFetch(r.Context(), r.from, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"})
			if got := resp.Topics[0].Partitions[0].LeaderEpoch; got != epoch {
				r.Errorf("committed epoch %d, fetched %d", epoch, got)
			}
		}
	})
}

func TestUnsetEpochDoesNotRewindAGroup(t *testing.T) {
	groupTest(t, func(r *rig) {
		r.produce(5)
		r.stop()
		r.options.FS = memfs.New(0) // A new disk begins a new epoch.
		r.start()
		r.produce(5)
		r.store(9, "t", partitionCommit{Offset: 10, LeaderEpoch: 0})
		r.wantFetched(9, "0=10")
	})
}

func TestReadReplicaRefusesCommits(t *testing.T) {
	groupTest(t, func(r *rig) {
		r.store(9, "t", partitionCommit{})
		r.stop()
		r.options.FS, r.options.ReadOnly = memfs.New(0), true
		r.start()
		a := r.consumer("")
		r.settle(a.join())
		a.commit(1, kerr.GroupAuthorizationFailed)
		r.wantFetched(9, "0=0")
	})
}

func TestOnlyTheCurrentGenerationCommits(t *testing.T) {
	groupTest(t, func(r *rig) {
		a, b := r.pair("", "")
		a.commit(1, nil)
		r.wantCode(r.store(9, "t", partitionCommit{Offset: 99})[0], kerr.UnknownMemberID)
		a.join()
		b.commit(2, nil) // Its last word on what it is about to give up.
		b.join()
		b.commit(99, kerr.IllegalGeneration)
		b.joined(nil)
		b.commit(99, kerr.RebalanceInProgress)
		r.wantFetched(9, "0=2")
	})
}

func TestCommitsExpireOnlyAfterTheMembersHaveGone(t *testing.T) {
	groupTest(t, func(r *rig) {
		a := r.consumer("")
		r.settle(a.join())
		a.commit(1, nil)
		a.beatFor(25*time.Minute, nil)
		a.leave()
		time.Sleep(19 * time.Minute)
		r.wantFetched(9, "0=1")
		r.wantListed(kmsg.ListGroupsRequest{}, "g:Empty")
		time.Sleep(2 * time.Minute)
		r.wantListed(kmsg.ListGroupsRequest{}, "")
	})
}

func TestDescribeAndList(t *testing.T) {
	groupTest(t, func(r *rig) {
		for version, want := range map[int16]error{5: nil, 6: kerr.GroupIDNotFound} {
			d := r.described(version)
			if r.wantCode(d.ErrorCode, want); d.State != "Dead" {
				r.Errorf("a missing group is %s", d.State)
			}
		}
		r.ok(r.engine.Offsets().Commit(r.Context(), "by-hand", engine.Commit{Topic: "t"}))
		a, b := r.pair("", "b")
		r.wantListed(kmsg.ListGroupsRequest{}, "by-hand:Empty g:Stable")
		r.wantListed(kmsg.ListGroupsRequest{StatesFilter: []string{"STABLE"}, TypesFilter: []string{"Classic"}}, "g:Stable")
		r.wantListed(kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}}, "")

		d := r.described(6)
		m := d.Members[1]
		if d.Protocol != "range" || d.ProtocolType != "consumer" || d.AuthorizedOperations != 1<<3|1<<6|1<<8 || d.Members[0].InstanceID != nil ||
			m.MemberID != b.request.MemberID || *m.InstanceID != "b" || m.ClientID != "client" || m.ClientHost != "/127.0.0.1" ||
			!slices.Equal(m.MemberAssignment, assignment(1)) || !slices.Equal(m.ProtocolMetadata, subscription("t")) {
			r.Errorf("described %+v", d)
		}
		a.join()
		if d := r.described(6); d.State != "PreparingRebalance" || d.Protocol != "" || len(d.Members[1].MemberAssignment) != 0 {
			r.Errorf("in a rebalance described %+v", d)
		}
	})
}

func TestDeleteGroupsAndOffsets(t *testing.T) {
	groupTest(t, func(r *rig) {
		r.deleteGroup(kerr.GroupIDNotFound)
		r.deleteOffset("t", kerr.GroupIDNotFound)
		r.store(9, "t", partitionCommit{Offset: 1})
		r.store(9, "u", partitionCommit{Offset: 2}, partitionCommit{Partition: 1, Offset: 3})
		a := r.consumer("")
		r.settle(a.join())
		r.deleteGroup(kerr.NonEmptyGroup)
		r.deleteOffset("t", kerr.GroupSubscribedToTopic)
		r.deleteOffset("none", kerr.UnknownTopicOrPartition)
		r.deleteOffset("u", nil)
		r.wantFetched(9, "0=1 1=3")
		a.leave()
		r.deleteGroup(nil)
		r.wantListed(kmsg.ListGroupsRequest{}, "")

		worker := r.consumer("")
		worker.request.ProtocolType = "connect"
		r.settle(worker.join())
		r.deleteOffset("u", kerr.NonEmptyGroup)
		worker.leave()
		r.deleteGroup(nil) // It has no commits.
		r.deleteGroup(kerr.GroupIDNotFound)
	})
}

func TestRights(t *testing.T) {
	groupTest(t, func(r *rig) {
		r.store(9, "t", partitionCommit{Offset: 1})
		r.store(9, "u", partitionCommit{Offset: 2})
		become := func(groups auth.Grants) {
			users, err := auth.New(auth.Account{Name: "user", Password: auth.NewSecret("secret"), Topics: auth.Grants{auth.Read: {"t"}}, Groups: groups})
			r.ok(err)
			r.from.User, err = users.Password("user", "secret")
			r.ok(err)
		}

		become(auth.Grants{auth.Admin: {"other"}})
		denied := kerr.GroupAuthorizationFailed
		c := r.consumer("")
		c.join().joined(denied)
		r.wantCode((<-c.sync().syncs).ErrorCode, denied)
		c.heartbeat(denied)
		c.commit(9, denied)
		r.wantCode(r.LeaveGroup(r.Context(), r.from, &kmsg.LeaveGroupRequest{Group: "g"}).ErrorCode, denied)
		r.wantCode(r.described(6).ErrorCode, denied)
		r.wantFetched(1, "!30 !30", "t")
		r.wantFetched(7, "!30", "t")
		r.wantFetched(9, "!30")
		r.wantListed(kmsg.ListGroupsRequest{}, "")

		become(auth.Grants{auth.Read: {"g"}})
		r.deleteGroup(denied)
		r.deleteOffset("t", denied)
		r.wantCode(r.store(10, "u", partitionCommit{})[0], kerr.TopicAuthorizationFailed)
		r.wantFetched(10, "0=1 1=-1 !29 !29", "t", "u")
		r.wantFetched(9, "0=1")

		become(auth.Grants{auth.Admin: {"g"}})
		r.deleteOffset("u", kerr.TopicAuthorizationFailed)
		r.deleteGroup(nil)
	})
}
