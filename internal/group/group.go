// Package group coordinates Kafka consumer groups by the classic protocol.
//
// Members join, one of them assigns the partitions, and all fetch their share
// with a sync. The coordinator only relays the members' opaque metadata, so
// eager and cooperative assignors are alike to it.
//
// The protocol is a state machine that takes requests and the time and does no
// I/O (group.go, rebalance.go). The [Coordinator] adds a lock, timers and the
// engine's committed offsets, and has a file for each Kafka request.
// Membership lives in memory: after a restart, members join again. So they do
// in a cluster when the lead of their group's partition moves (failover.go).
package group

import (
	"bytes"
	"crypto/rand"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// The bounds of a member's session timeout are Kafka's defaults.
	minSessionTimeout = 6 * time.Second
	maxSessionTimeout = 30 * time.Minute

	// maxMembers bounds a group, counting those who were given an id to join with.
	maxMembers = 2000
	// maxProtocols bounds the assignors that a member offers.
	maxProtocols = 32
	// maxJoinBytes bounds what a member says about itself.
	maxJoinBytes = 4 << 20
	// maxNameBytes bounds names, which must fit the responses of older versions.
	maxNameBytes = math.MaxInt16
	// maxIDPrefixBytes bounds the part of a member id that the client chose.
	maxIDPrefixBytes = 255
	// overheadBytes is about what a group or a member takes beside its strings and metadata.
	overheadBytes = 512
)

type state string

const (
	empty      state = "Empty"
	preparing  state = "PreparingRebalance"  // Waiting for joins.
	completing state = "CompletingRebalance" // Waiting for the leader's assignment.
	stable     state = "Stable"
)

// group is the state machine. Its methods return nil for success, or Kafka's
// error. A request that has to wait brings a channel with room for its one answer.
type group struct {
	state        state
	generation   int32
	protocolType string
	protocol     string
	leader       *member

	members   []*member // In the order of their arrival.
	byID      map[string]*member
	instances map[string]*member   // Static members.
	invited   map[string]time.Time // Ids handed out and not yet used, with their expiry.

	// assignedBytes is the size of the last assignments. It outlasts them, so
	// that a rebalance has room for as much again.
	assignedBytes int

	// deadline ends the wait for joins, then the wait for syncs, and in an empty
	// group the wait for anyone at all. It is zero if nothing is awaited.
	deadline time.Time
	// gathering is the latest end of a new group's wait for further members, and
	// zero at other times.
	gathering time.Time
}

// identity is who a request claims to be from. The instance is empty unless the member is static.
type identity struct{ id, instance string }

// profile is what a member says about itself when it joins.
type profile struct {
	identity
	clientID, host     string
	session, rebalance time.Duration
	protocols          []kmsg.JoinGroupRequestProtocol // By preference.
}

type member struct {
	profile
	assignment []byte
	expires    time.Time // Does not apply while it waits for an answer.
	newcomer   bool      // No join of it has been answered.
	owesSync   bool
	joining    chan<- joined
	syncing    chan<- synced
}

type joinRequest struct {
	profile
	protocolType string
	// needsID has a new member fetch its id first, so that retries add no ghosts (KIP-394).
	needsID bool
	// canSkip says that the client can be leader without assigning (KIP-814).
	canSkip bool
}

type joined struct {
	err                    *kerr.Error
	id, leader             string
	generation             int32
	protocolType, protocol string
	members                []kmsg.JoinGroupResponseMember // For the leader.
	skipAssignment         bool
}

type syncRequest struct {
	identity
	generation             int32
	protocolType, protocol *string
	assignments            []kmsg.SyncGroupRequestGroupAssignment
}

type synced struct {
	err                    *kerr.Error
	protocolType, protocol string
	assignment             []byte
}

func newGroup() *group {
	return &group{state: empty, byID: map[string]*member{}, instances: map[string]*member{}, invited: map[string]time.Time{}}
}

func (p *profile) size() int {
	size := overheadBytes + len(p.instance) + len(p.clientID)
	for _, protocol := range p.protocols {
		size += len(protocol.Name) + len(protocol.Metadata)
	}
	return size
}

// size returns about how much memory the group takes.
func (g *group) size() int {
	size := overheadBytes*(1+len(g.invited)) + len(g.protocolType) + g.assignedBytes
	for _, m := range g.members {
		size += m.size()
	}
	return size
}

// metadata returns what the member sent for a protocol, and whether it offers that.
func (p *profile) metadata(protocol string) ([]byte, bool) {
	for _, offer := range p.protocols {
		if offer.Name == protocol {
			return offer.Metadata, true
		}
	}
	return nil, false
}

