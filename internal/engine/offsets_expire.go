package engine

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// rejoinGrace is how long after a start or a failover nothing expires.
	// Membership is not stored, so groups need time to show that they are alive.
	rejoinGrace = 10 * time.Minute
	// commitRenewals is how often in a retention period the commits of a group
	// with members are written again. That is what a restart remembers of them.
	commitRenewals = 16
	// settleTimeout bounds how long expiry keeps others from the table while it
	// waits for commits under way.
	settleTimeout = 5 * time.Second
)

// expire deletes the commits that have outlived the retention period, counted
// from when their group last had members if that is later. A read replica only
// follows the topic.
func (o *Offsets) expire(ctx context.Context) error {
	began, committed := time.Now(), map[string]bool{}
	err := o.withEachTable(ctx, func(t *commitTable) error {
		for group := range t.groups {
			committed[group] = true
		}
		if o.engine.o.ReadOnly || len(o.due(t)) == 0 {
			return nil
		}
		settling, cancel := context.WithTimeout(ctx, settleTimeout)
		defer cancel()
		if err := t.settle(settling); err != nil {
			return err
		}
		due := o.due(t)
		for _, group := range slices.Sorted(maps.Keys(due)) {
			if _, err := t.write(ctx, group, due[group]); err != nil {
				return err
			}
		}
		return nil
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.released, func(group string, at time.Time) bool {
		return err == nil && at.Before(began) && !committed[group] || time.Since(at) >= o.retention
	})
	return err
}

// due returns what to delete and what to write again, by group.
func (o *Offsets) due(t *commitTable) map[string]commitChanges {
	now := time.Now()
	expiring := o.retention >= 0 && now.Sub(t.started) >= min(rejoinGrace, o.retention)
	due := map[string]commitChanges{}
	for group, entries := range t.groups {
		held, released := o.membership(group)
		changes := commitChanges{}
		for name, entry := range entries {
			age, applies := now.Sub(time.UnixMilli(entry.time)), o.topicOf(name, entry) != nil
			switch {
			case held && applies && o.retention >= 0 && age >= o.retention/commitRenewals:
				renewed := entry
				renewed.time = now.UnixMilli()
				changes[name] = &renewed
			case expiring && age >= o.retention && now.Sub(released) >= o.retention:
				changes[name] = nil
			case applies && !entry.tied():
				// Kafka wrote it. From now on it cannot pass to a successor of its topic.
				if topic, err := o.engine.Topic(name.topic); err == nil {
					tied := entry
					tied.topicID = topic.ID
					changes[name] = &tied
				}
			}
		}
		if len(changes) > 0 {
			due[group] = changes
		}
	}
	return due
}

// membership returns whether a group has members, and when it last lost them
// all, which is the zero time if that is too long ago to matter.
func (o *Offsets) membership(group string) (held bool, released time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.holds[group] > 0, o.released[group]
}
