package httpapi

import (
	"context"
	"errors"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// maxLoadWait is how long a description waits for partitions that have yet
	// to be restored. Those that miss it show as not loaded.
	maxLoadWait = 2 * time.Second
	// maxParallelLoads bounds the partitions that it waits for at once.
	maxParallelLoads = 16
)

func (c *call) listTopics() error {
	return reply(c.w, http.StatusOK, api.Topics{Topics: c.visibleTopics(time.Now())})
}

func (c *call) visibleTopics(now time.Time) []api.Topic {
	topics := []api.Topic{}
	for _, topic := range c.engine.Topics() {
		if c.user.SeesTopic(topic.Name) {
			topics = append(topics, summarizeTopic(topic, now))
		}
	}
	return topics
}

func (c *call) showTopic() error {
	right := auth.Read
	if c.user.CanTopic(auth.Append, c.r.PathValue("topic")) {
		right = auth.Append
	}
	topic, err := c.topic(right, c.r.PathValue("topic"))
	if err != nil {
		return err
	}
	return c.replyTopic(http.StatusOK, topic)
}

// createTopic can be repeated, but never changes a topic: a PUT that left out a
// setting must not shorten its retention.
func (c *call) createTopic() error {
	name, changes, err := c.readChanges()
	if err != nil {
		return err
	}
	overrides := settings.Overrides{}
	if err := apply(changes, overrides); err != nil {
		return err
	}
	topic, err := c.engine.CreateTopic(name, overrides, false)
	if err == nil {
		return c.replyTopic(http.StatusCreated, topic)
	}
	if !errors.Is(err, engine.ErrTopicExists) {
		return err
	}
	if topic, err = c.engine.Topic(name); err != nil {
		return err
	}
	wanted, err := topic.Settings.With(overrides)
	if err != nil {
		return err
	}
	if wanted != topic.Settings {
		return api.Errorf(api.Conflict, "topic %q exists with other settings; alter it instead", name)
	}
	return c.replyTopic(http.StatusOK, topic)
}

func (c *call) alterTopic() error {
	name, changes, err := c.readChanges()
	if err != nil {
		return err
	}
	topic, err := c.engine.AlterTopic(name, func(o settings.Overrides) error { return apply(changes, o) }, false)
	if err != nil {
		return err
	}
	return c.replyTopic(http.StatusOK, topic)
}

func (c *call) readChanges() (topic string, changes api.Changes, err error) {
	topic = c.r.PathValue("topic")
	if err := c.checkTopic(auth.Admin, topic); err != nil {
		return "", nil, err
	}
	err = readDocument(c, &changes)
	return topic, changes, err
}

func apply(changes api.Changes, overrides settings.Overrides) error {
	for name, value := range changes {
		if err := settings.CheckName(name); err != nil {
			return err
		}
		if delete(overrides, name); value != nil {
			overrides[name] = string(*value)
		}
	}
	return nil
}

func (c *call) deleteTopic() error {
	name := c.r.PathValue("topic")
	if err := c.checkTopic(auth.Admin, name); err != nil {
		return err
	}
	if err := c.engine.DeleteTopic(name); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *call) trim() error {
	log, _, err := c.partition(auth.Admin)
	if err != nil {
		return err
	}
	if c.r.PathValue("topic") == engine.OffsetsTopic {
		return api.Errorf(api.Forbidden, "%s cannot be trimmed; delete a group instead", engine.OffsetsTopic)
	}
	to, err := parsePosition("to", c.query.Get("to"))
	if err != nil {
		return err
	}
	ctx, cancel := c.bounded()
	defer cancel()
	offset, _, err := locate(ctx, log, to)
	if err != nil {
		return err
	}
	start, err := log.Trim(ctx, offset)
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, api.Trimmed{Start: start})
}

func (c *call) replyTopic(status int, topic *engine.Topic) error {
	load(c.r.Context(), topic.Partitions)
	described := summarizeTopic(topic, time.Now())
	for _, v := range topic.Settings.Describe(topic.Overrides) {
		described.Settings = append(described.Settings, api.Setting{Name: v.Name, Value: v.Value, Overridden: v.Overridden, Doc: v.Doc})
	}
	return reply(c.w, status, described)
}

// load gives partitions maxLoadWait to become readable.
func load(ctx context.Context, logs []*tiering.Log) {
	ctx, cancel := context.WithTimeout(ctx, maxLoadWait)
	defer cancel()
	var loads errgroup.Group
	loads.SetLimit(maxParallelLoads)
	for _, log := range logs {
		if ctx.Err() == nil && !log.Status().Loaded {
			loads.Go(func() error {
				_, err := log.Bounds(ctx)
				return err
			})
		}
	}
	_ = loads.Wait() // a failure shows in the partition's status
}

func summarizeTopic(topic *engine.Topic, now time.Time) api.Topic {
	summary := api.Topic{
		Name: topic.Name, ID: topic.ID.String(), Durability: topic.Settings.Durability.String(),
		Declared: topic.Declared, Internal: topic.Internal,
		Partitions: make([]api.Partition, len(topic.Partitions)),
	}
	for n, log := range topic.Partitions {
		s := log.Status()
		summary.Partitions[n] = api.Partition{
			Partition: int32(n), Loaded: s.Loaded,
			Start: s.Start, LocalStart: s.LocalStart, Tiered: s.Tiered, Shipped: s.Shipped, End: s.End,
			LocalBytes: s.LocalBytes, RemoteBytes: s.RemoteBytes, RemoteSegments: s.RemoteSegments,
			UnshippedBytes: s.UnshippedBytes, UploadLagMs: millisSince(s.UnshippedSince, now),
			AppendedRecords: s.AppendedRecords, AppendedBytes: s.AppendedBytes, ReadBytes: s.ReadBytes,
			Error: errorText(s.Err),
		}
	}
	return summary
}
