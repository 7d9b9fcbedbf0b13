package httpapi

import (
	"context"
	"sync"
)

var askToCatchUp = question[int64, struct{}]{name: "catch-up", answer: (*call).awaitCatalog}

// announce gives the other nodes maxLoadWait to learn of this one's topics, so
// that a client that has changed one finds the change through any node.
func (c *call) announce() {
	ctx, cancel := context.WithTimeout(c.r.Context(), maxLoadWait)
	defer cancel()
	var asked sync.WaitGroup
	for _, m := range c.engine.Members() {
		// The change is made, and a node that misses this learns of it later.
		asked.Go(func() { _, _ = askToCatchUp.ask(ctx, c, m.Node, c.engine.CatalogRevision()) })
	}
	asked.Wait()
}

func (c *call) awaitCatalog(ctx context.Context, revision int64) (struct{}, error) {
	return struct{}{}, c.await(ctx, func() bool { return c.engine.CatalogRevision() >= revision })
}

// await returns once a condition on the topics or the members holds.
func (c *call) await(ctx context.Context, holds func() bool) error {
	for {
		changed := c.engine.Changed()
		if holds() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
