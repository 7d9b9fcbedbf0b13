package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// maxFollowInterval is the longest that a read replica leaves between looks at the bucket.
const maxFollowInterval = time.Second

// startReplica serves the store of another node or of a cluster, and writes nothing to the bucket.
func (e *Engine) startReplica(ctx context.Context) error {
	if e.o.Slots > 0 {
		return errors.New("a read replica follows one slot: add its number to remote.url, and leave remote.slots at 0")
	}
	if err := e.newManager(manifest.NoSlot, 0, 0); err != nil {
		return err
	}
	if err := e.follow(ctx); errors.Is(err, remote.ErrNotFound) {
		return fmt.Errorf("the bucket holds no store under this prefix: %w", err)
	} else if err != nil {
		return err
	}
	e.every(min(e.o.MaxLag/10, maxFollowInterval), "following the writer", e.follow)
	e.every(e.o.CheckInterval, "following group offsets", e.offsets.expire)
	return nil
}

func (e *Engine) follow(ctx context.Context) error {
	latest, err := manifest.ReadCatalog(ctx, e.store)
	if err != nil {
		return err
	}
	if err := e.manager.ReadTails(ctx, latest.Clustered()); err != nil {
		return err
	}
	if known := e.catalog.committed.Load(); latest.Revision != known.Revision {
		if err := e.apply(latest, func(string) (string, tiering.Origin) { return "", tiering.InBucket }); err != nil {
			return err
		}
		e.catalog.publish(latest)
	}
	e.manager.CatchUp()
	return nil
}
