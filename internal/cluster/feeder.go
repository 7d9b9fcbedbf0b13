package cluster

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/vfs"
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

// feeder serves one follower the partitions that this node leads. A turn costs
// only as much as there is news of.
type feeder struct {
	*wire
	n        *Node
	out      *bufio.Writer
	follower replication.Replica
	// topics is closed once the logs of feeds may be out of date.
	topics  <-chan struct{}
	feeds   map[term]*feed
	sweptAt time.Time
	wake    chan struct{}

	mu sync.Mutex
	// queue has the feeds that may have a delivery, the longest waiting first.
	queue []*feed
}

// feed is a partition that the follower has asked for.
type feed struct {
	report
	// log is nil unless this node leads in that epoch.
	log     replication.Leading
	unwatch func()
	sent    replication.Marks
	// queued is guarded by the feeder's mutex.
	queued bool
}

func newFeeder(n *Node, conn net.Conn, follower replication.Replica) *feeder {
	return &feeder{
		wire: newWire(conn), n: n, out: bufio.NewWriterSize(conn, wireBufferBytes), follower: follower,
		wake: make(chan struct{}, 1), topics: n.engine.Changed(), feeds: map[term]*feed{},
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

// note takes the follower's turn.
func (f *feeder) note(reports []report) error {
	var moved []*feed
	for _, r := range reports {
		fd := f.feeds[r.Term]
		if fd == nil {
			fd = &feed{}
			f.feeds[r.Term] = fd
		}
		if fd.report = r; r.Paused {
			f.bind(fd, nil)
			delete(f.feeds, r.Term)
			continue
		}
		if fd.log == nil {
			f.bind(fd, f.n.leaderOf(r.Term))
		}
		moved = append(moved, fd)
	}
	if len(f.feeds) > maxReports {
		return fmt.Errorf("%d partitions are too many", len(f.feeds))
	}
	var syncs errgroup.Group
	syncs.SetLimit(syncsAtOnce)
	for _, fd := range moved {
		if fd.sent.Sync && len(moved) > 1 {
			syncs.Go(func() error { f.pass(fd); return nil })
		} else {
			f.pass(fd)
		}
	}
	return syncs.Wait()
}

// pass tells a log how far the follower has come.
func (f *feeder) pass(fd *feed) {
	if fd.log != nil && fd.Position.Aligned {
		_ = fd.log.Report(f.follower, fd.Position) // the log reports its own failure, and the position goes uncounted
	}
	f.enqueue(fd)
}

// leaderOf returns a partition's log if this node leads it in that very epoch.
func (n *Node) leaderOf(t term) replication.Leading {
	topic, err := n.engine.TopicByID(t.Topic)
	if err != nil {
		return nil
	}
	log, err := topic.Partition(t.Number)
	if err != nil || topic.Assignment(t.Number).Epoch != t.Epoch {
		return nil
	}
	return log.Leading()
}

func (f *feeder) bind(fd *feed, log replication.Leading) {
	if fd.log == log {
		return
	}
	if fd.log != nil {
		fd.unwatch()
	}
	if fd.log = log; log != nil {
		fd.unwatch = log.Watch(func() { f.enqueue(fd) })
		f.enqueue(fd)
	}
}

func (f *feeder) enqueue(fd *feed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !fd.queued {
		fd.queued, f.queue = true, append(f.queue, fd)
		select {
		case f.wake <- struct{}{}:
		default:
		}
	}
}

// dequeue returns nil if the queue is empty.
func (f *feeder) dequeue() (fd *feed, left int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) == 0 {
		return nil, 0
	}
	fd, f.queue = f.queue[0], f.queue[1:]
	fd.queued = false
	return fd, len(f.queue)
}

// answer takes the leader's turn.
func (f *feeder) answer() error {
	// A position that has not changed still shows that the follower keeps up.
	sweep := time.Since(f.sweptAt) >= sweepInterval(len(f.feeds))
	if sweep {
		f.sweptAt = time.Now()
		for _, fd := range f.feeds {
			f.pass(fd)
		}
	}
	timer := time.NewTimer(heartbeat)
	defer timer.Stop()
	for due := false; ; sweep = false {
		select {
		case <-f.topics:
			f.topics, due = f.n.engine.Changed(), true // the follower may have more to ask for
			for _, fd := range f.feeds {
				f.bind(fd, f.n.leaderOf(fd.Term))
			}
		default:
		}
		sent, err := f.deliver(sweep)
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

// deliver sends what is new of the feeds that are queued now, and reports whether
// there was any. A high watermark waits for batches to go with, or for a sweep.
func (f *feeder) deliver(sweep bool) (sent bool, err error) {
	// One that is queued again meanwhile lands behind these, so none is sent twice from one position.
	fd, left := f.dequeue()
	for room := turnBytes; fd != nil; left-- {
		if d, payload, ok := fd.next(sweep); ok {
			sent, fd.sent, room = true, d.Marks, room-payload.Len()
			err = f.send(d, payload)
			payload.Release()
		}
		if err != nil || left == 0 || room <= 0 {
			break
		}
		fd, _ = f.dequeue()
	}
	return sent, err
}

// next returns a feed's delivery. A log that cannot be read has none, so its follower falls behind.
func (fd *feed) next(sweep bool) (d delivery, payload vfs.Span, ok bool) {
	leading, realign := fd.log, !fd.Position.Aligned
	if leading == nil {
		return d, payload, false
	}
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
	others := d.Marks
	others.HighWatermark = fd.sent.HighWatermark
	return d, payload, payload.Len() > 0 || others != fd.sent || sweep && d.Marks != fd.sent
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
