package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// A span of spliceBytes or more is sent from its file. A smaller one costs
	// less to copy than the extra writes would.
	spliceBytes = 64 << 10
	// maxPinnedSpans and maxCopiedBytes bound what one response holds until the
	// client has read it. Partitions beyond them lead the next response.
	maxPinnedSpans = 16
	maxCopiedBytes = 1 << 20
	// A response that has copied freeCopiedBytes copies more only if the budget
	// has room for the most that it could, both gathered and encoded.
	freeCopiedBytes = 16 << 10
	// keptEntries is the spare room, left by earlier requests, that a waiting
	// poll may hold in each of its slices.
	keptEntries = 64
	// regatherPause separates the looks of a poll that has some records but too
	// few, which would otherwise read them again after every append.
	regatherPause = 5 * time.Millisecond
)

// pollState is what a connection keeps from one fetch to the next.
type pollState struct {
	wake  chan struct{}
	timer *time.Timer
	// starved is the first partition that the last response had no room for.
	// The next begins with it, whatever order the client asks in.
	starved *tiering.Log
}

// harvest sums up one look at a fetch's partitions.
type harvest struct {
	size      int  // bytes of records taken
	available int  // as Kafka counts toward the minimum: a partition with more to give counts as full
	urgent    bool // waiting would not improve the response
	starved   *tiering.Log
}

// longPoll gathers until f has enough, has an error, or has waited its time.
func (c *conn) longPoll(f *fetch) {
	h := c.gather(f)
	if !f.satisfiedBy(h) && f.maxWait > 0 && len(f.partitions) > 0 {
		h = c.awaitRecords(f)
	}
	c.poll.starved = h.starved
}

func (f *fetch) satisfiedBy(h harvest) bool { return h.urgent || h.available >= f.minBytes }

// awaitRecords needs every partition of f to have a log. One that loses its
// leadership wakes the poll, and ends it with an error.
func (c *conn) awaitRecords(f *fetch) harvest {
	state := &c.poll
	if state.wake == nil {
		state.wake, state.timer = make(chan struct{}, 1), time.NewTimer(f.maxWait)
	}
	state.timer.Reset(f.maxWait)
	for i := range f.partitions {
		f.partitions[i].log.Watch(state.wake)
	}
	defer func() {
		state.timer.Stop()
		for i := range f.partitions {
			f.partitions[i].log.Unwatch(state.wake)
		}
	}()
	// A poll that holds a share ends early if another request waits for one.
	var review <-chan time.Time
	if f.charged {
		review = time.Tick(progressInterval)
	}
	for last := false; ; {
		h := c.gather(f)
		if last || f.satisfiedBy(h) {
			return h
		}
		f.dropPieces()
		f.topics, f.partitions, f.pieces = trimmed(f.topics), trimmed(f.partitions), trimmed(f.pieces)
		if h.size > 0 {
			time.Sleep(regatherPause)
		}
		last = !c.awaitAppend(review)
	}
}

// awaitAppend reports whether the poll was woken before it had to end.
func (c *conn) awaitAppend(review <-chan time.Time) bool {
	for {
		select {
		case <-c.poll.wake:
			return true
		case <-c.poll.timer.C:
			return false
		case <-c.stopping.Done():
			return false
		case <-review:
			if c.fetching.contended() {
				return false
			}
		}
	}
}

// trimmed returns s without the room that only a larger request needed.
func trimmed[T any](s []T) []T {
	if cap(s) > 2*len(s)+keptEntries {
		return slices.Clone(s)
	}
	return s
}

// gather looks once at every partition, and never waits for the bucket.
func (c *conn) gather(f *fetch) harvest {
	f.dropPieces()
	first := 0
	if starved := c.poll.starved; starved != nil {
		first = max(0, slices.IndexFunc(f.partitions, func(p fetchPartition) bool { return p.log == starved }))
	}
	var h harvest
	for i := range f.partitions {
		p := &f.partitions[(first+i)%len(f.partitions)]
		p.fetchResult = fetchResult{err: p.refusal, start: noOffset, end: noOffset}
		if p.err == nil {
			p.err = c.gatherPartition(f, p, &h)
		}
		if p.err != nil {
			p.start, p.end = noOffset, noOffset
		}
		h.urgent = h.urgent || p.err != nil || p.diverged
	}
	return h
}

