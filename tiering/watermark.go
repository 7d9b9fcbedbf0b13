package tiering

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"sync/atomic"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/vfs"
)

// Watermark files tell a node that starts without the bucket how far the bucket
// had got. Losing one, or finding an old one, only makes the node more careful
// until the bucket answers. The layout is described in docs/formats/store.md.
const (
	// shippedFile lets a topic with bucket durability be read.
	shippedFile = "shipped.watermark"
	// tieredFile lets segments be evicted.
	tieredFile = "tiered.watermark"

	watermarkMagic   = "TLWM"
	watermarkVersion = 1
	watermarkHead    = len(watermarkMagic) + 2
)

// DecodeWatermark returns the offset in a watermark file. It fails with
// hot.ErrUnreadable or hot.ErrNewer.
func DecodeWatermark(data []byte) (int64, error) {
	n := len(data) - crc32.Size
	if n < watermarkHead || !bytes.HasPrefix(data, []byte(watermarkMagic)) || crc32.Checksum(data[:n], castagnoli) != binary.BigEndian.Uint32(data[n:]) {
		return 0, hot.ErrUnreadable
	}
	if version := binary.BigEndian.Uint16(data[len(watermarkMagic):]); version != watermarkVersion {
		return 0, fmt.Errorf("%w: the watermark has format version %d and this tierlog reads version %d; upgrade tierlog", hot.ErrNewer, version, watermarkVersion)
	}
	if n != watermarkHead+8 {
		return 0, hot.ErrUnreadable
	}
	return int64(binary.BigEndian.Uint64(data[watermarkHead:])), nil
}

// ReadWatermarks returns the offsets in a partition's directory, with 0 for one
// that cannot be read. It fails only with hot.ErrNewer.
func ReadWatermarks(fsys vfs.FS, dir string) (shipped, tiered int64, _ error) {
	var offsets [2]int64
	for i, name := range []string{shippedFile, tieredFile} {
		name = filepath.Join(dir, name)
		data, err := vfs.ReadFile(fsys, name)
		if err == nil {
			offsets[i], err = DecodeWatermark(data)
		}
		if errors.Is(err, hot.ErrNewer) {
			return 0, 0, fmt.Errorf("%s: %w", name, err)
		}
	}
	return offsets[0], offsets[1], nil
}

func (l *Log) loadWatermarks() {
	shipped, tiered, _ := ReadWatermarks(l.m.o.FS, l.dir) // openLocal has refused a newer one
	raise(&l.savedTiered, tiered)
	if !l.m.o.Cluster {
		raise(&l.savedShipped, shipped)
		raise(&l.exposed, l.savedShipped.Load())
	}
}

func (l *Log) saveWatermarks() (err error) {
	if l.bucketDurable() {
		err = l.writeWatermark(shippedFile, &l.savedShipped, l.shipped.Load())
	}
	if tiered := l.tieredEnd(); tiered > l.local.Load().Bounds().Start {
		err = errors.Join(err, l.writeWatermark(tieredFile, &l.savedTiered, tiered))
	}
	return err
}

func (l *Log) writeWatermark(name string, saved *atomic.Int64, offset int64) error {
	if saved.Load() >= offset {
		return nil
	}
	saved.Store(offset)
	data := binary.BigEndian.AppendUint16([]byte(watermarkMagic), watermarkVersion)
	data = binary.BigEndian.AppendUint64(data, uint64(offset))
	data = binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
	return vfs.WriteFile(l.m.o.FS, filepath.Join(l.dir, name), data)
}

// tieredEnd returns an offset that the manifest is known to have reached.
func (l *Log) tieredEnd() int64 {
	if v := l.view(); v != nil {
		return v.End
	}
	if l.follower != nil {
		return max(l.follower.tiered.Load(), l.savedTiered.Load())
	}
	return l.savedTiered.Load()
}
