package tiering

import (
	"encoding/binary"
	"hash/crc32"
	"path/filepath"

	"github.com/tierlog/tierlog/internal/vfs"
)

// The watermark file lets a topic with bucket durability be read after a start
// without the bucket. It holds an offset that the bucket had reached and its
// CRC. Losing it, or finding an old one, only hides records until the bucket answers.
const watermarkName = "watermark"

func (l *Log) loadWatermark() {
	data, err := vfs.ReadFile(l.m.o.FS, filepath.Join(l.dir, watermarkName))
	if err == nil && len(data) == 12 && crc32.Checksum(data[:8], castagnoli) == binary.BigEndian.Uint32(data[8:]) {
		l.savedWatermark.Store(int64(binary.BigEndian.Uint64(data)))
		raise(&l.exposed, l.savedWatermark.Load())
	}
}

func (l *Log) saveWatermark() error {
	shipped := l.shipped.Load()
	if !l.bucketDurable() || shipped <= l.savedWatermark.Load() {
		return nil
	}
	l.savedWatermark.Store(shipped)
	data := binary.BigEndian.AppendUint64(nil, uint64(shipped))
	data = binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
	return vfs.WriteFile(l.m.o.FS, filepath.Join(l.dir, watermarkName), data)
}