func (p *profile) sameOffers(other *profile) bool {
	return slices.EqualFunc(p.protocols, other.protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

func (m *member) waiting() bool { return m.joining != nil || m.syncing != nil }

func (m *member) touch(now time.Time) { m.expires = now.Add(m.session) }

func (m *member) answerJoin(now time.Time, answer joined) {
	if m.joining != nil {
		m.joining <- answer
		m.joining = nil
		m.touch(now)
	}
}

func (m *member) answerSync(now time.Time, answer synced) {
	if m.syncing != nil {
		m.syncing <- answer
		m.syncing = nil
		m.touch(now)
	}
}

// refuse fails whatever the member is waiting for.
func (m *member) refuse(now time.Time, err *kerr.Error) {
	m.answerJoin(now, joined{err: err, id: m.id})
	m.answerSync(now, synced{err: err})
}

func (g *group) find(who identity) (*member, *kerr.Error) {
	m := g.byID[who.id]
	if who.instance != "" {
		if m = g.instances[who.instance]; m != nil && m.id != who.id {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

func (g *group) findInGeneration(who identity, generation int32) (*member, *kerr.Error) {
	m, err := g.find(who)
	if err == nil && generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (r *joinRequest) check() *kerr.Error {
	longName := func(p kmsg.JoinGroupRequestProtocol) bool { return len(p.Name) > maxNameBytes }
	switch {
	case r.session < minSessionTimeout || r.session > maxSessionTimeout:
		return kerr.InvalidSessionTimeout
	case len(r.protocols) > maxProtocols, r.size() > maxJoinBytes,
		max(len(r.instance), len(r.protocolType)) > maxNameBytes, slices.ContainsFunc(r.protocols, longName):
		return kerr.InvalidRequest
	}
	return nil
}

func (r *joinRequest) newID() string {
	prefix := r.instance
	if prefix == "" {
		prefix = r.clientID
	}
	return strings.ToValidUTF8(prefix[:min(len(prefix), maxIDPrefixBytes)], "") + "-" + rand.Text()
}

// join answers on reply, now or when the rebalance has gathered its members.
// The group may grow by room bytes.
func (g *group) join(now time.Time, r joinRequest, room int, reply chan<- joined) {
	m, err := g.admit(&r, room)
	switch {
	case err != nil:
		reply <- joined{err: err, id: r.id}
	case m == nil && r.id == "" && r.instance == "" && r.needsID:
		id := r.newID()
		g.invited[id] = now.Add(r.session)
		reply <- joined{err: kerr.MemberIDRequired, id: id}
	case m == nil:
		g.add(now, r, reply)
	case r.id == "":
		g.replace(now, m, r, reply)
	default:
		g.rejoin(now, m, r, reply)
	}
	g.advance(now)
}

// admit checks a join, and returns the member that it continues, if any.
func (g *group) admit(r *joinRequest, room int) (m *member, err *kerr.Error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	_, invited := g.invited[r.id]
	invited = invited && r.instance == ""
	switch {
	case r.id == "":
		m = g.instances[r.instance]
	case !invited:
		m, err = g.find(r.identity)
	}
	if m != nil {
		room = max(room, 0) + m.size()
	}
	switch {
	case len(g.members) > 0 && !g.compatible(r, m):
		return nil, kerr.InconsistentGroupProtocol
	case err != nil:
		return nil, err
	case r.protocolType == "" || len(r.protocols) == 0:
		return nil, kerr.InconsistentGroupProtocol
	case m == nil && !invited && len(g.members)+len(g.invited) >= maxMembers:
		return nil, kerr.GroupMaxSizeReached
	case r.size() > room:
		return nil, kerr.CoordinatorNotAvailable
	}
	return m, nil
}

// compatible reports whether a join shares a protocol with all members but its own.
func (g *group) compatible(r *joinRequest, self *member) bool {
	return r.protocolType == g.protocolType && slices.ContainsFunc(r.protocols, func(p kmsg.JoinGroupRequestProtocol) bool {
		return g.offeredByAll(p.Name, self)
	})
}

func (g *group) offeredByAll(protocol string, except *member) bool {
	return !slices.ContainsFunc(g.members, func(m *member) bool {
		_, offers := m.metadata(protocol)
		return !offers && m != except
	})
}

func (g *group) add(now time.Time, r joinRequest, reply chan<- joined) {
	delete(g.invited, r.id)
	if r.id == "" {
		r.id = r.newID()
	}
	m := &member{profile: r.profile, newcomer: true, joining: reply}
	g.protocolType, g.members, g.byID[m.id] = r.protocolType, append(g.members, m), m
	if m.instance != "" {
		g.instances[m.instance] = m
	}
	g.rebalance(now)
	if !g.gathering.IsZero() {
		g.deadline = earlier(now.Add(gatherDelay), g.gathering)
	}
}

func (g *group) rejoin(now time.Time, m *member, r joinRequest, reply chan<- joined) {
	// The leader's join asks for a new assignment. Anyone else's that brings no
	// news only means that an answer was lost.
	repeated := m.sameOffers(&r.profile) && (g.state == completing || g.state == stable && m != g.leader)
	if repeated {
		m.touch(now)
		reply <- g.joinAnswer(m)
		return
	}
	m.refuse(now, kerr.RebalanceInProgress)
	r.identity = m.identity
	m.profile, m.joining = r.profile, reply
	g.rebalance(now)
}

// replace gives a static member's place to its next process, and fences the last.
func (g *group) replace(now time.Time, m *member, r joinRequest, reply chan<- joined) {
	old := m.profile
	m.refuse(now, kerr.FencedInstanceID)
	r.id = r.newID()
	m.profile, m.joining = r.profile, reply
	delete(g.byID, old.id)
	g.byID[m.id] = m

	if g.state != stable || g.vote() != g.protocol || !slices.Equal(g.subscription(&old), g.subscription(&m.profile)) {
		g.rebalance(now)
		return
	}
	answer := g.joinAnswer(m)
	answer.skipAssignment = m == g.leader && r.canSkip
	if m == g.leader && !r.canSkip {
		// It must not take itself for the leader, or it would assign in vain.
		answer.leader, answer.members = old.id, nil
	}
	m.answerJoin(now, answer)
}

// sync answers on reply, now or when the leader has assigned. The group may grow by room bytes.
func (g *group) sync(now time.Time, r syncRequest, room int, reply chan<- synced) {
	m, err := g.findInGeneration(r.identity, r.generation)
	switch {
	case err != nil:
	case r.protocolType != nil && *r.protocolType != g.protocolType, r.protocol != nil && *r.protocol != g.protocol:
		err = kerr.InconsistentGroupProtocol
	case g.state == preparing:
		err = kerr.RebalanceInProgress
	case g.state == completing && m == g.leader:
		err = g.assign(r.assignments, room)
	}
	if err != nil {
		reply <- synced{err: err}
		return
	}
	m.answerSync(now, synced{err: kerr.RebalanceInProgress})
	m.syncing, m.owesSync = reply, false
	if g.state == stable {
		for _, m := range g.members {
			m.answerSync(now, synced{protocolType: g.protocolType, protocol: g.protocol, assignment: m.assignment})
		}
	}
}

func (g *group) assign(assignments []kmsg.SyncGroupRequestGroupAssignment, room int) *kerr.Error {
	size := 0
	for _, a := range assignments {
		size += len(a.MemberAssignment)
	}
	if size > max(room, 0)+g.assignedBytes {
		return kerr.CoordinatorNotAvailable
	}
	for _, a := range assignments {
		if m := g.byID[a.MemberID]; m != nil {
			m.assignment = bytes.Clone(a.MemberAssignment)
		}
	}
	g.state, g.assignedBytes = stable, size
	return nil
}

func (g *group) heartbeat(now time.Time, who identity, generation int32) *kerr.Error {
	m, err := g.findInGeneration(who, generation)
	if err != nil {
		return err
	}
	m.touch(now)
	if g.state == preparing {
		return kerr.RebalanceInProgress
	}
	return nil
}

// mayCommit lets members commit until a new generation begins, and again once it is assigned.
func (g *group) mayCommit(now time.Time, who identity, generation int32) *kerr.Error {
	m, err := g.findInGeneration(who, generation)
	if err != nil {
		return err
	}
	if g.state == completing {
		return kerr.RebalanceInProgress
	}
	m.touch(now)
	return nil
}

// leave takes a static member by its instance alone, as an administrator names
// it. Call advance after the last of those who leave together.
func (g *group) leave(now time.Time, who identity) *kerr.Error {
	if _, invited := g.invited[who.id]; invited {
		delete(g.invited, who.id)
		return nil
	}
	if m := g.instances[who.instance]; m != nil && who.id == "" {
		who.id = m.id
	}
	m, err := g.find(who)
	if err == nil {
		g.expel(now, func(other *member) bool { return other == m })
	}
	return err
}

// abandon ends the wait of a client that has gone. Its session runs from now.
func (g *group) abandon(now time.Time, waiter func(*member) bool) {
	if i := slices.IndexFunc(g.members, waiter); i >= 0 {
		m := g.members[i]
		m.refuse(now, kerr.CoordinatorNotAvailable)
		// A newcomer owns nothing, so the others need not wait for its session to end.
		g.expel(now, func(other *member) bool { return other == m && m.newcomer })
		g.advance(now)
	}
}
