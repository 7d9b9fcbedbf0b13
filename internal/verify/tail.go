package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// tail is what the live tail objects hold.
type tail struct {
	// runs are by base offset, the newest leader epoch first.
	runs map[tiering.Partition][]tailRun
	// damaged are the keys of the objects that are there, but not sound.
	damaged []string
	// blind says that some object's table is unknown, so any partition may lack records.
	blind bool
	// moved says that the writer retired objects while they were being read, so
	// a hole between runs means nothing.
	moved bool
}

type tailRun struct {
	key  string
	tail manifest.TailRef
	tiering.TailRun
}

func (t tail) sound() bool { return len(t.damaged) == 0 && !t.blind }

// readTail adds the tails of a node's record to the store's, and returns their
// objects. With recheck it asks the record again about objects that are missing.
func (s *store) readTail(ctx context.Context, node manifest.Node, recheck bool) ([]tiering.TailObject, error) {
	objects, err := tiering.InspectTail(ctx, s.client, node, s.lease != nil)
	if err != nil {
		return nil, err
	}
	latest := node
	if recheck {
		if latest, err = manifest.ReadNode(ctx, s.client, node.ID); err != nil {
			return nil, err
		}
		s.tail.moved = s.tail.moved || !slices.EqualFunc(latest.Tails, node.Tails, func(a, b manifest.Tail) bool {
			return a.Epoch == b.Epoch && a.Floor == b.Floor && slices.Equal(a.Kept, b.Kept)
		})
	}
	for _, o := range objects {
		missing := errors.Is(o.Err, remote.ErrNotFound)
		if missing && recheck && latest.Retired(o.Epoch, o.Sequence) {
			continue
		}
		s.checked.TailObjects++
		if o.Err != nil {
			s.damage(o.Key, explain(o.Key, o.Err))
			s.tail.blind = true
		}
		damaged := o.Err != nil && !missing
		for _, r := range o.Runs {
			s.checked.Bytes += r.Size
			s.tail.runs[r.Partition] = append(s.tail.runs[r.Partition], tailRun{o.Key, manifest.TailRef{Node: node.ID, Epoch: o.Epoch}, r})
			if r.Damaged {
				damaged = true
				s.damage(o.Key, fmt.Sprintf("the %d bytes from byte %d fail their checksum", r.Size, r.Position))
			}
		}
		if damaged {
			s.tail.damaged = append(s.tail.damaged, o.Key)
		}
	}
	for _, runs := range s.tail.runs {
		slices.SortStableFunc(runs, func(a, b tailRun) int {
			return cmp.Or(cmp.Compare(a.Base, b.Base), cmp.Compare(b.LeaderEpoch, a.LeaderEpoch))
		})
	}
	return objects, nil
}

// followTail picks the runs that continue the log after its segment objects. A
// writer stops at a hole between them; this goes on, and notes it.
func (p *partition) followTail() (holes []remote.Range) {
	p.held = slices.DeleteFunc(slices.Clone(p.tail.runs[p.id]), func(r tailRun) bool { return p.cluster != nil && !r.inTails(p.view) })
	p.logStart, p.runs = p.view.LogStart, nil
	for _, r := range p.held {
		p.logStart = max(p.logStart, r.LogStart)
	}
	p.end = max(p.view.End, p.logStart)
	epoch := p.view.Epochs.At(p.view.End - 1)
	for _, r := range p.held {
		if r.End <= p.end || r.LeaderEpoch < epoch {
			continue
		}
		if r.Base > p.end {
			holes = append(holes, remote.Range{Base: p.end, End: r.Base})
		}
		p.runs, p.end, epoch = append(p.runs, r), r.End, r.LeaderEpoch
	}
	return holes
}
