// Package pause sleeps under a context, and spaces out tries that have a cost.
package pause

import (
	"context"
	"time"
)

// For returns once d has passed or ctx has ended, with the error of ctx.
func For(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err()
}
