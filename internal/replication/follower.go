package replication

import (
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

// Position is what a follower tells its leader.
type Position struct {
	End, LogStart int64
	// Pressed, under disk pressure, is the offset up to which the follower needs
	// segment objects before it can evict. Otherwise it is 0.
	Pressed int64
	// Aligned says that the log has been cut back to a prefix of this leader's.
	Aligned bool
}

// Marks are the offsets that a leader passes on.
type Marks struct {
	HighWatermark, LogStart int64
	// Tiered is the end of the segment objects, and Compacted of the compacted ones.
	Tiered, Compacted int64
	// Sync asks for an fsync before the next Position.
	Sync bool
}

// History is what a follower aligns its log with.
type History struct {
	// Epochs end with the leader's own, even if that has no records yet.
	Epochs record.Epochs
	End    int64
	// Restart is where a follower that is further behind begins. The bucket
	// holds all that is retained below it. Producers is the state at that offset.
	Restart   int64
	Producers []byte
}

// Align says what a follower does with a log that has these epochs and ends at
// end: it keeps what lies below keep, and with restart begins afresh at Restart.
func (h History) Align(epochs record.Epochs, end int64) (keep int64, restart bool) {
	// Logs that share a record agree on all that is retained below it.
	end = min(end, h.End)
	if keep = epochs.Diverge(h.Epochs, h.Restart, end); keep > h.Restart {
		return keep, false
	}
	// The leader may have forgotten the epochs of expired offsets. What it cannot
	// vouch for must go, or a follower would bring it back if it came to lead.
	keep = epochs.Diverge(h.Epochs, 0, end)
	return keep, keep < h.Restart || keep > 0 && h.Epochs.At(keep-1) < 0
}

// Leading is the log of a leader, as the cluster sees it.
type Leading interface {
	// Watch has changed called whenever Feed or History may have something new. It must not block.
	Watch(changed func()) (stop func())
	// Observe takes a new version of the assignment.
	Observe(Assignment)
	// Propose returns the assignment to store, if a write is due.
	Propose(Members) (Assignment, bool)
	// Report takes an aligned follower's position. It may wait for an fsync.
	Report(Replica, Position) error
	// History fails until the log has loaded.
	History() (History, error)
	// Feed returns the batches that follow a position, which the caller
	// releases. With realign the follower needs History instead.
	Feed(p Position, maxBytes int) (marks Marks, batches vfs.Span, realign bool, err error)
}

// Following is the log of a follower, in one leader epoch. Calls must not overlap.
type Following interface {
	// Position fails until the log has loaded.
	Position() (Position, error)
	Align(History) error
	// Take appends batches, which may be none. It keeps none of their bytes.
	Take(marks Marks, batches []byte) error
	// Sync makes what was taken durable, if the leader asked for that.
	Sync() error
}
