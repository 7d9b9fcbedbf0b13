package cluster_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/engine"
)

// ailingStore keeps the key that founds a cluster from being seen, or written, until a time.
type ailingStore struct {
	cluster.Store
	until   time.Time
	refuses bool
}

func (s ailingStore) Watch(ctx context.Context, after int64, apply func([]cluster.Entry)) error {
	if !s.refuses {
		select {
		case <-time.After(time.Until(s.until)):
		case <-ctx.Done():
		}
	}
	return s.Store.Watch(ctx, after, apply)
}

func (s ailingStore) Swap(ctx context.Context, writes ...cluster.Write) ([]bool, error) {
	if s.refuses && writes[0].Key == "cluster" && time.Now().Before(s.until) {
		return nil, errors.New("database space exceeded")
	}
	return s.Store.Swap(ctx, writes...)
}

// A store that has run out of leader epochs can never be given an empty etcd again.
func TestSlowFoundingDoesNotUseUpTheLeaderEpochs(t *testing.T) {
	for name, refuses := range map[string]bool{"the watch lags": false, "the write is refused": true} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, 0, nil, func(r *rig) {
				const ailment = 500 * time.Second
				r.adjust = func(o *cluster.Options) { o.Store = ailingStore{o.Store, time.Now().Add(ailment), refuses} }
				r.Start(0)
				time.Sleep(ailment)
				if blocks := r.engine(0).EpochEnd() / engine.EpochBlock; blocks < 1 || blocks > 10 {
					r.t.Fatalf("%d blocks of epochs were reserved", blocks)
				}
				time.Sleep(ailment)
				_, err := r.engine(0).CreateTopic(topicName, nil, false)
				r.must(err)
				r.AwaitInSync()
			})
		})
	}
}
