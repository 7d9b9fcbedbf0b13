package index

import (
	"math"

	"github.com/tierlog/tierlog/record"
)

// maxBuiltEntries bounds a Builder's offset index. It covers a 2 GiB log at
// Kafka's default interval.
const maxBuiltEntries = 1 << 19

// Builder builds the bytes of a log's .index and .timeindex files in memory.
// The indexes are sparse, so it simply stops adding entries where Kafka's
// 32-bit fields or its own bound run out.
type Builder struct {
	base, interval int64
	offsets, times []byte

	size      int64 // bytes of log seen
	indexedAt int64 // position of the last batch that got an entry

	peak        Peak
	indexedTime int64 // timestamp of the last time entry
}

// NewBuilder returns a Builder for a log whose base offset is base, with an
// entry whenever more than interval bytes have passed since the last.
func NewBuilder(base, interval int64) *Builder {
	return &Builder{base: base, interval: interval, peak: Peak{Timestamp: -1}, indexedTime: -1}
}

// Add notes the next batch of the log. It needs only the batch's header.
func (b *Builder) Add(batch record.Batch) {
	position, last := b.size, batch.EndOffset()-1
	b.size += int64(batch.Size())
	if position > math.MaxInt32 || last-b.base > math.MaxInt32 {
		return
	}
	if ts := batch.MaxTimestamp(); ts > b.peak.Timestamp {
		b.peak = Peak{Timestamp: ts, Offset: last}
	}
	if position-b.indexedAt > b.interval && len(b.offsets) < offsetWidth*maxBuiltEntries {
		b.indexedAt = position
		b.offsets = Location{LastOffset: last, Position: position}.appendEntry(b.offsets, b.base)
		b.indexTime()
	}
}

// Finish returns the two indexes. As in a segment that Kafka has rolled, the
// last time entry holds the log's greatest timestamp.
func (b *Builder) Finish() (offsets, times []byte) {
	b.indexTime()
	return b.offsets, b.times
}

func (b *Builder) indexTime() {
	if b.peak.Timestamp > b.indexedTime {
		b.indexedTime = b.peak.Timestamp
		b.times = b.peak.appendEntry(b.times, b.base)
	}
}
