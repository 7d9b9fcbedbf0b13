package replication

import (
	"testing"
	"time"

	"github.com/tierlog/tierlog/record"
)

const maxLag = 10 * time.Second

// rig is node 0's leadership, with a clock.
type rig struct {
	*Leader
	t   *testing.T
	now time.Time
}

func newRig(t *testing.T, a Assignment, end int64) *rig {
	r := &rig{t: t, now: time.Unix(1, 0)}
	r.Leader = NewLeader(Replica{}, a, end, r.now)
	r.MaxLag = maxLag
	return r
}

func (r *rig) pass(d time.Duration) { r.now = r.now.Add(d) }

func (r *rig) report(who string, end int64) { r.Report(replicas(who)[0], end, 0, r.now) }

func (r *rig) marks(what string, held, committed int64) {
	r.t.Helper()
	expect(r.t, what, []int64{r.Held(), r.Committed()}, []int64{held, committed})
}

// proposes expects a proposal, or with "" none, and returns it as it would be stored.
func (r *rig) proposes(what, want string) Assignment {
	r.t.Helper()
	a, due := r.Propose(members("0 1 2"), r.now)
	got := ""
	if due {
		got = describe(a)
	}
	expect(r.t, what, got, want)
	a.Version++
	return a
}

func TestCommitsWaitForEveryInSyncReplica(t *testing.T) {
	r := newRig(t, led("0 1 2", ""), 5)
	r.report("1", 5)
	r.report("2'", 5)
	r.marks("another run does not count", 0, 0)
	r.report("2", 3)
	r.marks("the slowest", 3, 3)
	r.report("2", 1)
	r.marks("a late report", 3, 3)
	r.Report(replicas("1")[0], 5, 4, r.now)
	r.Report(replicas("2")[0], 5, 2, r.now)
	expect(t, "log start", r.LogStart(), 2)
}

func TestAFollowerCountsUntilItsRemovalIsStored(t *testing.T) {
	r := newRig(t, led("0 1", ""), 0)
	r.Appended(4)
	r.pass(maxLag)
	r.proposes("within the lag", "")
	r.pass(time.Second)
	a := r.proposes("beyond it", "0@5 [0] eligible [1]")
	r.marks("proposed", 0, 0)
	r.pass(shrinkPatience + 1)
	expect(t, "yielding while the write fails", r.Yielding(r.now), true)
	r.Observe(a, r.now)
	r.marks("under the minimum", 4, 0)
	expect(t, "yielding after it", r.Yielding(r.now), false)

	r.report("2", 4)
	r.Observe(r.proposes("another joins", "0@5 [0 2]"), r.now)
	r.marks("at the minimum", 4, 4)
}

func TestLag(t *testing.T) {
	r := newRig(t, led("0 1", ""), 0)
	r.report("1", 0)
	r.pass(time.Hour)
	r.Appended(1)
	r.proposes("the first append after an idle hour", "")
	for end := int64(1); end < 30; end++ {
		r.Appended(end + 1)
		r.pass(time.Second)
		r.report("1", end)
		r.proposes("always one behind", "")
	}
	r.pass(maxLag)
	r.proposes("stopped", "0@5 [0] eligible [1]")
}

func TestAFollowerCountsWhileItsAdditionMayLand(t *testing.T) {
	r := newRig(t, led("0 1", ""), 5)
	r.report("2", 4)
	r.proposes("below the epoch's start", "")
	r.report("2", 5)
	r.proposes("level", "0@5 [0 1 2]")
	r.Appended(9)
	r.proposes("repeated", "0@5 [0 1 2]")
	r.pass(2 * maxLag)
	r.report("1", 9)
	a := r.proposes("a write that changes only the version", "0@5 [0 1]")
	r.marks("unresolved", 5, 5)
	r.Observe(a, r.now)
	r.marks("resolved", 9, 9)
	r.proposes("nothing more", "")
}

func TestObserveIgnoresOtherTimes(t *testing.T) {
	alone := led("0", "")
	alone.MinInSync = 1
	now := led("0 1", "")
	now.Version = 2
	r := newRig(t, now, 5)
	r.Observe(alone, r.now)
	r.marks("an older version", 0, 0)
	alone.Version, alone.Epoch = 3, 6
	r.Observe(alone, r.now)
	r.marks("a later epoch", 0, 0)
}

func TestHandover(t *testing.T) {
	for _, catchesUp := range []bool{true, false} {
		a := led("0 1", "")
		r := newRig(t, a, 5)
		r.report("1", 3)
		a.Successor, a.Version = 1, 2
		r.Observe(a, r.now)
		expect(t, "yielding", r.Yielding(r.now), true)
		r.proposes("the follower is behind", "")
		if catchesUp {
			r.report("1", 5)
		} else {
			r.pass(handoverPause)
		}
		r.proposes("handed over", "1@6 [0 1]")
		expect(t, "still yielding", r.Yielding(r.now), catchesUp)
	}
}

func TestAlign(t *testing.T) {
	// epochs takes pairs of an epoch and its first offset.
	epochs := func(pairs ...int) (all record.Epochs) {
		for i := 0; i < len(pairs); i += 2 {
			all = append(all, record.EpochStart{Epoch: int32(pairs[i]), Offset: int64(pairs[i+1])})
		}
		return all
	}
	for _, c := range []struct {
		name      string
		leader    History
		follower  record.Epochs
		end, keep int64
		restart   bool
	}{
		{"both empty", History{Epochs: epochs(1, 0)}, nil, 0, 0, false},
		{"a prefix", History{Epochs: epochs(1, 0, 2, 8), End: 9}, epochs(1, 0), 5, 5, false},
		{"ahead of a new leader", History{Epochs: epochs(1, 0, 2, 8), End: 8}, epochs(1, 0), 12, 8, false},
		{"ahead, and overwritten", History{Epochs: epochs(1, 0, 2, 8), End: 20}, epochs(1, 0), 12, 8, false},
		{"an epoch that the leader never saw", History{Epochs: epochs(1, 0, 3, 8), End: 9}, epochs(1, 0, 2, 5), 7, 5, false},
		{"leaders took turns", History{Epochs: epochs(2, 0, 4, 1, 5, 2), End: 2}, epochs(1, 0, 3, 1), 2, 0, false},
		{"behind the segment objects", History{Epochs: epochs(1, 0), End: 30, Restart: 20}, epochs(1, 0), 19, 19, true},
		{"level with them", History{Epochs: epochs(1, 0), End: 30, Restart: 20}, epochs(1, 0), 20, 20, false},
		{"parted below them", History{Epochs: epochs(1, 0, 2, 10), End: 30, Restart: 20}, epochs(1, 0), 25, 10, true},
		{"parted among expired offsets", History{Epochs: epochs(1, 20, 3, 25), End: 30, Restart: 20}, epochs(1, 0, 2, 15), 22, 20, true},
		{"may have parted there", History{Epochs: epochs(3, 20), End: 30, Restart: 20}, epochs(1, 0), 22, 20, true},
		{"parted there, and met again", History{Epochs: epochs(1, 0, 3, 20), End: 30, Restart: 20}, epochs(1, 0, 2, 15, 3, 20), 28, 28, false},
	} {
		if keep, restart := c.leader.Align(c.follower, c.end); keep != c.keep || restart != c.restart {
			t.Errorf("%s: keeps %d, restart %t; want %d, %t", c.name, keep, restart, c.keep, c.restart)
		}
	}
}
