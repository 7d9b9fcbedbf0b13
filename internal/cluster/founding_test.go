package cluster_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/memstore"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/remote"
)

// laggingStore shows no change until a time.
type laggingStore struct {
	cluster.Store
	until time.Time
}

func (s laggingStore) Watch(ctx context.Context, after int64, apply func([]cluster.Entry)) error {
	if err := pause.For(ctx, time.Until(s.until)); err != nil {
		return err
	}
	return s.Store.Watch(ctx, after, apply)
}

// fullStore refuses the founding key until a time, and meanwhile fails renewals now and then.
type fullStore struct {
	cluster.Store
	until time.Time
}

func (s fullStore) Swap(ctx context.Context, guard cluster.Guard, writes ...cluster.Write) ([]bool, error) {
	if writes[0].Key == "cluster" && time.Now().Before(s.until) {
		return nil, errors.New("database space exceeded")
	}
	return s.Store.Swap(ctx, guard, writes...)
}

func (s fullStore) Renew(ctx context.Context, lease cluster.Lease) error {
	err := s.Store.Renew(ctx, lease)
	if now := time.Now(); now.Before(s.until) && now.Second()%10 >= 8 {
		return errors.New("the reply was lost")
	}
	return err
}

// lateBucket applies a cluster's changes of the catalog, but does not answer them until a time.
type lateBucket struct {
	remote.Bucket
	until time.Time
}

func (b lateBucket) Put(ctx context.Context, key string, body *io.SectionReader, o remote.PutOptions) (remote.Version, error) {
	version, err := b.Bucket.Put(ctx, key, body, o)
	if key == "store.json" && err == nil {
		err = pause.For(ctx, time.Until(b.until))
	}
	return version, err
}

// A store that has run out of leader epochs can never be given an empty etcd again.
func TestSlowFoundingDoesNotUseUpTheLeaderEpochs(t *testing.T) {
	for name, ail := range map[string]func(*cluster.Options, time.Time){
		"the watch lags":       func(o *cluster.Options, until time.Time) { o.Store = laggingStore{o.Store, until} },
		"the write is refused": func(o *cluster.Options, until time.Time) { o.Store = fullStore{o.Store, until} },
		"the bucket is late":   func(o *cluster.Options, until time.Time) { o.Engine.Bucket = lateBucket{o.Engine.Bucket, until} },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, 1, nil, func(r *rig) {
				const ailment = 10 * time.Minute
				before := r.engine(0).EpochEnd()
				r.Stop(0)
				r.Etcd.Close()
				r.Etcd = memstore.New()
				r.adjust = func(o *cluster.Options) { ail(o, time.Now().Add(ailment)) }
				r.Start(0)
				time.Sleep(ailment)
				if blocks := (r.engine(0).EpochEnd() - before) / engine.EpochBlock; blocks < 2 || blocks > 10 {
					r.t.Fatalf("%d blocks of epochs were reserved", blocks)
				}
				time.Sleep(5 * time.Minute)
				r.AwaitInSync()
			})
		})
	}
}
