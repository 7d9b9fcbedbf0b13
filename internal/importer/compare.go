package importer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// Compare holds the plan against what a node has, which may be a read replica.
// It finds where to resume, and refuses the topics that hold other data.
func (p *Plan) Compare(ctx context.Context, e *engine.Engine) error {
	for _, t := range p.Topics {
		existing, err := e.Topic(t.Name)
		if len(t.Refused) > 0 || errors.Is(err, engine.ErrUnknownTopic) {
			continue
		} else if err != nil {
			return err
		}
		if err := t.compare(ctx, existing); err != nil {
			return err
		}
	}
	p.dropRefusedCommits()
	for _, g := range p.Groups {
		if err := g.compare(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

func (t *Topic) compare(ctx context.Context, existing *engine.Topic) error {
	needed, err := inheritedLimits(existing)
	if err != nil {
		return err
	}
	if existing.Declared && len(needed) > 0 {
		t.Refused = append(t.Refused, fmt.Sprintf("the configuration declares it without a policy that is complete, so a default would discard records; set %s there, or values of your own", strings.Join(needed, ", ")))
	}
	if have := len(existing.Partitions); existing.Declared && have < int(t.count()) {
		t.Refused = append(t.Refused, fmt.Sprintf("the configuration declares it with %d partitions, but the source has %d", have, t.count()))
	}
	var foreign []int
	matched := false
	for number, log := range existing.Partitions {
		b, err := log.Bounds(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(t.Partitions, func(p *Partition) bool { return int(p.Number) == number })
		switch {
		case b.End == 0:
		case i < 0:
			foreign = append(foreign, number)
		default:
			same, err := t.Partitions[i].continues(ctx, log, b)
			if err != nil {
				return err
			}
			if matched = matched || same; !same {
				t.Refused = append(t.Refused, fmt.Sprintf("%s holds records that are not the source's; delete the topic, or import into another store", t.Partitions[i].name()))
			}
		}
	}
	if len(foreign) > 0 && !matched && len(t.Refused) == 0 {
		t.Refused = append(t.Refused, fmt.Sprintf("%s holds records, and is not in the source; name the directories of all brokers, or delete the topic",
			engine.PartitionName(t.Name, int32(foreign[0]))))
	}
	return nil
}

// unsetPolicy returns the settings that keep everything, less those that an operator has set.
func unsetPolicy(o settings.Overrides) settings.Overrides {
	unset := engine.KeepEverything()
	for name := range o {
		delete(unset, name)
	}
	return unset
}

// inheritedLimits returns the settings, as name=value, that a topic needs so
// that no default discards its records.
func inheritedLimits(t *engine.Topic) (needed []string, _ error) {
	unset := unsetPolicy(t.Overrides)
	for _, name := range slices.Sorted(maps.Keys(unset)) {
		lifted, err := t.Settings.With(settings.Overrides{name: unset[name]})
		if err != nil {
			return nil, err
		}
		if t.Settings.KeepsLessThan(lifted) {
			needed = append(needed, name+"="+unset[name])
		}
	}
	return needed, nil
}

// continues reports whether a log is a part of this partition, or all of it
// followed by later appends, and if so sets Resumed. It is if the last batch
// that both should have is the same in both, and no records follow it in the log.
func (p *Partition) continues(ctx context.Context, log *tiering.Log, b tiering.Bounds) (bool, error) {
	end := min(b.End, p.End)
	last, straddled, err := p.lastBefore(ctx, end)
	if err != nil || straddled {
		return false, err
	}
	from := b.Start
	switch {
	case last == nil && b.Start > p.Start, last != nil && last.EndOffset() <= b.Start:
		return false, nil // what would tell is gone
	case last != nil:
		slice, err := log.Read(ctx, max(last.BaseOffset(), b.Start), 1)
		if err != nil {
			return false, err
		}
		data, err := slice.AppendTo(nil)
		slice.Release()
		if err != nil || len(data) < len(last) || record.Batch(data).BaseOffset() != last.BaseOffset() || !bytes.Equal(data[magicAt:len(last)], last[magicAt:]) {
			return false, err
		}
		from = last.EndOffset()
	}
	if from < end {
		for _, err := range log.Records(ctx, tiering.Query{From: from, Epoch: -1, To: end}) {
			return false, err
		}
	}
	p.Resumed = end
	return true, nil
}

// lastBefore returns the last imported batch that begins below an offset, and whether it reaches past it.
func (p *Partition) lastBefore(ctx context.Context, offset int64) (last record.Batch, straddled bool, _ error) {
	for i := p.holding(offset - 1); i >= 0 && last == nil; i-- {
		for b, err := range p.imported(ctx, p.segments[i:i+1]) {
			if err != nil {
				return nil, false, err
			}
			if b.BaseOffset() >= offset {
				break
			}
			last = append(last[:0], b...)
		}
	}
	return last, last != nil && last.EndOffset() > offset, nil
}
