package tiering

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

const (
	// maxNewEntries bounds the entries of one object, apart from those that are carried.
	maxNewEntries = 1 << 17
	// runBytes is the size at which a partition's batches are cut into runs.
	runBytes = 1 << 20
	// rideAlongBytes is the most that a partition ships before it is due. With
	// more, its segment may well roll and be uploaded first.
	rideAlongBytes = 1 << 20
	// uploaderBytes is the backlog in rolled segments that is left to the
	// uploader, rather than sent twice.
	uploaderBytes = 8 << 20
	// syncsAtOnce bounds the partitions that are synced or closed in parallel.
	syncsAtOnce = 16
)

// shipper writes the tail: one object at a time, with the new batches and log
// starts of all partitions.
type shipper struct {
	m    *Manager
	wake signal
	// flushes counts the callers of Flush. While there are any, everything is due.
	flushes atomic.Int32
}

func (s *shipper) run() {
	m := s.m
	for sleep(m.ctx, m.o.MaxLag/20, s.wake) {
		began := time.Now()
		logs := s.pick(began)
		if len(logs) == 0 {
			continue
		}
		shipped, err := s.ship(logs, began)
		if err != nil {
			m.stop(err)
			return
		}
		if shipped {
			s.wake.send()
			sleep(m.ctx, m.o.Linger-time.Since(began), nil)
		}
	}
}

// pick returns the logs to ship now, most urgent first: none unless one is due.
// A change is due after three fifths of MaxLag, which leaves the rest for the request.
func (s *shipper) pick(now time.Time) []*Log {
	type candidate struct {
		log   *Log
		since int64
	}
	var waiting []candidate
	dueSince := now.Add(-s.m.o.MaxLag * 3 / 5).UnixNano()
	if s.flushes.Load() > 0 {
		dueSince = now.UnixNano()
	}
	anyDue := false
	for _, l := range s.m.all() {
		since := l.unshippedSince.Load()
		if since == 0 || !l.attached() || l.ctx.Err() != nil {
			continue
		}
		if l.bucketDurable() {
			since = 0
		}
		if since <= dueSince && !l.leftToUploader() {
			anyDue = true
		}
		waiting = append(waiting, candidate{l, since})
	}
	if !anyDue {
		return nil
	}
	slices.SortStableFunc(waiting, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.since, b.since), cmp.Compare(a.log.shippedAt, b.log.shippedAt))
	})
	var logs []*Log
	for _, c := range waiting {
		if l := c.log; !l.leftToUploader() && (c.since <= dueSince || l.local.Load().BytesFrom(l.shipped.Load()) <= rideAlongBytes) {
			logs = append(logs, l)
		}
	}
	return logs
}

func (l *Log) leftToUploader() bool {
	local, shipped := l.local.Load(), l.shipped.Load()
	if l.bucketDurable() || local.BytesFrom(shipped) <= uploaderBytes {
		return false
	}
	segments := local.Segments()
	return local.BytesFrom(shipped)-segments[len(segments)-1].Bytes > uploaderBytes
}

// ship writes one object, unless the logs turn out to have nothing for it. An
// error means that the node must stop.
func (s *shipper) ship(logs []*Log, began time.Time) (bool, error) {
	m := s.m
	inParallel(len(logs), syncsAtOnce, func(i int) {
		local := logs[i].local.Load()
		logs[i].report(errors.Join(local.Sync(local.Bounds().End), logs[i].nameTail()))
	})
	logs = slices.DeleteFunc(logs, func(l *Log) bool { return !l.mayShip() })
	p := parcel{limit: int(m.o.MemoryBytes / 16), maxEntries: maxNewEntries}
	reached := make([]progress, 0, len(logs))
	for _, l := range logs {
		if p.full() {
			break
		}
		r, err := p.addNew(l)
		if _, damaged := errors.AsType[*hot.DamageError](err); damaged {
			// The uploader can describe damage, and the tail cannot.
			err = errors.Join(err, l.local.Load().Roll())
		}
		l.report(err)
		reached = append(reached, r)
	}
	if len(p.entries) > 0 {
		carried := s.carry(&p)
		id, body := m.tail.next(), p.encode()
		err := m.o.Client.Create(m.ctx, id.key(), bytes.NewReader(body), int64(len(body)))
		if errors.Is(err, remote.ErrConflict) && m.o.Cluster {
			s.wake.send()
			return false, m.keeper.Load().reopenTail()
		}
		if errors.Is(err, remote.ErrConflict) {
			err = fmt.Errorf("the tail is sealed at %s: %w", id.key(), manifest.ErrSuperseded)
		}
		if err != nil {
			return false, err
		}
		m.tail.add(&tailObject{id: id}, p.entries, carried)
	}
	for i, r := range reached {
		l := logs[i]
		l.shippedAt = began.UnixNano()
		raise(&l.shipped, r.end)
		raise(&l.shippedStart, r.logStart)
		if r.complete {
			l.settle(began)
		}
		l.watchers.notify()
	}
	return len(p.entries) > 0, nil
}

// carry adds what the smallest objects hold to a parcel, if there are too many,
// and returns those objects.
func (s *shipper) carry(p *parcel) map[*tailObject]bool {
	m := s.m
	plan := m.tail.planCarry(int(m.o.MemoryBytes/16/runMemory), int64(p.limit/2), func(id Partition) bool {
		l := m.log(id)
		return l != nil && l.mayShip()
	})
	if len(plan.objects) == 0 {
		return nil
	}
	before := *p
	p.limit, p.maxEntries = 2*p.limit, maxTailEntries-maxNewEntries
	for _, l := range m.all() {
		ranges, held := plan.ranges[l.id]
		if !held || !l.mayShip() {
			continue
		}
		if err := p.addCarried(l, ranges); err != nil {
			l.report(err)
			break
		}
		delete(plan.ranges, l.id)
	}
	// A log may also have been closed since the plan was made.
	if len(plan.ranges) > 0 {
		*p = before
		return nil
	}
	return plan.objects
}

// settle records that the bucket lacks nothing from before a time.
func (l *Log) settle(before time.Time) {
	l.unshippedSince.Store(0)
	// An append that found the old value has been written by now.
	if b := l.local.Load().Bounds(); l.shipped.Load() < b.End || l.shippedStart.Load() < b.LogStart {
		l.unshippedSince.Store(before.UnixNano())
	}
}
