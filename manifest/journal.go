package manifest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/tierlog/tierlog/internal/vfs"
)

const journalName = "journal.json"

// Journal is what a disk remembers of its store, so that it can be recognised
// by the bucket and can start without it.
type Journal struct {
	// Sequence counts the writes; the newest copy wins.
	Sequence int64 `json:"sequence"`
	Slot     int   `json:"slot"`
	// Disk, unless 0, is the random id by which a cluster knows this disk as Node's.
	Disk uint64 `json:"disk,omitempty"`
	Node int32  `json:"node,omitempty"`
	// Claims are the last token known to have reached the node record, and
	// those that were sent since.
	Claims []string `json:"claims"`
	Tenure int32    `json:"tenure"`
	// NextLeaderEpoch and those up to LeaderEpochEnd are reserved and unused.
	NextLeaderEpoch int32 `json:"next_leader_epoch"`
	LeaderEpochEnd  int32 `json:"leader_epoch_end"`
	// Catalog may be ahead of the bucket's.
	Catalog Catalog `json:"catalog"`
}

// ReadJournal returns the newest of the copies in dirs, or the zero Journal if
// there is none. One sound copy is enough.
func ReadJournal(fsys vfs.FS, dirs []string) (Journal, error) {
	var newest Journal
	var damage error
	for _, dir := range dirs {
		var j Journal
		name := filepath.Join(dir, journalName)
		data, err := vfs.ReadFile(fsys, name)
		if err == nil {
			err = decode(data, &j)
		}
		switch {
		case errors.Is(err, ErrCorrupt):
			damage = fmt.Errorf("%s: %w", name, err)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return Journal{}, fmt.Errorf("%s: %w", name, err)
		case j.Sequence > newest.Sequence:
			newest = j
		}
	}
	if newest.Sequence == 0 {
		return Journal{}, damage
	}
	return newest, nil
}

// Write stores a copy durably in each of dirs.
func (j *Journal) Write(fsys vfs.FS, dirs []string) error {
	j.Sequence++
	data, err := encode(j)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := vfs.WriteFile(fsys, filepath.Join(dir, journalName), data); err != nil {
			return err
		}
	}
	return nil
}

// Known reports whether the disk has ever belonged to a store.
func (j *Journal) Known() bool { return j.Catalog.Store != TopicID{} }

// NewClaim adds a token with which to contend for the store, and returns it.
func (j *Journal) NewClaim() string {
	claim := rand.Text()
	j.Claims = append(j.Claims, claim)
	return claim
}

// Continues reports whether a lease follows this disk's last one, with no other
// disk in between.
func (j *Journal) Continues(l *Lease) bool {
	return j.Known() && j.Slot == l.Slot && j.Tenure == l.claimed.Tenure
}

// Reserve records a lease as the disk's own. Its first leader epoch counts as used.
func (j *Journal) Reserve(l *Lease) {
	j.Slot, j.Claims, j.Tenure = l.Slot, []string{l.claimed.Claim}, l.claimed.Tenure
	j.NextLeaderEpoch, j.LeaderEpochEnd = l.claimed.LeaderEpoch+1, l.claimed.LeaderEpoch+leaderEpochBlock
}

// Displaced records that another disk has held the store since, so that this
// one does not start without the bucket again.
func (j *Journal) Displaced() { j.NextLeaderEpoch = j.LeaderEpochEnd }

// TakeLeaderEpoch uses up a reserved leader epoch, if one is left.
func (j *Journal) TakeLeaderEpoch() (int32, bool) {
	if j.NextLeaderEpoch >= j.LeaderEpochEnd {
		return 0, false
	}
	j.NextLeaderEpoch++
	return j.NextLeaderEpoch - 1, true
}
