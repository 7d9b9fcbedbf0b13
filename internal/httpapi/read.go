package httpapi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// heartbeat is the longest silence on a stream of events.
	heartbeat = 15 * time.Second

	forever   = time.Duration(math.MaxInt64)
	unbounded = math.MaxInt64
)

// A read is one request for records, and how far it has come.
type read struct {
	call      *call
	log       *tiering.Log
	partition int32
	out       *stream

	// next and epoch are the position; end is the offset to stop before.
	next, end int64
	epoch     int32
	// floating is set until the first record, if the read began at no offset in
	// particular. Retention may then move next.
	floating bool
	// notBefore and stopAt are times that no record had reached when the read began.
	notBefore, stopAt int64

	key  []byte
	left int64
	wait time.Duration
}

// serveRead streams a partition that this node leads.
func (c *call) serveRead(in readRequest) error {
	logs, err := c.led(in.Place)
	if err != nil {
		return err
	}
	c.query = in.Query
	r := &read{
		call: c, log: logs[0], partition: in.Place.Partition, out: &stream{w: c.w, events: in.Events}, key: c.key(),
		end: unbounded, left: unbounded, notBefore: math.MinInt64, stopAt: unbounded,
	}
	ctx, cancel := c.untilStop()
	defer cancel()
	if err := r.plan(ctx, c); err != nil {
		return err
	}
	err = r.run(ctx)
	if err != nil && !r.out.begun {
		return err
	}
	var failure *api.Error
	if err != nil {
		failure = c.server.explain(c.r, err)
	}
	r.out.finish(failure)
	return nil
}

// plan reads the request's parameters, and turns its positions into offsets.
func (r *read) plan(ctx context.Context, c *call) (err error) {
	if err := r.parseLimits(c); err != nil {
		return err
	}
	from, err := parsePosition("from", cmp.Or(c.query.Get("from"), "start"))
	if err != nil {
		return err
	}
	if r.epoch >= 0 && from.Anchor != api.AtOffset {
		return api.Errorf(api.BadRequest, "epoch goes with a from that is an offset")
	}
	var reached bool
	if r.next, reached, err = locate(ctx, r.log, from); err != nil {
		return err
	}
	if r.floating = from.Anchor != api.AtOffset; !reached {
		r.notBefore = from.N
	}
	// Asking again for the start skips nothing, but the end will have moved on.
	if r.out.events && r.floating && reached && from.Anchor != api.AtStart {
		epoch, err := r.log.EpochAt(ctx, r.next-1)
		if err != nil {
			return err
		}
		r.out.begin(r.next, epoch)
	}
	c.w.Header().Set(api.HeaderFrom, strconv.FormatInt(r.next, 10))

	if c.query.Get("to") == "" && r.wait > 0 {
		return nil
	}
	to, err := parsePosition("to", cmp.Or(c.query.Get("to"), "end"))
	if err != nil {
		return err
	}
	if r.end, reached, err = locate(ctx, r.log, to); err != nil {
		return err
	}
	if !reached && r.wait > 0 && to.N > time.Now().UnixMilli() {
		r.end, r.stopAt = unbounded, to.N
		return nil
	}
	c.w.Header().Set(api.HeaderTo, strconv.FormatInt(r.end, 10))
	return nil
}

func (r *read) parseLimits(c *call) (err error) {
	if r.epoch, err = c.number("epoch"); err != nil {
		return err
	}
	limit, err := c.number("limit")
	if err != nil {
		return err
	}
	if limit >= 0 {
		r.left = int64(limit)
	}
	switch wait := c.query.Get("wait"); {
	case strings.EqualFold(wait, "forever") || wait == "" && r.out.events:
		r.wait = forever
	case wait != "":
		if r.wait, err = settings.ParseDuration(wait); err != nil {
			return api.Errorf(api.BadRequest, "wait: %v, or forever", err)
		}
	}
	return nil
}

func parsePosition(name, text string) (api.Position, error) {
	// The "+" of a time zone arrives as a space unless the client escaped it.
	if strings.Contains(text, "T") {
		text = strings.ReplaceAll(text, " ", "+")
	}
	p, err := api.ParsePosition(text, time.Now())
	if err != nil {
		return p, api.Errorf(api.BadRequest, "%s: %v", name, err)
	}
	return p, nil
}

// locate returns the offset of a position. A time that no record has reached is at the end.
func locate(ctx context.Context, log *tiering.Log, p api.Position) (offset int64, reached bool, err error) {
	bounds, err := log.Bounds(ctx)
	switch {
	case err != nil:
		return 0, false, err
	case p.Anchor == api.AtStart:
		return bounds.Start, true, nil
	case p.Anchor == api.AtOffset:
		return p.N, true, nil
	case p.Anchor == api.BeforeEnd:
		return max(bounds.Start, bounds.End-p.N), true, nil
	}
	first, found, err := log.OffsetForTime(ctx, p.N)
	if !found {
		return bounds.End, false, err
	}
	return first.Offset, true, err
}

// run sends what there is, then waits for more, until one of the limits is reached.
func (r *read) run(ctx context.Context) error {
	changed := make(chan struct{}, 1)
	r.log.Watch(changed)
	defer r.log.Unwatch(changed)
	patience := time.NewTimer(r.wait)
	defer patience.Stop()
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		before := r.left
		if err := r.catchUp(ctx); err != nil || r.left == 0 || r.next >= r.end || r.wait == 0 {
			return err
		}
		if r.left < before {
			patience.Reset(r.wait)
		}
		if err := r.out.flush(); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-beat.C:
			r.out.heartbeat()
		case <-patience.C:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// catchUp sends the records up to the present end of the log.
func (r *read) catchUp(ctx context.Context) error {
	release, err := r.call.takeReadTurn(ctx, mayNeedBucket(ctx, r.next, r.log))
	if err != nil {
		return err
	}
	defer release()
	for {
		bounds, err := r.log.Bounds(ctx)
		if err != nil {
			return err
		}
		if r.floating {
			r.next = max(r.next, bounds.Start)
		}
		if err := r.send(ctx, min(r.end, bounds.End)); !r.floating || !r.overtaken(ctx, err) {
			return err
		}
	}
}

// overtaken reports whether err came of the log start passing the position.
func (r *read) overtaken(ctx context.Context, err error) bool {
	if !errors.Is(err, tiering.ErrOutOfRange) {
		return false
	}
	bounds, err := r.log.Bounds(ctx)
	return err == nil && bounds.Start > r.next
}

func (r *read) send(ctx context.Context, to int64) error {
	query := tiering.Query{From: r.next, Epoch: r.epoch, To: to, Key: r.key}
	if r.left == 0 {
		query.To = r.next // only checks the position
	}
	for record, err := range r.log.Records(ctx, query) {
		switch {
		case err != nil:
			return err
		case record.Timestamp >= r.stopAt && r.stopAt != unbounded:
			r.end = r.next
			return nil
		case record.Timestamp < r.notBefore:
			continue
		}
		r.floating, r.notBefore = false, math.MinInt64
		if err := r.out.record(api.Record{Record: record, Partition: r.partition}); err != nil {
			return err
		}
		if r.left--; r.left == 0 {
			return nil
		}
	}
	// A running log never loses records, so the epoch needs checking only once.
	r.next, r.epoch = max(r.next, to), -1
	return nil
}
