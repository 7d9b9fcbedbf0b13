package tiering

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/manifest"
)

// sweepInterval is how often the bucket is listed for orphans when no crash or
// failure suggests that there are any.
const sweepInterval = 24 * time.Hour

// collect takes expired segments out of the manifest, and deletes the objects
// whose grace period is over.
func (l *Log) collect() error {
	claimed := l.claimed.Load()
	if claimed == nil {
		return nil
	}
	if l.leader != nil && l.leader.shippedAgain() {
		if err := claimed.DropOtherTails(); err != nil {
			return err
		}
	}
	// Until it frees an object, the log start travels in the tail and costs no commit.
	view, start := claimed.View(), l.local.Load().Bounds().LogStart
	if start > view.LogStart && view.End > view.LogStart {
		oldest, err := view.Find(l.ctx, view.LogStart)
		if err == nil && oldest.End <= start {
			err = claimed.Trim(min(start, view.End))
		}
		if err != nil {
			return err
		}
	}
	if l.sweepDue.Swap(false) {
		if err := l.sweeping.try(func() error { return claimed.Sweep(l.ctx) }); err != nil {
			l.sweepDue.Store(true)
			return err
		}
		if strays := claimed.Strays(); len(strays) > 0 {
			l.logger().Warn("objects that the manifest does not name are kept, as they may hold the only copy of records", "keys", strays)
		}
	}
	return claimed.Collect(l.ctx)
}

// orphaned has the bucket swept for what a failed upload may have left.
func (l *Log) orphaned() {
	l.sweepDue.Store(true)
	l.m.sweepDue.Store(true)
}

// sweep clears what crashes and failures have left outside the partitions'
// manifests, and has those look for orphans once a day.
func (m *Manager) sweep() {
	m.sweepDue.Store(true)
	daily := time.Now().Add(sweepInterval)
	for sleep(m.ctx, m.o.CheckInterval, nil) {
		if time.Now().After(daily) {
			daily = time.Now().Add(sweepInterval)
			for _, l := range m.all() {
				l.orphaned()
			}
		}
		if !m.sweepDue.Swap(false) {
			continue
		}
		if err := errors.Join(m.sweepTails(), m.abortUploads()); err != nil && m.ctx.Err() == nil {
			m.o.Logger.Warn("the sweep failed and will be retried", "error", err)
			m.sweepDue.Store(true)
		}
	}
}

// sweepTails deletes the tail objects that the node record has retired. Seals stay for ever.
func (m *Manager) sweepTails() error {
	objects, err := m.o.Client.List(m.ctx, tailKeysOf(m.o.Node))
	if err != nil {
		return err
	}
	node, err := m.keeper.Load().node(m.ctx)
	if err != nil {
		return err
	}
	var keys []string
	for _, o := range objects {
		if id, ok := parseTailKey(o.Key); ok && o.Size > tailPrefixSize && node.Retired(id.epoch, id.sequence) {
			keys = append(keys, o.Key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return m.o.Client.Delete(m.ctx, keys...)
}

func (m *Manager) abortUploads() error {
	return m.o.Client.AbortUploads(m.ctx, "topics/", func(key string) bool {
		if m.o.Cluster {
			return slices.ContainsFunc(m.all(), func(l *Log) bool {
				claimed := l.claimed.Load()
				return claimed != nil && claimed.Abandoned(key)
			})
		}
		epoch, ok := manifest.KeyEpoch(key)
		if own := m.keeper.Load().epoch; !ok || epoch != own {
			return ok && epoch < own
		}
		return !slices.ContainsFunc(m.all(), func(l *Log) bool {
			claimed := l.claimed.Load()
			return claimed != nil && claimed.Reserved(key)
		})
	})
}

// Purge removes the objects of a deleted topic.
type Purge struct {
	m    *Manager
	next Partition
	end  int32
	// dropped are the manifests that wait for their grace period.
	dropped []*manifest.Partition
}

// NewPurge prepares the removal of a topic whose deletion is in the bucket's catalog.
func (m *Manager) NewPurge(topic manifest.Topic) *Purge {
	return &Purge{m: m, next: Partition{Topic: topic.ID}, end: topic.Partitions}
}

// Step does what can be done now, and reports whether only tombstones are left.
func (p *Purge) Step(ctx context.Context) (bool, error) {
	for ; p.next.Number < p.end; p.next.Number++ {
		o := p.m.manifestOptions(p.next)
		if p.m.o.Cluster {
			o.Epoch = math.MaxInt32 // above any leader's
		}
		claimed, err := manifest.Claim(ctx, o)
		if err == nil {
			err = claimed.Drop()
		}
		if err != nil {
			return false, err
		}
		p.dropped = append(p.dropped, claimed)
	}
	var waiting []*manifest.Partition
	for _, claimed := range p.dropped {
		if err := claimed.Collect(ctx); err != nil {
			return false, err
		}
		if claimed.View().Empty() {
			if err := claimed.Sweep(ctx); err != nil {
				return false, err
			}
		}
		if !claimed.View().Empty() {
			waiting = append(waiting, claimed)
		}
	}
	if p.dropped = waiting; len(waiting) > 0 || !p.m.o.Cluster {
		return len(waiting) == 0, nil
	}
	// No leader is left to sweep these.
	err := p.m.o.Client.AbortUploads(ctx, fmt.Sprintf("topics/%s/", p.next.Topic), func(string) bool { return true })
	return err == nil, err
}
