package group

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// memoryShare is the part of the memory limit that all groups may take
	// together, which also bounds their number.
	memoryShare = 8
	// storeTimeout bounds a Kafka request's wait for the committed offsets. It
	// is shorter than clients' own timeouts, so they get an error and retry.
	storeTimeout = 10 * time.Second
)

// Caller is the sender of a request.
type Caller struct {
	ClientID string
	Host     string // An IP address.
	User     *auth.User
	// Waiting, if set, is called when a JoinGroup or SyncGroup has no more use
	// for its request, and may start to wait for other members.
	Waiting func()
}

func (from Caller) beginWait() {
	if from.Waiting != nil {
		from.Waiting()
	}
}

// Coordinator runs the groups that a node coordinates. Its handlers check the
// caller's rights, answer in the request's version, and keep none of its byte slices.
type Coordinator struct {
	engine *engine.Engine
	logger *slog.Logger

	stop     context.CancelFunc // Ends the watch.
	watching sync.WaitGroup

	mu     sync.Mutex
	groups map[string]*running
	bytes  int
	closed bool
}

// running is a group with its ties to the world.
type running struct {
	*group
	epoch   int32 // Of this node's lead of the group's partition.
	timer   *time.Timer
	bytes   int    // Its share of Coordinator.bytes.
	release func() // Of its hold on its commits; nil while it has no members.
}

// NewCoordinator returns a coordinator that keeps commits in e.
func NewCoordinator(e *engine.Engine, logger *slog.Logger) *Coordinator {
	ctx, stop := context.WithCancel(context.Background())
	c := &Coordinator{engine: e, logger: logger, stop: stop, groups: map[string]*running{}}
	if e.Clustered() {
		c.watching.Go(func() { c.watch(ctx) })
	}
	return c
}

// Close drops all groups, and sends waiting members to look for a coordinator again.
func (c *Coordinator) Close() {
	c.stop()
	c.watching.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for name, g := range c.groups {
		c.drop(name, g)
	}
}

// peek runs look on a group, or on a blank one if there is none. It may extend
// sessions and must change nothing else; the timer then merely fires early.
func (c *Coordinator) peek(name string, look func(g *group, now time.Time) *kerr.Error) *kerr.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ours := c.claim(name); !ours {
		return kerr.NotCoordinator
	}
	if g := c.groups[name]; g != nil {
		return look(g.group, time.Now())
	}
	return look(newGroup(), time.Now())
}

// update runs change on a group, which may grow by room bytes. The group is
// made if need be, and kept for as long as it is not vacant.
func (c *Coordinator) update(name string, change func(g *group, now time.Time, room int)) *kerr.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	epoch, ours := c.claim(name)
	if !ours {
		return kerr.NotCoordinator
	}
	g := c.groups[name]
	if g == nil {
		g = &running{group: newGroup(), epoch: epoch}
		c.groups[name] = g
	}
	generation := g.generation
	change(g.group, time.Now(), int(c.engine.MemoryBytes()/memoryShare)-c.bytes)
	if g.generation != generation {
		c.logger.Info("group rebalanced", "group", name, "generation", g.generation, "members", len(g.members))
	}
	if g.vacant() {
		c.forget(name, g)
		return nil
	}
	size := len(name) + g.size()
	c.bytes, g.bytes = c.bytes-g.bytes+size, size
	if len(g.members) == 0 {
		g.unhold()
	} else if g.release == nil {
		g.release = c.engine.Offsets().Hold(name)
	}
	g.stopTimer()
	if at := g.wakeAt(); !at.IsZero() {
		g.timer = time.AfterFunc(time.Until(at), func() {
			_ = c.update(name, func(g *group, now time.Time, _ int) { g.advance(now) }) // If it fails, the group has been dropped.
		})
	}
	return nil
}

func (c *Coordinator) forget(name string, g *running) {
	g.stopTimer()
	g.unhold()
	c.bytes -= g.bytes
	delete(c.groups, name)
}

func (g *running) stopTimer() {
	if g.timer != nil {
		g.timer.Stop()
	}
}

func (g *running) unhold() {
	if g.release != nil {
		g.release()
		g.release = nil
	}
}

