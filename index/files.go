package index

import (
	"encoding/binary"
	"errors"
	"io/fs"

	"github.com/tierlog/tierlog/internal/vfs"
)

// The endings of a segment's index files.
const (
	OffsetSuffix = ".index"
	TimeSuffix   = ".timeindex"
)

// errDamaged means that an index file does not hold what was written to it.
var errDamaged = errors.New("damaged index")

// Store is where index files live.
type Store struct {
	FS       vfs.FS
	Files    *vfs.Pool
	Mappings *Mappings
}

// State is what it takes to check a segment's index files and to go on adding
// to them. The zero State describes empty ones.
type State struct {
	Offsets   Extent `json:"offsets"`
	Times     Extent `json:"times"`
	Position  int64  `json:"position"`  // of the last offset entry
	Timestamp int64  `json:"timestamp"` // of the last time entry
}

// Files is the offset index and the time index of one segment.
//
// The caller serialises Add, AddPeak, Full, Size and State, none of which does
// I/O. The other methods may run beside those and beside each other.
type Files struct {
	base           int64
	offsets, times table

	offsetCount, timeCount int
	position, timestamp    int64
}

// Open returns the indexes, in the given state, of the segment whose path
// without its ending is stem. It does no I/O: lookups check the files.
func (s *Store) Open(stem string, base int64, state State) *Files {
	x := &Files{
		base: base, position: state.Position, timestamp: state.Timestamp,
		offsetCount: state.Offsets.Entries, timeCount: state.Times.Entries,
	}
	x.offsets.init(s, stem+OffsetSuffix, offsetWidth, state.Offsets)
	x.times.init(s, stem+TimeSuffix, timeWidth, state.Times)
	return x
}

// Remove deletes the index files of a segment, if there are any.
func (s *Store) Remove(stem string) error {
	for _, suffix := range []string{OffsetSuffix, TimeSuffix} {
		if err := s.FS.Remove(stem + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Create makes the files if they are missing, and cuts off entries that x does not know.
func (x *Files) Create() error {
	return errors.Join(x.offsets.fit(), x.times.fit())
}

// Add tells x of the segment's next batch, and of the peak with that batch
// counted. The batch is indexed if it lies more than interval bytes after the
// last that was. Add reports whether a Flush is due.
func (x *Files) Add(at Location, peak Peak, interval int64) bool {
	if at.Position-x.position <= interval {
		return false
	}
	var entry [offsetWidth]byte
	x.offsetCount++
	x.position = at.Position
	x.AddPeak(peak)
	return x.offsets.add(at.appendEntry(entry[:0], x.base))
}

// AddPeak adds a time entry if peak is above the last. Kafka expects a rolled
// segment's time index to end with the segment's peak.
func (x *Files) AddPeak(peak Peak) {
	if peak.Timestamp < 0 || x.timeCount > 0 && peak.Timestamp <= x.timestamp {
		return
	}
	var entry [timeWidth]byte
	x.timeCount++
	x.timestamp = peak.Timestamp
	x.times.add(peak.appendEntry(entry[:0], x.base))
}

// Full reports whether another batch, and then the closing time entry, could take a file past maxBytes.
func (x *Files) Full(maxBytes int64) bool {
	return int64(x.offsetCount+1)*offsetWidth > maxBytes || int64(x.timeCount+2)*timeWidth > maxBytes
}

// Size returns the size of both files once they are flushed.
func (x *Files) Size() int64 {
	return int64(x.offsetCount)*offsetWidth + int64(x.timeCount)*timeWidth
}

// State describes the files as they will be once they are flushed.
func (x *Files) State() State {
	return State{Offsets: x.offsets.extent(), Times: x.times.extent(), Position: x.position, Timestamp: x.timestamp}
}

// Flush writes the entries held in memory, without syncing them. If it fails,
// lookups still find them and the next Flush tries again. With release it frees
// the buffers, for a segment that expects no more batches.
func (x *Files) Flush(release bool) error {
	return errors.Join(x.offsets.flush(release), x.times.flush(release))
}

// Floor returns the last indexed batch whose last offset is at most offset and
// whose position is at most position. A file is checked when it is mapped, not
// on each call, so the caller compares the answer with the batch's header.
func (x *Files) Floor(offset, position int64) (at Location, ok bool, err error) {
	entry, ok, err := x.offsets.search(false, func(entries []byte) int { return countAtOrBelow(entries, offset-x.base, position) })
	if ok {
		at = Location{LastOffset: x.base + int64(binary.BigEndian.Uint32(entry[:])), Position: int64(binary.BigEndian.Uint32(entry[4:]))}
	}
	return at, ok, err
}

// Since returns an offset below which every record of the segment is older
// than timestamp. Nothing in the log can confirm that cheaply, so the file is
// checked on every call.
func (x *Files) Since(timestamp int64) (int64, error) {
	entry, ok, err := x.times.search(true, func(entries []byte) int { return countOlder(entries, timestamp) })
	if !ok {
		return x.base, err
	}
	return x.base + int64(binary.BigEndian.Uint32(entry[8:])) + 1, nil
}

// Verify checks both files against what was written to them.
func (x *Files) Verify() error {
	none := func([]byte) int { return 0 }
	_, _, offsetErr := x.offsets.search(true, none)
	_, _, timeErr := x.times.search(true, none)
	return errors.Join(offsetErr, timeErr)
}

// Close releases descriptors and mappings, without flushing. Lookups that need
// a file then fail with fs.ErrClosed.
func (x *Files) Close() {
	x.offsets.close()
	x.times.close()
}
