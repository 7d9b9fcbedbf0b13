package retention

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/tierlog/tierlog/internal/vfs"
)

const (
	// blockHeaderBytes is a block's length and CRC.
	blockHeaderBytes = 8
	// maxSharedBytes bounds the prefix that a key borrows from the one before it.
	maxSharedBytes = 64
	spillReadBytes = 64 << 10
	// runEntries is how many entries of a spill are read at a time.
	runEntries = 64
)

// occurrence is one record that has a key.
type occurrence struct {
	// ordinal identifies the record. It is not negative, and a newer record has a higher one.
	ordinal   int64
	bytes     uint32
	tombstone bool
}

// entry is what a spill holds for a record.
type entry struct {
	key []byte
	occurrence
}

// withFlag returns n with one more bit, at the bottom.
func withFlag(n uint64, flag bool) uint64 {
	if flag {
		return n<<1 | 1
	}
	return n << 1
}

// scratch is where spills go once they outgrow their buffers.
type scratch struct {
	fs         vfs.FS
	dir        string
	blockBytes int
	files      int // made so far
	bytes      int64

	reader  *bufio.Reader
	block   []byte
	decoder spillDecoder
}

// newScratch returns a place for spills. It stays in memory if blockBytes is zero.
func newScratch(fs vfs.FS, dir string, blockBytes int) *scratch {
	if blockBytes == 0 {
		blockBytes = math.MaxInt
	}
	return &scratch{fs: fs, dir: dir, blockBytes: blockBytes}
}

// spill is a sequence of keys and their occurrences: checksummed blocks in a
// file, then a buffer. The zero value is empty.
type spill struct {
	name      string
	fileBytes int64
	buffer    []byte // room for a block header, then entries

	// Entries are stored as differences from the one before.
	prefix  []byte
	ordinal int64
}

func (s *spill) size() int64 { return s.fileBytes + int64(len(s.buffer)) }

func (sc *scratch) append(s *spill, key []byte, o occurrence) error {
	shared := 0
	for shared < min(len(key), len(s.prefix)) && key[shared] == s.prefix[shared] {
		shared++
	}
	b := s.buffer
	if len(b) == 0 {
		b = append(b, make([]byte, blockHeaderBytes)...)
	}
	b = append(b, byte(shared))
	b = binary.AppendUvarint(b, uint64(len(key)-shared))
	b = append(b, key[shared:]...)
	b = binary.AppendVarint(b, o.ordinal-s.ordinal)
	b = binary.AppendUvarint(b, withFlag(uint64(o.bytes), o.tombstone))
	sc.bytes += int64(len(b) - len(s.buffer))
	s.buffer, s.ordinal = b, o.ordinal
	s.prefix = append(s.prefix[:0], key[:min(len(key), maxSharedBytes)]...)
	if len(b) < sc.blockBytes {
		return nil
	}
	return sc.flush(s)
}

// flush moves the buffer to the file, which is open only meanwhile.
func (sc *scratch) flush(s *spill) error {
	if sc.files == 0 {
		if err := sc.fs.MkdirAll(sc.dir); err != nil {
			return err
		}
	}
	if s.name == "" {
		sc.files++
		s.name = filepath.Join(sc.dir, fmt.Sprintf("keys-%d", sc.files))
	}
	entries := s.buffer[blockHeaderBytes:]
	binary.BigEndian.PutUint32(s.buffer, uint32(len(entries)))
	binary.BigEndian.PutUint32(s.buffer[4:], crc32.ChecksumIEEE(entries))
	f, err := sc.fs.Open(s.name, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(s.buffer, s.fileBytes)
	s.fileBytes += int64(len(s.buffer))
	if s.buffer = s.buffer[:0]; cap(s.buffer) > 2*sc.blockBytes {
		s.buffer = nil
	}
	return errors.Join(err, f.Close())
}

// read calls visit for each run of at most runEntries in turn, until it returns
// false. The entries are valid during the call.
func (sc *scratch) read(s *spill, visit func([]entry) bool) error {
	d := &sc.decoder
	d.ordinal = 0
	if s.name != "" {
		f, err := sc.fs.Open(s.name, os.O_RDONLY)
		if err != nil {
			return err
		}
		defer f.Close()
		if sc.reader == nil {
			sc.reader = bufio.NewReaderSize(nil, spillReadBytes)
		}
		sc.reader.Reset(io.NewSectionReader(f, 0, s.fileBytes))
		for pos := int64(0); pos < s.fileBytes; pos += blockHeaderBytes + int64(len(sc.block)) {
			if err := sc.readBlock(s.fileBytes - pos); err != nil {
				return fmt.Errorf("scratch file %s, byte %d: %w", s.name, pos, err)
			}
			if !d.decode(sc.block, visit) {
				return nil
			}
		}
	}
	if len(s.buffer) > 0 {
		d.decode(s.buffer[blockHeaderBytes:], visit)
	}
	return nil
}

// errScratchDamaged stops a compaction: a flipped bit could make one key pass for another.
var errScratchDamaged = errors.New("the disk returned other bytes than were written")

func (sc *scratch) readBlock(left int64) error {
	var header [blockHeaderBytes]byte
	if _, err := io.ReadFull(sc.reader, header[:]); err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(header[:]))
	if size == 0 || int64(size) > left-blockHeaderBytes {
		return errScratchDamaged
	}
	sc.block = slices.Grow(sc.block[:0], size)[:size]
	if _, err := io.ReadFull(sc.reader, sc.block); err != nil {
		return err
	}
	if crc32.ChecksumIEEE(sc.block) != binary.BigEndian.Uint32(header[4:]) {
		return errScratchDamaged
	}
	return nil
}

// discard frees the spill's space and leaves it empty.
func (sc *scratch) discard(s *spill) (err error) {
	sc.bytes -= s.size()
	if s.name != "" {
		err = sc.fs.Remove(s.name)
	}
	*s = spill{}
	return err
}

// spillDecoder undoes the differences between a spill's entries.
type spillDecoder struct {
	run  [runEntries]entry
	keys []byte // of the run

	// Of the entry before the run.
	prefix  [maxSharedBytes]byte
	ordinal int64
}

// decode visits verified entries, and reports whether visit wants more.
func (d *spillDecoder) decode(b []byte, visit func([]entry) bool) bool {
	for len(b) > 0 {
		keys, key, count := d.keys[:0], d.prefix[:], 0
		for ; count < runEntries && len(b) > 0; count++ {
			size, n := binary.Uvarint(b[1:])
			at := len(keys)
			keys = append(append(keys, key[:b[0]]...), b[1+n:][:size]...)
			key, b = keys[at:], b[1+n:][size:]
			delta, n := binary.Varint(b)
			flags, m := binary.Uvarint(b[n:])
			b = b[n+m:]
			d.ordinal += delta
			d.run[count] = entry{key, occurrence{d.ordinal, uint32(flags >> 1), flags&1 != 0}}
		}
		d.keys = keys
		copy(d.prefix[:], key)
		if !visit(d.run[:count]) {
			return false
		}
	}
	return true
}
