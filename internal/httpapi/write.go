package httpapi

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/tiering"
)

// writeRequest holds the batches for each of its places.
type writeRequest struct {
	Places []place
	Shares []engine.Share
	All    bool
}

var (
	askToWrite = question[writeRequest, []tiering.Receipt]{name: "write", answer: (*call).writeLed, once: true}
	// askToWriteThrough is for topics with durability bucket.
	askToWriteThrough = question[writeRequest, []tiering.Receipt]{name: "write-through", answer: (*call).writeLed, once: true, awaitsBucket: true}
)

// write has each share appended by its leader, at most once. It fails with
// api.Busy only if it knows that none was.
func (c *call) write(ctx context.Context, topic *engine.Topic, shares []engine.Share, all bool) (api.Appended, error) {
	places, byPartition := make([]place, len(shares)), make(map[int32]engine.Share, len(shares))
	for i, share := range shares {
		places[i], byPartition[share.Partition] = placeOf(topic, share.Partition), share
	}
	toWrite := askToWrite
	if topic.Settings.Durability == settings.Bucket {
		toWrite = askToWriteThrough
	}
	err := c.persist(ctx, func() error { return c.checkWritable(places, all) })
	var receipts map[place]tiering.Receipt
	var doubtful atomic.Bool
	if err == nil {
		receipts, err = atLeaders(ctx, c, places, func(node int32, led []place) ([]tiering.Receipt, error) {
			request := writeRequest{Places: led, All: all}
			for _, p := range led {
				request.Shares = append(request.Shares, byPartition[p.Partition])
			}
			receipts, err := toWrite.ask(ctx, c, node, request)
			if err == nil || misdirected(err) {
				return receipts, err
			}
			failure := c.server.explain(c.r, err)
			if failure.Code.MayHaveApplied() {
				doubtful.Store(true)
			}
			return nil, failure
		})
	}
	if misdirected(err) {
		err = api.Errorf(api.Busy, "%v", err)
	}
	if err != nil {
		failure := c.server.explain(c.r, err)
		if !failure.Code.MayHaveApplied() && (len(receipts) > 0 || doubtful.Load()) {
			failure = api.Errorf(api.Unavailable, "%v; other partitions may have taken their records", err)
		}
		return api.Appended{}, failure
	}

	appended := api.Appended{Partitions: make([]api.Placement, len(places))}
	for i, p := range places {
		r := receipts[p]
		appended.Partitions[i] = api.Placement{Partition: p.Partition, Count: int(r.End - r.Base), FirstOffset: r.Base, LastOffset: r.End - 1, Epoch: r.Epoch}
		appended.Count += appended.Partitions[i].Count
	}
	return appended, nil
}

// checkWritable keeps a write from beginning while it is plain that it cannot be finished.
func (c *call) checkWritable(places []place, all bool) error {
	for _, p := range places {
		a, err := c.assignment(p)
		if err != nil {
			return err
		}
		if all && a.UnderMin() {
			return api.Errorf(api.Busy, "%s-%d: %v: it has %d, and min.insync.replicas is %d",
				p.Topic, p.Partition, tiering.ErrTooFewReplicas, len(a.InSync), a.MinInSync)
		}
	}
	return nil
}

// writeLed stops short at a partition that has moved.
func (c *call) writeLed(ctx context.Context, in writeRequest) ([]tiering.Receipt, error) {
	logs, err := c.led(in.Places...)
	if err != nil {
		return nil, err
	}
	receipts, err := engine.Write(ctx, logs, in.Shares, in.All)
	switch {
	case errors.Is(err, tiering.ErrNotLeader):
		return receipts, nil
	case errors.Is(err, tiering.ErrTooFewReplicas):
		return nil, api.Errorf(api.Busy, "%v", err)
	}
	return receipts, err
}
