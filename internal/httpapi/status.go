package httpapi

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/tierlog/tierlog/internal/api"
)

var askForVitals = question[struct{}, api.Vitals]{name: "vitals", answer: (*call).vitals}

// status answers within maxLoadWait whatever the bucket and the other nodes do:
// it is needed most in an outage.
func (c *call) status() error {
	ctx, cancel := context.WithTimeout(c.r.Context(), maxLoadWait)
	defer cancel()
	var groups []api.Group
	var groupsErr error
	var cluster *api.Cluster
	var parts sync.WaitGroup
	parts.Go(func() { groups, groupsErr = c.visibleGroups(ctx) })
	if c.engine.Clustered() {
		parts.Go(func() { cluster = c.describeCluster(ctx) })
	}
	topics := c.visibleTopics()
	figures := c.figures(ctx, placesOf(topics...), false)
	parts.Wait()
	c.setLags(groups, figures)

	now, node, opts := time.Now(), c.engine.Status(), c.server.opts
	status := api.Status{
		Version: opts.Version, StartedAt: c.server.started.UTC(), Now: now.UTC(),
		Epoch: node.Epoch, ReadOnly: node.ReadOnly, UploadLagMs: millisSince(node.UnshippedSince, now),
		Bucket:  api.BucketStatus{URL: opts.BucketURL, Error: errorText(node.BucketErr)},
		Disk:    api.DiskStatus{Bytes: node.DiskBytes, Limit: node.DiskLimit},
		Cache:   api.CacheStatus{Bytes: node.Cache.Bytes, Hits: node.Cache.Hits, Misses: node.Cache.Misses},
		Cluster: cluster, Topics: c.describeTopics(topics, figures), Groups: groups, GroupsError: errorText(groupsErr),
	}
	if opts.Slots > 0 {
		status.Slot = &node.Slot
	}
	if cluster != nil {
		for _, member := range cluster.Members {
			if member.Vitals != nil {
				status.UploadLagMs = max(status.UploadLagMs, member.Vitals.UploadLagMs)
			}
		}
	}
	return reply(c.w, http.StatusOK, status)
}

func (c *call) describeCluster(ctx context.Context) *api.Cluster {
	members := c.engine.Members()
	cluster := &api.Cluster{
		Node: c.engine.NodeID(), Controller: c.cluster.Controller(), EtcdError: errorText(c.cluster.Health()),
		Members: make([]api.Member, len(members)),
	}
	leaders := map[int32]int{}
	for _, topic := range c.engine.Topics() {
		for n := range topic.Partitions {
			a := topic.Assignment(int32(n))
			leaders[a.Leader]++
			cluster.Count(a)
		}
	}
	var asked sync.WaitGroup
	for i, m := range members {
		member := &cluster.Members[i]
		*member = api.Member{Node: m.Node, Rack: m.Rack, Kafka: m.Kafka, Leaving: m.Leaving, Leaders: leaders[m.Node]}
		asked.Go(func() {
			vitals, err := askForVitals.ask(ctx, c, m.Node, struct{}{})
			if member.Error = errorText(err); err == nil {
				member.Vitals = &vitals
			}
		})
	}
	asked.Wait()
	return cluster
}

func (c *call) vitals(context.Context, struct{}) (api.Vitals, error) {
	node := c.engine.Status()
	return api.Vitals{
		Version: c.server.opts.Version, UploadLagMs: millisSince(node.UnshippedSince, time.Now()),
		Disk:        api.DiskStatus{Bytes: node.DiskBytes, Limit: node.DiskLimit},
		BucketError: errorText(node.BucketErr), EtcdError: errorText(c.cluster.Health()),
	}, nil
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
