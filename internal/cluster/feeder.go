package cluster

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// A turn holds about so many bytes of one partition, and of all.
	deliveryBytes = 1 << 20
	turnBytes     = 16 << 20
	// followerPatience is how long a follower may take to store a turn.
	followerPatience = time.Minute
	// syncsAtOnce bounds the partitions of one connection that are synced in parallel.
	syncsAtOnce = 16
)

// feeder serves one follower the partitions that this node leads.
type feeder struct {
	*wire
	n        *Node
	out      *bufio.Writer
	follower replication.Replica
	wake     chan struct{}
	// topics is closed once the logs of feeds may be out of date.
	topics <-chan struct{}

	feeds  []*feed
	byTerm map[term]*feed
	// first is the feed with which the next turn begins, so that each has its share.
	first int
	// reportedAt is when all positions were last passed on, changed or not.
	reportedAt time.Time
}

// feed is a partition that the follower has asked for.
type feed struct {
	report
	// log is nil unless this node leads in that epoch.
	log  *tiering.Log
	sent replication.Marks
	// fresh is set for a position that the log has not been told of.
	fresh bool
}

func newFeeder(n *Node, conn net.Conn, follower replication.Replica) *feeder {
	return &feeder{
		wire: newWire(conn), n: n, out: bufio.NewWriterSize(conn, wireBufferBytes), follower: follower,
		wake: make(chan struct{}, 1), topics: n.engine.Changed(), byTerm: map[term]*feed{},
	}
}

func (f *feeder) run() error {
	defer func() {
		for _, fd := range f.feeds {
			f.bind(fd, nil)
		}
	}()
	for {
		f.allow(followerPatience)
		reports, err := readReports(f.in)
		if err == nil {
			err = f.note(reports)
		}
		if err == nil {
			err = f.answer()
		}
		if err != nil {
			return err
		}
	}
}

func (f *feeder) note(reports []report) error {
	paused := false
	for _, r := range reports {
		fd := f.byTerm[r.Term]
		if fd == nil {
			fd = &feed{}
			f.byTerm[r.Term], f.feeds = fd, append(f.feeds, fd)
		}
		if fd.report, fd.fresh = r, true; r.Paused {
			f.bind(fd, nil)
			delete(f.byTerm, r.Term)
			paused = true
		} else if fd.log == nil {
			f.bind(fd, f.n.leaderOf(r.Term))
		}
	}
	if paused {
		f.feeds = slices.DeleteFunc(f.feeds, func(fd *feed) bool { return fd.Paused })
	}
	if len(f.feeds) > maxReports {
		return fmt.Errorf("%d partitions are too many", len(f.feeds))
	}
	return nil
}

// leaderOf returns a partition's log if this node leads it in that very epoch.
func (n *Node) leaderOf(t term) *tiering.Log {
	topic, err := n.engine.TopicByID(t.Topic)
	if err != nil {
		return nil
	}
	log, err := topic.Partition(t.Number)
	if err != nil || !topic.Leads(t.Number) || topic.Assignment(t.Number).Epoch != t.Epoch {
		return nil
	}
	return log
}

func (f *feeder) bind(fd *feed, log *tiering.Log) {
	if fd.log == log {
		return
	}
	if fd.log != nil {
		fd.log.Unwatch(f.wake)
	}
	if fd.log, fd.fresh = log, true; log != nil {
		log.Watch(f.wake)
	}
}

// pass tells the logs how far the follower has come. An unchanged position
// still shows that it keeps up, so now and then all are passed.
func (f *feeder) pass() {
	all := time.Since(f.reportedAt) >= heartbeat/2
	if all {
		f.reportedAt = time.Now()
	}
	var g errgroup.Group
	g.SetLimit(syncsAtOnce)
	for _, fd := range f.feeds {
		if fd.log == nil || !fd.Position.Aligned {
			continue
		}
		// A log that fails reports that itself, and the follower's position goes uncounted.
		tell := func() error { return fd.log.Leading().Report(f.follower, fd.Position) }
		if fd.fresh && fd.sent.Sync {
			g.Go(tell)
		} else if fd.fresh || all {
			_ = tell()
		}
		fd.fresh = false
	}
	_ = g.Wait()
}

// answer takes the leader's turn.
func (f *feeder) answer() error {
	f.pass()
	timer := time.NewTimer(heartbeat)
	defer timer.Stop()
	for due := false; ; {
		select {
		case <-f.topics:
			f.topics, due = f.n.engine.Changed(), true // the follower may have more to ask for
			for _, fd := range f.feeds {
				f.bind(fd, f.n.leaderOf(fd.Term))
			}
		default:
		}
		sent, err := f.deliver(due)
		if err != nil {
			return err
		}
		if sent || due {
			if err := f.send(delivery{Kind: endOfTurn}, vfs.Span{}); err != nil {
				return err
			}
			return f.out.Flush()
		}
		select {
		case <-f.wake:
		case <-f.topics:
		case <-timer.C:
			due = true
		case <-f.n.ctx.Done():
			return f.n.ctx.Err()
		}
	}
}

// deliver sends what is new, and reports whether there was any. Marks that the
// follower need not act on wait for batches to go with, unless they are due.
func (f *feeder) deliver(due bool) (sent bool, err error) {
	room := turnBytes
	for range f.feeds {
		f.first = (f.first + 1) % len(f.feeds)
		fd := f.feeds[f.first]
		if fd.log == nil {
			continue
		}
		d, payload, ok := fd.next(due)
		if !ok {
			continue
		}
		sent, fd.sent, room = true, d.Marks, room-payload.Len()
		err := f.send(d, payload)
		if payload.Release(); err != nil || room <= 0 {
			return true, err
		}
	}
	return sent, nil
}

// next returns a feed's delivery. A log that cannot be read has none, so its follower falls behind.
func (fd *feed) next(due bool) (d delivery, payload vfs.Span, ok bool) {
	leading, realign := fd.log.Leading(), !fd.Position.Aligned
	d = delivery{Kind: ofBatches, Term: fd.Term}
	if !realign {
		var err error
		if d.Marks, payload, realign, err = leading.Feed(fd.Position, deliveryBytes); err != nil {
			return d, payload, false
		}
	}
	if realign {
		h, err := leading.History()
		return delivery{Kind: ofHistory, Term: fd.Term}, vfs.BytesSpan(encode(h)), err == nil
	}
	visibleAlone := d.Marks
	visibleAlone.Visible = fd.sent.Visible
	return d, payload, payload.Len() > 0 || visibleAlone != fd.sent || due && d.Marks != fd.sent
}

// send copies a small payload, and sends a large one straight from its file.
func (f *feeder) send(d delivery, payload vfs.Span) error {
	f.allow(followerPatience)
	d.Size = uint32(payload.Len())
	if err := binary.Write(f.out, binary.BigEndian, d); err != nil {
		return err
	}
	if payload.Len() <= f.out.Available() {
		data, err := payload.AppendTo(f.out.AvailableBuffer())
		if err == nil {
			_, err = f.out.Write(data)
		}
		return err
	}
	if err := f.out.Flush(); err != nil {
		return err
	}
	_, err := payload.WriteTo(f.conn)
	return err
}
