package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// writeBytes is the size at which batches are handed to the log.
	writeBytes = 256 << 10
	// stallPatience is how long a write is tried while the disk is full or the bucket is away.
	stallPatience = 5 * time.Minute
	stallPause    = time.Second
)

// Run imports what is not refused, and returns once the bucket has all of it.
// The engine must serve no clients. After an error, another run goes on.
func (p *Plan) Run(ctx context.Context, e *engine.Engine) error {
	if err := p.Compare(ctx, e); err != nil {
		return err
	}
	var total int64
	for _, t := range p.Topics {
		for _, part := range t.Partitions {
			if len(t.Refused) == 0 {
				total += part.Bytes
			}
		}
	}
	p.progress.begin("importing", total)
	for _, t := range p.Topics {
		if len(t.Refused) > 0 {
			continue
		}
		topic, err := t.prepare(e)
		if errors.Is(err, engine.ErrPartitionCount) {
			t.Refused = append(t.Refused, err.Error())
			continue
		} else if err != nil {
			return fmt.Errorf("topic %s: %w", t.Name, err)
		}
		for _, part := range t.Partitions {
			if err := part.copyTo(ctx, topic.Partitions[part.Number], &p.progress); err != nil {
				return fmt.Errorf("%s: %w", part.name(), err)
			}
		}
	}
	// A position must not reach the bucket before the records that it points to.
	if err := flush(ctx, e); err != nil {
		return err
	}
	p.dropRefusedCommits()
	refused := map[*Group]bool{}
	for _, g := range p.Groups {
		switch err := g.commit(ctx, e); {
		case errors.Is(err, engine.ErrGroupName) || errors.Is(err, engine.ErrCommitMetadata) || errors.Is(err, engine.ErrTooManyCommits):
			p.GroupsRefused = append(p.GroupsRefused, fmt.Sprintf("group %q: %v", g.Name, err))
			refused[g] = true
		case err != nil:
			return fmt.Errorf("group %q: %w", g.Name, err)
		}
	}
	p.Groups = slices.DeleteFunc(p.Groups, func(g *Group) bool { return refused[g] })
	return flush(ctx, e)
}

// flush waits for as long as the bucket answers, however large the backlog.
func flush(ctx context.Context, e *engine.Engine) error {
	for {
		patient, cancel := context.WithTimeout(ctx, stallPatience)
		err := e.Flush(patient)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
		if err := e.Status().BucketErr; err != nil {
			return fmt.Errorf("the last records are not in the bucket: %w", err)
		}
	}
}

// prepare returns the node's topic, with enough partitions. Each limit that the
// operator has not set is lifted, except on a declared topic, which Compare has checked.
func (t *Topic) prepare(e *engine.Engine) (*engine.Topic, error) {
	count := strconv.Itoa(int(t.count()))
	existing, err := e.Topic(t.Name)
	if errors.Is(err, engine.ErrUnknownTopic) {
		overrides := engine.KeepEverything()
		overrides["partitions"] = count
		return e.CreateTopic(t.Name, overrides, false)
	}
	if err != nil || (existing.Declared || len(unsetPolicy(existing.Overrides)) == 0) && len(existing.Partitions) >= int(t.count()) {
		return existing, err
	}
	return e.AlterTopic(t.Name, func(o settings.Overrides) error {
		maps.Copy(o, unsetPolicy(o))
		if len(existing.Partitions) < int(t.count()) {
			o["partitions"] = count
		}
		return nil
	}, false)
}

// copyTo writes the partition from Resumed on. Padding marks where this run's
// leader epoch begins if no batch does, and keeps the log's end if that is not a record.
func (p *Partition) copyTo(ctx context.Context, log *tiering.Log, progress *progress) error {
	var pending []byte
	at, left := p.Resumed, p.Bytes
	write := func() error {
		err := persist(ctx, func() error { return log.Import(ctx, pending, p.Start) })
		step := min(int64(len(pending)), left)
		progress.add(step)
		pending, left = pending[:0], left-step
		return err
	}
	for b, err := range p.imported(ctx, p.segments[p.holding(at):]) {
		if err != nil {
			return err
		}
		if b.EndOffset() <= at {
			continue
		}
		if at == p.Resumed && b.BaseOffset() > at {
			pending = append(pending, padding(at)...)
		}
		if pending, at = append(pending, b...), b.EndOffset(); len(pending) >= writeBytes {
			if err := write(); err != nil {
				return err
			}
		}
	}
	if at == p.Resumed && at < p.End-1 {
		pending = append(pending, padding(at)...)
	}
	if at < p.End {
		pending = append(pending, padding(p.End-1)...)
	}
	err := write()
	progress.add(left)
	return err
}

// persist repeats a write that the engine says may be retried.
func persist(ctx context.Context, write func() error) error {
	for deadline := time.Now().Add(stallPatience); ; {
		err := write()
		if !errors.Is(err, tiering.ErrDiskFull) && !errors.Is(err, tiering.ErrUnavailable) || time.Now().After(deadline) {
			return err
		}
		if pause.For(ctx, stallPause) != nil {
			return fmt.Errorf("%w; the last attempt: %w", ctx.Err(), err)
		}
	}
}
