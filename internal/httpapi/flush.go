package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
)

var askToFlush = question[[]place, struct{}]{name: "flush", answer: (*call).flushLed}

func (c *call) flush() error {
	if !c.user.CanCluster(auth.Append) {
		return c.forbid("flush, which takes the right to append to some topic")
	}
	ctx, cancel := c.untilStop()
	defer cancel()
	flush := c.engine.Flush
	if c.engine.Clustered() {
		flush = c.flushCluster
	}
	if err := flush(ctx); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

// flushCluster goes by partitions. Asking each node would miss one that moves
// from a node that has yet to flush to one that has.
func (c *call) flushCluster(ctx context.Context) error {
	_, err := atLeaders(ctx, c, placesOf(c.engine.Topics()...), func(node int32, led []place) ([]struct{}, error) {
		_, err := askToFlush.ask(ctx, c, node, led)
		return make([]struct{}, len(led)), err
	})
	if errors.Is(err, engine.ErrUnknownTopic) {
		return nil
	}
	return err
}

func (c *call) flushLed(ctx context.Context, places []place) (_ struct{}, err error) {
	if _, err = c.led(places...); err == nil {
		err = c.engine.Flush(ctx)
	}
	if err == nil {
		_, err = c.led(places...)
	}
	return struct{}{}, err
}
