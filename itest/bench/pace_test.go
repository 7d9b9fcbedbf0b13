package bench

import (
	"slices"
	"testing"
	"time"
)

// paceInterval is the time between two requests of a timed producer.
const paceInterval = time.Millisecond

// exchange is one request of a timed producer.
type exchange struct {
	sent time.Time
	took time.Duration // until its acknowledgement
	// held is how long past its turn the requests before it kept it from being sent.
	held time.Duration
}

// holdUp returns how long an exchange keeps the next from being sent. It follows from the
// server's times alone: the client's timer wakes up to a millisecond late, which is several
// times what is measured, so the clock cannot simply start at a request's turn.
func (e exchange) holdUp() time.Duration { return max(0, e.held+e.took-paceInterval) }

// paced sends a request each paceInterval, one at a time, and catches up after a stall.
func (c *client) paced(request []byte, count int) ([]exchange, error) {
	exchanges, began := make([]exchange, count), time.Now()
	var last exchange
	for i := range exchanges {
		time.Sleep(time.Until(began.Add(time.Duration(i) * paceInterval)))
		sent := time.Now()
		if err := c.produce(request, 1, 1); err != nil {
			return nil, err
		}
		last = exchange{sent, time.Since(sent), last.holdUp()}
		exchanges[i] = last
	}
	return exchanges, nil
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func TestStallCountsAgainstEveryRequestThatItHoldsUp(t *testing.T) {
	const us = time.Microsecond
	var last exchange
	var held []time.Duration
	for _, took := range []time.Duration{200 * us, 3500 * us, 200 * us, 200 * us, 200 * us, 200 * us, 200 * us} {
		last = exchange{took: took, held: last.holdUp()}
		held = append(held, last.held)
	}
	if want := []time.Duration{0, 0, 2500 * us, 1700 * us, 900 * us, 100 * us, 0}; !slices.Equal(held, want) {
		t.Errorf("held for %v, want %v", held, want)
	}
}
