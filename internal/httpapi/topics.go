package httpapi

import (
	"errors"
	"net/http"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
)

func (c *call) listTopics() error {
	topics := c.visibleTopics()
	figures := c.figures(c.r.Context(), placesOf(topics...), false)
	return reply(c.w, http.StatusOK, api.Topics{Topics: c.describeTopics(topics, figures)})
}

func (c *call) visibleTopics() (topics []*engine.Topic) {
	for _, topic := range c.engine.Topics() {
		if c.user.SeesTopic(topic.Name) {
			topics = append(topics, topic)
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

func (c *call) ensureTopic(name string) (*engine.Topic, error) {
	topic, err := c.engine.Topic(name)
	if err != nil {
		if topic, err = c.engine.EnsureTopic(name); err == nil {
			c.announce()
		}
	}
	return topic, err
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
		c.announce()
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
	c.announce()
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
	c.announce()
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *call) replyTopic(status int, topic *engine.Topic) error {
	figures := c.figures(c.r.Context(), placesOf(topic), true)
	described := c.describeTopics([]*engine.Topic{topic}, figures)[0]
	for _, v := range topic.Settings.Describe(topic.Overrides) {
		described.Settings = append(described.Settings, api.Setting{Name: v.Name, Value: v.Value, Overridden: v.Overridden, Doc: v.Doc})
	}
	return reply(c.w, status, described)
}
