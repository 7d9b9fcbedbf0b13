package hot

import "sort"

// maxRecentBorders bounds the batch borders that a log remembers at its end.
const maxRecentBorders = 128

// borders lists the borders of the active segment's newest batches, which follow
// each other without gaps. It lets readers near the end do without any I/O.
type borders []relativeBorder

type relativeBorder struct{ offset, pos uint32 }

// add notes a batch, with offsets relative to its segment's base.
func (bs *borders) add(base, end, pos, size int64) {
	b, start := *bs, relativeBorder{uint32(base), uint32(pos)}
	if len(b) == 0 || b[len(b)-1] != start {
		b = append(b[:0], start)
	}
	if len(b) == maxRecentBorders {
		b = b[:copy(b, b[maxRecentBorders/4:])]
	}
	*bs = append(b, relativeBorder{uint32(end), uint32(pos + size)})
}

// find answers a read whose offset is below limit, if its first batch is listed.
func (bs borders) find(segmentBase, offset, limit, maxBytes int64) (region, bool) {
	at := func(i int) border { return border{segmentBase + int64(bs[i].offset), int64(bs[i].pos)} }
	second := sort.Search(len(bs), func(i int) bool { return at(i).offset > offset })
	if second == 0 || second == len(bs) {
		return region{}, false
	}
	from := at(second - 1)
	more := sort.Search(len(bs)-second-1, func(i int) bool {
		return at(second+i).offset >= limit || at(second+i+1).pos-from.pos > maxBytes
	})
	return region{from, at(second + more)}, true
}
