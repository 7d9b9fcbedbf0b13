package hot

import (
	"errors"
	"fmt"
	"syscall"
)

var (
	// ErrClosed is returned after Close.
	ErrClosed = errors.New("log is closed")
	// ErrFailed means that the log no longer knows what is on disk, as after a
	// failed fsync. It takes no writes until it is opened again; reads go on.
	ErrFailed = errors.New("log stopped taking writes")
	// ErrNoSpace means that the disk is full. The call may be tried again.
	ErrNoSpace = errors.New("disk is full")
	// ErrEvicted is returned for an offset below the first segment.
	ErrEvicted = errors.New("offset is not on local disk")
	// ErrOutOfOrderSequence means that a batch neither follows its producer's last nor repeats a recent one.
	ErrOutOfOrderSequence = errors.New("out of order sequence number")
	// ErrProducerEpoch means that the producer has since written with a higher epoch.
	ErrProducerEpoch = errors.New("producer epoch is stale")
	// ErrBackwards means that a write would take the log's offsets or leader epoch backwards.
	ErrBackwards = errors.New("write is behind the log")
	// ErrFormat means that a directory was written in a format that this version cannot use.
	ErrFormat = errors.New("unsupported format")
	// ErrNewer is the ErrFormat of a sound file that a later release wrote.
	ErrNewer = fmt.Errorf("%w", ErrFormat)
	// ErrUnreadable means that both copies of a checkpoint or a mark are damaged.
	ErrUnreadable = errors.New("fails its checksum")

	errOtherTopic = errors.New("directory belongs to another topic")
)

// DamageError says that the offsets [Base, End) cannot be read, because File is
// damaged from byte Position on. The log is readable again at End.
type DamageError struct {
	File      string
	Position  int64
	Base, End int64

	resume int64 // the position of the next good batch
}

// Error names the file, the position and the offsets.
func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: offsets [%d, %d) are unreadable; tierlog verify --repair restores what the bucket holds",
		e.File, e.Position, e.Base, e.End)
}

// noSpace adds ErrNoSpace to the errors of a full disk.
func noSpace(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrNoSpace, err)
	}
	return err
}
