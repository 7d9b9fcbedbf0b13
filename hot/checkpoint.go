package hot

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

const (
	checkpointName  = "tierlog.checkpoint"
	checkpointMagic = "TLCP"
	markName        = "tierlog.synced"
	markMagic       = "TLSY"
	markSize        = 32
)

// checkpoint describes a prefix of the log that is wholly on disk.
type checkpoint struct {
	ID        uint64         `json:"id"` // random; ties a mark to this checkpoint
	TopicID   []byte         `json:"topic_id"`
	LogStart  int64          `json:"log_start"`
	Tenure    int64          `json:"tenure"`
	LostEnd   int64          `json:"lost_end,omitempty"`
	Epochs    record.Epochs  `json:"epochs"`
	Producers []byte         `json:"producers,omitempty"` // a snapshot at the last segment's end
	Segments  []savedSegment `json:"segments"`
	// Cut is set while a truncation or reset is under way: whatever the
	// checkpoint does not describe is to be removed, not recovered.
	Cut bool `json:"cut,omitempty"`
	// Aside says that the cut is a truncation: the segments from its end on are to be set aside.
	Aside bool `json:"aside,omitempty"`
}

type savedSegment struct {
	Base int64 `json:"base"`
	summary
	Index index.State `json:"index"`
}

func (c *checkpoint) last() *savedSegment { return &c.Segments[len(c.Segments)-1] }

// capture describes the log as it is. The caller holds mu.
func (l *Log) capture() *checkpoint {
	list := l.list()
	// The epoch of the record before the first is what a reader there presents.
	floor := min(l.logStart.Load(), list[0].base) - 1
	for len(l.epochs) > 1 && l.epochs[1].Offset <= floor {
		l.epochs = l.epochs[1:]
	}
	c := &checkpoint{
		TopicID: l.topicID[:], LogStart: l.logStart.Load(), Tenure: l.tenure, LostEnd: l.lostEnd,
		Epochs: l.epochs, Producers: l.producers.encode(time.Now().UnixMilli()),
	}
	c.describe(list)
	return c
}

// describe sets the checkpoint's segments. The caller holds mu.
func (c *checkpoint) describe(list []*segment) {
	c.Segments = make([]savedSegment, len(list))
	for i, s := range list {
		c.Segments[i] = savedSegment{Base: s.base, summary: s.summary, Index: s.index.State()}
	}
}

// saveWithSegments writes what the segments still hold in memory, and then c.
func (l *Log) saveWithSegments(c *checkpoint, list []*segment) error {
	for i, s := range list {
		l.mu.Lock()
		indexes, snapshot := s.index, s.snapshot
		l.mu.Unlock()
		l.flushIndex(indexes, i < len(list)-1)
		if snapshot != nil {
			if err := l.saveSnapshot(s, snapshot); err != nil {
				return noSpace(err)
			}
		}
	}
	return l.save(c)
}

// save replaces the checkpoint. The caller has the flushing turn.
func (l *Log) save(c *checkpoint) error {
	var id [8]byte
	rand.Read(id[:])
	c.ID = binary.BigEndian.Uint64(id[:])
	payload, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if err := vfs.WriteFile(l.shared.FS, filepath.Join(l.dir, checkpointName), seal(nil, checkpointMagic, payload)); err != nil {
		return noSpace(err)
	}
	l.checkpointID, l.checkpointEnd = c.ID, c.last().End
	return nil
}

// readCheckpoint also reports whether the file's first copy was sound.
func readCheckpoint(fsys vfs.FS, dir string) (*checkpoint, bool, error) {
	name := filepath.Join(dir, checkpointName)
	data, err := vfs.ReadFile(fsys, name)
	if err != nil {
		return nil, false, err
	}
	payload, sound, err := unseal(name, checkpointMagic, data)
	if err != nil {
		return nil, false, err
	}
	c := new(checkpoint)
	if err := json.Unmarshal(payload, c); err != nil || len(c.Segments) == 0 || len(c.TopicID) != topicIDSize {
		return nil, false, fmt.Errorf("%w: %s is not a checkpoint", ErrFormat, name)
	}
	return c, sound, nil
}

// mark says how far a checkpoint's last segment has been synced since. It is
// written after each fsync and is not synced itself: an old one is still true.
type mark struct {
	checkpoint             uint64
	end, size, firstAppend int64
}

// saveMark only reports a failure, since the records are safe without it. The caller has the flushing turn.
func (l *Log) saveMark(m mark) {
	var payload [markSize]byte
	for i, v := range [...]uint64{m.checkpoint, uint64(m.end), uint64(m.size), uint64(m.firstAppend)} {
		binary.BigEndian.PutUint64(payload[8*i:], v)
	}
	l.markBuf = seal(l.markBuf, markMagic, payload[:])
	f, err := l.markFile.Acquire()
	if errors.Is(err, fs.ErrNotExist) {
		if err = l.touch(filepath.Join(l.dir, markName)); err == nil {
			f, err = l.markFile.Acquire()
		}
	}
	if err == nil {
		_, err = f.WriteAt(l.markBuf, 0)
		l.markFile.Release()
	}
	if err != nil {
		l.shared.Logger.Debug("synced point not recorded", "dir", l.dir, "err", err)
	}
}

// readMark returns the furthest point of c's last segment that is known to have been synced.
func (l *Log) readMark(c *checkpoint) (mark, error) {
	last := c.last()
	saved := mark{checkpoint: c.ID, end: last.End, size: last.Size, firstAppend: last.FirstAppend}
	name := filepath.Join(l.dir, markName)
	data, err := vfs.ReadFile(l.shared.FS, name)
	if err == nil {
		data, _, err = unseal(name, markMagic, data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrUnreadable) {
		return mark{}, err
	}
	if len(data) != markSize || binary.BigEndian.Uint64(data) != c.ID {
		return saved, nil
	}
	return decodeMark(data), nil
}

func decodeMark(payload []byte) mark {
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(payload[8*i:])) }
	return mark{checkpoint: uint64(field(0)), end: field(1), size: field(2), firstAppend: field(3)}
}