func (c *conn) gatherPartition(f *fetch, p *fetchPartition, h *harvest) error {
	bounds, err := p.log.Bounds(c.noWait)
	if err == nil {
		p.start, p.end = bounds.Start, bounds.End
		err = c.checkPosition(p)
	}
	if errors.Is(err, context.Canceled) {
		return nil // still loading, or newly elected; the log wakes its watchers when it is ready
	}
	if err != nil || p.diverged {
		return err
	}
	p.firstPiece = len(f.pieces)
	err = f.takeRecords(p, h)
	p.endPiece = len(f.pieces)
	if p.size > 0 {
		return nil // the client meets any error when it asks for the next offset
	}
	return err
}

// checkPosition compares a client's position with the log's bounds and epochs.
func (c *conn) checkPosition(p *fetchPartition) error {
	if p.offset < p.start {
		return kerr.OffsetOutOfRange
	}
	if p.lastEpoch >= 0 {
		epoch, end, err := p.endOfEpoch(c.noWait, p.lastEpoch)
		switch {
		case err != nil:
			return err
		case epoch == noEpoch:
			return kerr.OffsetOutOfRange
		case epoch < p.lastEpoch || end < p.offset:
			p.diverged, p.lastShared, p.sharedEnd = true, epoch, end
			return nil
		}
	}
	if p.offset > p.end {
		// Above the high watermark is not yet out of range, if it has been written.
		slice, err := p.log.Poll(p.offset, 1)
		slice.Release()
		return err
	}
	return nil
}

// takeRecords adds to the response as many of p's batches as the limits allow.
func (f *fetch) takeRecords(p *fetchPartition, h *harvest) error {
	limit := max(0, min(p.maxBytes, f.maxBytes-h.size))
	for offset := p.offset; offset < p.end; {
		room := limit - p.size
		// Kafka's rule: the first batch of a response is sent whatever its size.
		exempt := h.size == 0
		if f.pinned >= maxPinnedSpans || !f.mayCopy() {
			h.urgent = true
			h.leaveRest(p, limit)
			return nil
		}
		// Another look is seldom worth it for less than half of the limit.
		if !exempt && (room <= 0 || room < p.size && f.satisfiedBy(*h)) {
			h.leaveRest(p, limit)
			return nil
		}
		slice, err := p.log.Poll(offset, max(room, 1))
		if err != nil {
			return err
		}
		n := slice.Len()
		if n > room && !exempt {
			slice.Release()
			h.leaveRest(p, limit)
			return nil
		}
		if n == 0 && slice.Next <= offset {
			return nil // still downloading
		}
		if err := f.keep(slice.Span); err != nil {
			return err
		}
		p.size, h.size, h.available = p.size+n, h.size+n, h.available+n
		// The high watermark must cover records appended since Bounds.
		offset, p.end = slice.Next, max(p.end, slice.Next)
	}
	return nil
}

// leaveRest notes that p has records for which the response has no room.
func (h *harvest) leaveRest(p *fetchPartition, limit int) {
	h.available += max(0, limit-p.size)
	if p.size == 0 && h.starved == nil {
		h.starved = p.log
	}
}

// mayCopy reports whether the response has room for another copied piece.
func (f *fetch) mayCopy() bool {
	if len(f.copied) >= freeCopiedBytes && f.large == nil {
		const most = maxCopiedBytes + spliceBytes
		if f.copies = f.budget.tryTake(2 * most); !f.copies.held() {
			return false
		}
		f.large, f.small = getBuffer(most), f.copied
		f.copied = append(f.large.bytes[:0], f.small...)
	}
	return len(f.copied) < maxCopiedBytes
}

// keep takes over span, and pins or copies it.
func (f *fetch) keep(span vfs.Span) error {
	if span.Len() >= spliceBytes {
		f.pieces = append(f.pieces, piece{span: span})
		f.pinned++
		return nil
	}
	defer span.Release()
	copied, err := span.AppendTo(f.copied)
	if err != nil {
		return err
	}
	f.pieces = append(f.pieces, piece{from: len(f.copied), to: len(copied)})
	f.copied = copied
	return nil
}

func (f *fetch) dropPieces() {
	for _, p := range f.pieces {
		p.span.Release()
	}
	clear(f.pieces)
	if f.large != nil {
		f.large.release()
		f.copies.release()
		f.copied, f.large, f.small = f.small, nil, nil
	}
	f.pieces, f.copied, f.pinned = f.pieces[:0], f.copied[:0], 0
}
