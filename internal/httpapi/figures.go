package httpapi

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// maxLoadWait is how long a description waits for partitions that have yet
	// to be restored, and how long for another node. Those that miss it show as not loaded.
	maxLoadWait = 2 * time.Second
	// maxParallelLoads bounds the partitions that it waits for at once.
	maxParallelLoads = 16
)

type figuresRequest struct {
	Places []place
	// Load gives the partitions maxLoadWait to become readable.
	Load bool
}

var askForFigures = question[figuresRequest, []api.Partition]{name: "figures", answer: (*call).ownFigures}

// figures returns what the leaders report of places. It leaves out those whose
// leader does not answer in time.
func (c *call) figures(ctx context.Context, places []place, load bool) map[place]api.Partition {
	wait := maxLoadWait
	if load {
		wait += maxLoadWait
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	// A description shows that there is no leader, and does not wait for one.
	places = slices.DeleteFunc(places, func(p place) bool {
		_, err := c.assignment(p)
		return err != nil
	})
	figures, _ := atLeaders(ctx, c, places, func(node int32, led []place) ([]api.Partition, error) {
		return askForFigures.ask(ctx, c, node, figuresRequest{led, load})
	})
	return figures
}

func (c *call) ownFigures(ctx context.Context, in figuresRequest) ([]api.Partition, error) {
	logs, err := c.led(in.Places...)
	if err != nil {
		return nil, err
	}
	if in.Load {
		load(ctx, logs)
	}
	figures, now := make([]api.Partition, len(logs)), time.Now()
	for i, log := range logs {
		s := log.Status()
		figures[i] = api.Partition{
			Loaded: s.Loaded,
			Start:  s.Start, LocalStart: s.LocalStart, Tiered: s.Tiered, Shipped: s.Shipped, End: s.End,
			LocalBytes: s.LocalBytes, RemoteBytes: s.RemoteBytes, RemoteSegments: s.RemoteSegments,
			UnshippedBytes: s.UnshippedBytes, UploadLagMs: millisSince(s.UnshippedSince, now),
			AppendedRecords: s.AppendedRecords, AppendedBytes: s.AppendedBytes, ReadBytes: s.ReadBytes,
			Error: errorText(s.Err),
		}
	}
	return figures, nil
}

// load gives partitions maxLoadWait to become readable, and a new leader that long to learn its high watermark.
func load(ctx context.Context, logs []*tiering.Log) {
	ctx, cancel := context.WithTimeout(ctx, maxLoadWait)
	defer cancel()
	var loads errgroup.Group
	loads.SetLimit(maxParallelLoads)
	for _, log := range logs {
		if ctx.Err() == nil {
			loads.Go(func() error {
				_, err := log.Bounds(ctx)
				return err
			})
		}
	}
	_ = loads.Wait() // a failure to load shows in the status; an unsettled leader reports the end that it knows
}

// describeTopics leaves out the settings.
func (c *call) describeTopics(topics []*engine.Topic, figures map[place]api.Partition) []api.Topic {
	described := make([]api.Topic, len(topics))
	for i, topic := range topics {
		described[i] = api.Topic{
			Name: topic.Name, ID: topic.ID.String(), Durability: topic.Settings.Durability.String(),
			Declared: topic.Declared, Internal: topic.Internal,
		}
		for _, p := range placesOf(topic) {
			partition, answered := figures[p]
			if partition.Partition = p.Partition; c.engine.Clustered() {
				a := topic.Assignment(p.Partition)
				if partition.Replication = describeAssignment(a); !answered && a.Leader != replication.NoNode {
					partition.Error = "its leader does not answer"
				}
			}
			described[i].Partitions = append(described[i].Partitions, partition)
		}
	}
	return described
}

func describeAssignment(a replication.Assignment) *api.Replication {
	return &api.Replication{
		Leader: a.Leader, Epoch: a.Epoch, Replicas: append([]int32{}, a.Holders()...), InSync: a.InSyncNodes(),
		MinInSync: a.MinInSync, UnderReplicated: a.UnderReplicated(),
	}
}
