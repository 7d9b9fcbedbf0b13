package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/tiering"
)

const groupName = "readers"

// group is a consumer group of the first partition. Each commit has its number as metadata.
type group struct {
	// tried has the record after which each commit was made.
	tried []sighting
	// owed is how many had been tried when one was last acknowledged, by a coordinator in epoch.
	owed  int
	epoch int32
	mishaps
}

// commit checks that the group's last commit has lasted, and makes another.
func (w *world) commit() {
	g, p := &w.group, w.partitions[0]
	for _, by := range w.running() {
		offsets := by.engine.Load().Offsets()
		node, epoch, err := offsets.Coordinator(groupName)
		if err != nil || node != by.m.id || epoch < g.epoch {
			continue
		}
		commits, err := offsets.Fetch(w.within(requestTimeout), groupName)
		var last sighting
		w.locked(func() {
			if err == nil {
				w.report(g.compare(commits))
			}
			for _, e := range slices.Backward(p.entries) {
				if e.level > nothing {
					last = sighting{e, e.place}
					break
				}
			}
		})
		if err == nil && last.entry != nil {
			g.tried = append(g.tried, last)
			err = offsets.Commit(w.within(requestTimeout), groupName, engine.Commit{
				Topic: p.topic.name, Offset: last.at.offset + 1, Epoch: last.at.epoch, Metadata: strconv.Itoa(len(g.tried)),
			})
			if err == nil {
				g.owed, g.epoch, g.mishaps = len(g.tried), epoch, w.atStart()
			}
		}
		w.say("commit %d at %v on %s in epoch %d, after %+v: %v", len(g.tried), last.at, by.name, epoch, commits, err)
		if err != nil && w.calm() && !w.cramped && !errors.Is(err, engine.ErrNotCoordinator) && !errors.Is(err, tiering.ErrNotLeader) {
			w.must(fmt.Errorf("commit: %w", err))
		}
	}
}

// compare fails if a commit is lost, or has been moved back although its record is not.
func (g *group) compare(commits []engine.Commit) error {
	const copies = 2
	var number int
	if len(commits) > 0 {
		number, _ = strconv.Atoi(commits[0].Metadata) // 0 is too low, if any is owed
	}
	if number < g.owed && g.survived(copies) {
		return fmt.Errorf("commit %d was acknowledged, but the group has %+v", g.owed, commits)
	}
	if number > 0 {
		if s := g.tried[number-1]; commits[0].Offset != s.at.offset+1 && s.owed() && s.place == s.at {
			return fmt.Errorf("the commit after %v has become %+v", s.entry, commits)
		}
	}
	return nil
}
