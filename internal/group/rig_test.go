package group

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

const (
	session   = 10 * time.Second
	rebalance = 30 * time.Second
)

// rig is a coordinator on a real engine, with the topics "t" and "u" of two partitions.
type rig struct {
	*testing.T
	*Coordinator
	from    Caller
	options engine.Options
}

func groupTest(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, options: engine.Options{
			DataDirs: []string{"/data"}, FS: memfs.New(0), Bucket: membucket.New().Connect(nil), OffsetRetention: 20 * time.Minute,
			TopicDefaults: settings.Overrides{"partitions": "2"}, Topics: map[string]settings.Overrides{"t": nil, "u": nil},
		}}
		users, err := auth.New()
		r.ok(err)
		r.from = Caller{ClientID: "client", Host: "127.0.0.1", User: users.Anonymous()}
		r.start()
		defer r.stop()
		test(r)
	})
}

func (r *rig) start() {
	e, err := engine.Open(r.Context(), r.options)
	r.ok(err)
	r.Coordinator = NewCoordinator(e, slog.New(slog.DiscardHandler))
}

func (r *rig) stop() {
	r.Close()
	r.ok(r.engine.Close(r.Context()))
}

// produce appends records to partition 0 of "t".
func (r *rig) produce(n int) {
	topic, err := r.engine.Topic("t")
	r.ok(err)
	_, err = r.engine.Append(r.Context(), topic, make([]engine.Outgoing, n), true)
	r.ok(err)
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) wantCode(got int16, want error) {
	r.Helper()
	if err := kerr.ErrorForCode(got); !errors.Is(err, want) {
		r.Fatalf("got error %v, want %v", err, want)
	}
}

func (r *rig) wantState(want state, members int) {
	r.Helper()
	synctest.Wait()
	d, err := r.Describe(r.Context(), "g")
	if err != nil || d.State != string(want) || len(d.Members) != members {
		r.Fatalf("the group is %s with %d members, error %v; want %s with %d", d.State, len(d.Members), err, want, members)
	}
}

// onWire returns a message as its receiver decodes it.
func onWire[M interface {
	*T
	AppendTo([]byte) []byte
	ReadFrom([]byte) error
	GetVersion() int16
	SetVersion(int16)
}, T any](r *rig, sent M) M {
	received := M(new(T))
	received.SetVersion(sent.GetVersion())
	if err := received.ReadFrom(sent.AppendTo(nil)); err != nil {
		r.Errorf("decoding %T: %v", sent, err)
	}
	return received
}

// consumer is a client of the group "g".
type consumer struct {
	r          *rig
	ctx        context.Context
	request    kmsg.JoinGroupRequest
	generation int32
	joins      chan *kmsg.JoinGroupResponse
	syncs      chan *kmsg.SyncGroupResponse
}

func subscription(topics ...string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
}

func (r *rig) consumer(instance string, protocols ...string) *consumer {
	c := &consumer{r: r, ctx: r.Context(), joins: make(chan *kmsg.JoinGroupResponse, 2), syncs: make(chan *kmsg.SyncGroupResponse, 2)}
	c.request = kmsg.JoinGroupRequest{
		Version: 9, Group: "g", InstanceID: nullable(instance), ProtocolType: consumerProtocol,
		SessionTimeoutMillis: int32(session.Milliseconds()), RebalanceTimeoutMillis: int32(rebalance.Milliseconds()),
	}
	for _, name := range append(protocols, "range") {
		c.request.Protocols = append(c.request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription("t")})
	}
	return c
}

// join sends a join, again with the id if it is told to, and returns once that waits or is answered.
func (c *consumer) join() *consumer {
	req := onWire(c.r, &c.request)
	go func() {
		resp := c.r.JoinGroup(c.ctx, c.r.from, req)
		if resp.ErrorCode == kerr.MemberIDRequired.Code {
			req.MemberID = resp.MemberID
			resp = c.r.JoinGroup(c.ctx, c.r.from, req)
		}
		c.joins <- onWire(c.r, resp)
	}()
	synctest.Wait()
	return c
}

func (c *consumer) joined(want error) *kmsg.JoinGroupResponse {
	c.r.Helper()
	resp := <-c.joins
	c.r.wantCode(resp.ErrorCode, want)
	if want == nil {
		c.request.MemberID, c.generation = resp.MemberID, resp.Generation
	}
	return resp
}

// sync assigns partition i of "t" to the ith of members.
func (c *consumer) sync(members ...*consumer) *consumer {
	req := &kmsg.SyncGroupRequest{Version: 5, Group: "g", Generation: c.generation, MemberID: c.request.MemberID, InstanceID: c.request.InstanceID}
	for i, m := range members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.request.MemberID, MemberAssignment: assignment(i)})
	}
	go func() { c.syncs <- onWire(c.r, c.r.SyncGroup(c.ctx, c.r.from, req)) }()
	synctest.Wait()
	return c
}

func assignment(partition int) []byte {
	a := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{int32(partition)}}}}
	return a.AppendTo(nil)
}

func (c *consumer) owns(partition int) {
	c.r.Helper()
	resp := <-c.syncs
	c.r.wantCode(resp.ErrorCode, nil)
	if string(resp.MemberAssignment) != string(assignment(partition)) {
		c.r.Fatalf("assigned %x, want partition %d", resp.MemberAssignment, partition)
	}
}

func (c *consumer) heartbeat(want error) {
	c.r.Helper()
	req := &kmsg.HeartbeatRequest{Version: 4, Group: "g", Generation: c.generation, MemberID: c.request.MemberID, InstanceID: c.request.InstanceID}
	c.r.wantCode(c.r.Heartbeat(c.ctx, c.r.from, req).ErrorCode, want)
}

// beatFor sends a heartbeat a second, the last a second before d has passed.
func (c *consumer) beatFor(d time.Duration, want error) {
	c.r.Helper()
	for range d / time.Second {
		c.heartbeat(want)
		time.Sleep(time.Second)
	}
	synctest.Wait()
}

func (c *consumer) leave() {
	c.r.Helper()
	c.r.wantCode(c.r.LeaveGroup(c.ctx, c.r.from, &kmsg.LeaveGroupRequest{Group: "g", MemberID: c.request.MemberID}).ErrorCode, nil)
}

func (c *consumer) commit(offset int64, want error) {
	c.r.Helper()
	req := commitRequest(9, "t", kmsg.OffsetCommitRequestTopicPartition{Offset: offset, LeaderEpoch: -1})
	req.Generation, req.MemberID, req.InstanceID = c.generation, c.request.MemberID, c.request.InstanceID
	c.r.wantCode(c.r.OffsetCommit(c.ctx, c.r.from, req).Topics[0].Partitions[0].ErrorCode, want)
}

func commitRequest(version int16, topic string, partitions ...kmsg.OffsetCommitRequestTopicPartition) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: version, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: partitions}}}
}

// settle takes members that have sent their joins, the leader first, to a stable group.
func (r *rig) settle(members ...*consumer) {
	r.Helper()
	for _, m := range members {
		m.joined(nil)
	}
	for _, m := range members[1:] {
		m.sync()
	}
	members[0].sync(members...)
	for i, m := range members {
		m.owns(i)
	}
	r.wantState(stable, len(members))
}

// pair returns the leader and the follower of a stable group.
func (r *rig) pair(leader, follower string) (*consumer, *consumer) {
	r.Helper()
	a, b := r.consumer(leader).join(), r.consumer(follower).join()
	r.settle(a, b)
	return a, b
}
