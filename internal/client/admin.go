package client

import (
	"context"
	"net/url"
	"strconv"

	"github.com/tierlog/tierlog/internal/api"
)

// Status returns the node's state.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return fetch[api.Status](ctx, c, request{method: "GET", path: path("status")})
}

// Flush returns once everything acknowledged is in the bucket.
func (c *Client) Flush(ctx context.Context) error { return c.command(ctx, "POST", path("flush")) }

// Topics lists the topics.
func (c *Client) Topics(ctx context.Context) (api.Topics, error) {
	return fetch[api.Topics](ctx, c, request{method: "GET", path: path("topics")})
}

// Topic describes one topic.
func (c *Client) Topic(ctx context.Context, name string) (api.Topic, error) {
	return fetch[api.Topic](ctx, c, request{method: "GET", path: path("topics", name)})
}

// CreateTopic also succeeds if the topic exists with these settings.
func (c *Client) CreateTopic(ctx context.Context, name string, changes api.Changes) (api.Topic, error) {
	return exchange[api.Topic](ctx, c, "PUT", path("topics", name), changes)
}

// AlterTopic changes settings.
func (c *Client) AlterTopic(ctx context.Context, name string, changes api.Changes) (api.Topic, error) {
	return exchange[api.Topic](ctx, c, "PATCH", path("topics", name), changes)
}

// DeleteTopic deletes a topic.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	return c.command(ctx, "DELETE", path("topics", name))
}

// Trim deletes a partition's records before a position.
func (c *Client) Trim(ctx context.Context, topic string, partition int32, to string) (api.Trimmed, error) {
	return fetch[api.Trimmed](ctx, c, request{method: "DELETE", path: recordsPath(topic, partition), query: url.Values{"to": {to}}})
}

func recordsPath(topic string, partition int32) string {
	return path("topics", topic, "partitions", strconv.Itoa(int(partition)), "records")
}

// Groups lists the consumer groups.
func (c *Client) Groups(ctx context.Context) (api.Groups, error) {
	return fetch[api.Groups](ctx, c, request{method: "GET", path: path("groups")})
}

// Group describes one group.
func (c *Client) Group(ctx context.Context, name string) (api.Group, error) {
	return fetch[api.Group](ctx, c, request{method: "GET", path: path("groups", name, "offsets")})
}

// Commit moves a group's positions.
func (c *Client) Commit(ctx context.Context, group string, commits ...api.Commit) (api.Group, error) {
	return exchange[api.Group](ctx, c, "PUT", path("groups", group, "offsets"), api.Commits{Offsets: commits})
}

// DeleteGroup deletes a group's offsets.
func (c *Client) DeleteGroup(ctx context.Context, name string) error {
	return c.command(ctx, "DELETE", path("groups", name))
}