// await returns the answer to a join or sync. If ctx ends first, it has the
// group give up on the member that isWaiter finds, which answers too.
func await[Answer joined | synced](ctx context.Context, c *Coordinator, name string, reply <-chan Answer, isWaiter func(*member) bool) Answer {
	select {
	case answer := <-reply:
		return answer
	case <-ctx.Done():
		_ = c.update(name, func(g *group, now time.Time, _ int) { g.abandon(now, isWaiter) }) // If it fails, drop has answered.
		return <-reply
	}
}

// checkMember is the first check of the requests that members make.
func (from Caller) checkMember(group string) *kerr.Error {
	switch {
	case !from.User.CanGroup(auth.Read, group):
		return kerr.GroupAuthorizationFailed
	case group == "" || len(group) > engine.MaxGroupNameBytes:
		return kerr.InvalidGroupID
	}
	return nil
}

// storeErrors are Kafka's words for the engine's errors.
var storeErrors = []struct {
	cause error
	kafka *kerr.Error
}{
	{engine.ErrGroupName, kerr.InvalidGroupID},
	{engine.ErrGroupActive, kerr.NonEmptyGroup},
	{engine.ErrUnknownGroup, kerr.GroupIDNotFound},
	{engine.ErrUnknownTopic, kerr.UnknownTopicOrPartition},
	{engine.ErrUnknownPartition, kerr.UnknownTopicOrPartition},
	{engine.ErrCommitMetadata, kerr.OffsetMetadataTooLarge},
	{engine.ErrTooManyCommits, kerr.InvalidCommitOffsetSize},
	{record.ErrTooLarge, kerr.InvalidCommitOffsetSize},
	{tiering.ErrReadOnly, kerr.GroupAuthorizationFailed}, // Every client knows it, and none retries.
	{engine.ErrNotCoordinator, kerr.NotCoordinator},
	{engine.ErrNoCoordinator, kerr.CoordinatorNotAvailable},
	{tiering.ErrTooFewReplicas, kerr.CoordinatorNotAvailable},
	{tiering.ErrClosed, kerr.NotCoordinator}, // It covers ErrNotLeader.
	{manifest.ErrSuperseded, kerr.NotCoordinator},
	{tiering.ErrUnavailable, kerr.CoordinatorNotAvailable},
	{tiering.ErrDiskFull, kerr.CoordinatorNotAvailable},
	{context.DeadlineExceeded, kerr.CoordinatorNotAvailable},
	{context.Canceled, kerr.CoordinatorNotAvailable},
}

// translate returns Kafka's error for err, and logs what Kafka has no word for.
func (c *Coordinator) translate(err error) *kerr.Error {
	if kafka, ok := errors.AsType[*kerr.Error](err); ok || err == nil {
		return kafka
	}
	for _, known := range storeErrors {
		switch {
		case !errors.Is(err, known.cause):
		case known.kafka == kerr.CoordinatorNotAvailable && c.takingOver():
			return kerr.CoordinatorLoadInProgress
		default:
			return known.kafka
		}
	}
	c.logger.Error("cannot use the committed offsets", "error", err)
	return kerr.UnknownServerError
}

// topicName returns the name of a topic that a request gives by name or, if byID, by id.
func (c *Coordinator) topicName(from Caller, byID bool, name string, id [16]byte) (string, *kerr.Error) {
	if byID {
		topic, err := c.engine.TopicByID(id)
		if err != nil {
			return "", kerr.UnknownTopicID
		}
		name = topic.Name
	}
	if !from.User.CanTopic(auth.Read, name) {
		return "", kerr.TopicAuthorizationFailed
	}
	return name, nil
}

func code(err *kerr.Error) int16 {
	if err == nil {
		return 0
	}
	return err.Code
}

func nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// once remembers keys. Requests answer a repeated name only the first time, or
// a small one could ask for a huge response.
type once[Key comparable] map[Key]bool

func (seen once[Key]) first(key Key) bool {
	first := !seen[key]
	seen[key] = true
	return first
}

type topicPartition struct {
	topic     string
	partition int32
}
