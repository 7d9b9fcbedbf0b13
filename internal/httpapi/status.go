package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
)

// status answers within maxLoadWait whatever the bucket does: it is needed most in an outage.
func (c *call) status() error {
	ctx, cancel := context.WithTimeout(c.r.Context(), maxLoadWait)
	defer cancel()
	groups, groupsErr := c.visibleGroups(ctx)

	now, node, opts := time.Now(), c.engine.Status(), c.server.opts
	status := api.Status{
		Version: opts.Version, StartedAt: c.server.started.UTC(), Now: now.UTC(),
		Epoch: node.Epoch, ReadOnly: node.ReadOnly, UploadLagMs: millisSince(node.UnshippedSince, now),
		Bucket: api.BucketStatus{URL: opts.BucketURL, Error: errorText(node.BucketErr)},
		Disk:   api.DiskStatus{Bytes: node.DiskBytes, Limit: node.DiskLimit},
		Cache:  api.CacheStatus{Bytes: node.Cache.Bytes, Hits: node.Cache.Hits, Misses: node.Cache.Misses},
		Topics: c.visibleTopics(now), Groups: groups, GroupsError: errorText(groupsErr),
	}
	if opts.Slots > 0 {
		status.Slot = &node.Slot
	}
	return reply(c.w, http.StatusOK, status)
}

func (c *call) flush() error {
	if !c.user.CanCluster(auth.Append) {
		return c.forbid("flush, which takes the right to append to some topic")
	}
	ctx, cancel := c.untilStop()
	defer cancel()
	if err := c.engine.Flush(ctx); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

// millisSince is 0 for the zero time, and at least 1 for any other.
func millisSince(t, now time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return max(1, now.Sub(t).Milliseconds())
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
