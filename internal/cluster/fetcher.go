package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// followed are the partitions that a node copies from one leader.
type followed map[term]replication.Following

// followLeaders keeps each leader's fetcher told of the partitions to copy.
func (n *Node) followLeaders() {
	fetchers := map[int32]*fetcher{}
	for {
		changed, byLeader := n.engine.Changed(), map[int32]followed{}
		for _, t := range n.engine.Topics() {
			for i, log := range t.Partitions {
				a := t.Assignment(int32(i))
				if log.Following() == nil || a.Leader == replication.NoNode || a.Leader == n.o.NodeID {
					continue
				}
				if byLeader[a.Leader] == nil {
					byLeader[a.Leader] = followed{}
				}
				byLeader[a.Leader][term{tiering.Partition{Topic: t.ID, Number: int32(i)}, a.Epoch}] = log.Following()
			}
		}
		for leader := range byLeader {
			if fetchers[leader] == nil {
				fetchers[leader] = &fetcher{n: n, leader: leader, wake: make(chan struct{}, 1)}
				fetchers[leader].wanted.Store(new(followed))
				n.workers.Go(fetchers[leader].run)
			}
		}
		for leader, f := range fetchers {
			f.wanted.Store(new(byLeader[leader]))
			select {
			case f.wake <- struct{}{}:
			default:
			}
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
			return
		}
	}
}

// fetcher copies partitions from one leader, over one connection.
type fetcher struct {
	n      *Node
	leader int32
	wanted atomic.Pointer[followed]
	wake   chan struct{}
}

// copying is a partition as the leader has been told of it.
type copying struct {
	log  replication.Following
	last report
	// resumeAt is when to go on after a failure, which the log has reported.
	resumeAt time.Time
}

func (f *fetcher) run() {
	n, warning := f.n, rate.Sometimes{Interval: warningRepeat}
	for {
		wait := time.Hour
		if len(*f.wanted.Load()) > 0 {
			if err := f.connect(); err != nil && n.engine.Err() == nil {
				warning.Do(func() {
					n.logger.Warn("copying from a leader failed and will be retried", "leader", f.leader, "error", err)
				})
			}
			wait = retryPause
		}
		if !n.pause(wait, f.wake, nil) {
			return
		}
	}
}

// connect copies until the connection fails or there is nothing left to copy.
func (f *fetcher) connect() error {
	conn, err := f.n.dial(f.n.ctx, f.leader, toReplicate)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(f.n.ctx, func() { conn.Close() })()
	w, parts := newWire(conn), map[term]*copying{}
	var current *followed
	var sweptAt time.Time
	// unsure are the partitions whose positions may have changed.
	var unsure []*copying
	for {
		var reports []report
		if wanted := f.wanted.Load(); wanted != current {
			if current, reports, sweptAt = wanted, reconcile(parts, *wanted), (time.Time{}); len(parts) == 0 {
				return nil
			}
		}
		now := time.Now()
		if now.Sub(sweptAt) >= sweepInterval(len(parts)) {
			sweptAt, unsure = now, slices.AppendSeq(unsure[:0], maps.Values(parts))
		}
		for _, c := range unsure {
			if r := c.report(now); r != c.last {
				c.last, reports = r, append(reports, r)
			}
		}
		if err := w.writeReports(reports); err != nil {
			return err
		}
		if unsure, err = take(w, parts, unsure[:0]); err != nil {
			return err
		}
	}
}

// reconcile makes parts those that are wanted, and returns the reports that end the others.
func reconcile(parts map[term]*copying, wanted followed) (reports []report) {
	for t := range parts {
		if wanted[t] == nil {
			delete(parts, t)
			reports = append(reports, report{Term: t, Paused: true})
		}
	}
	for t, log := range wanted {
		if parts[t] == nil {
			parts[t] = &copying{last: report{Term: t, Paused: true}}
		}
		parts[t].log = log
	}
	return reports
}

func (c *copying) report(now time.Time) report {
	if now.After(c.resumeAt) {
		if position, err := c.log.Position(); err == nil {
			return report{Term: c.last.Term, Position: position}
		}
	}
	return report{Term: c.last.Term, Paused: true}
}

// take stores one turn of the leader's, and appends to taken the partitions that it was about.
func take(w *wire, parts map[term]*copying, taken []*copying) ([]*copying, error) {
	var syncs errgroup.Group
	syncs.SetLimit(syncsAtOnce)
	defer func() { _ = syncs.Wait() }() // Position fails for a log that did not sync
	for {
		d, payload, err := w.readDelivery()
		if err != nil || d.Kind == endOfTurn {
			return taken, err
		}
		c := parts[d.Term]
		if c == nil {
			return nil, fmt.Errorf("partition %d of topic %s was not asked for", d.Term.Number, d.Term.Topic)
		}
		if d.Kind == ofHistory {
			var h replication.History
			if err := json.Unmarshal(payload, &h); err != nil {
				return nil, err
			}
			err = c.log.Align(h)
		} else if err = c.log.Take(d.Marks, payload); d.Marks.Sync && len(payload) > 0 {
			syncs.Go(c.log.Sync)
		}
		if taken = append(taken, c); err != nil {
			c.resumeAt = time.Now().Add(retryPause)
		}
	}
}

// askEpochs asks as a follower does that has yet to align its log.
func (n *Node) askEpochs(ctx context.Context, leader int32, t term) (record.Epochs, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := n.dial(ctx, leader, toReplicate)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for w := newWire(conn); n.mirror.view().Assignments[t.Partition].Epoch == t.Epoch; {
		if err := w.writeReports([]report{{Term: t}}); err != nil {
			return nil, err
		}
		d, payload, err := w.readDelivery()
		if err != nil {
			return nil, err
		}
		if d.Kind == ofHistory {
			var h replication.History
			err := json.Unmarshal(payload, &h)
			return h.Epochs, err
		}
	}
	return nil, fmt.Errorf("node %d no longer leads it", leader)
}
