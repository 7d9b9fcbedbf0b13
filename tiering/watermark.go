package tiering

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path/filepath"
	"sync/atomic"

	"github.com/tierlog/tierlog/internal/vfs"
)

// Watermark files tell a node that starts without the bucket how far the bucket
// had got. Each holds an offset and its CRC. Losing one, or finding an old one,
// only makes the node more careful until the bucket answers.
const (
	// shippedFile lets a topic with bucket durability be read.
	shippedFile = "shipped.watermark"
	// tieredFile lets segments be evicted.
	tieredFile = "tiered.watermark"
)

func (l *Log) loadWatermarks() {
	raise(&l.savedShipped, l.readWatermark(shippedFile))
	raise(&l.savedTiered, l.readWatermark(tieredFile))
	raise(&l.exposed, l.savedShipped.Load())
}

func (l *Log) readWatermark(name string) int64 {
	data, err := vfs.ReadFile(l.m.o.FS, filepath.Join(l.dir, name))
	if err != nil || len(data) != 12 || crc32.Checksum(data[:8], castagnoli) != binary.BigEndian.Uint32(data[8:]) {
		return 0
	}
	return int64(binary.BigEndian.Uint64(data))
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
	data := binary.BigEndian.AppendUint64(nil, uint64(offset))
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
