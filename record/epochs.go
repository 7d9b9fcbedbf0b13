package record

import (
	"slices"
	"sort"
)

// EpochStart is the offset at which a leader epoch began.
type EpochStart struct {
	Epoch  int32 `json:"epoch"`
	Offset int64 `json:"offset"`
}

// Epochs is a log's history of leader epochs. Epochs rise and offsets never
// fall. Values are shared freely, so none is ever changed.
type Epochs []EpochStart

// after returns the index of the first entry that begins above offset.
func (e Epochs) after(offset int64) int {
	return sort.Search(len(e), func(i int) bool { return e[i].Offset > offset })
}

// At returns the epoch of offset, or -1 if that lies before the history.
func (e Epochs) At(offset int64) int32 {
	if i := e.after(offset); i > 0 {
		return e[i-1].Epoch
	}
	return -1
}

// EndOf answers as Kafka's OffsetForLeaderEpoch does. It returns the greatest
// epoch that is at most the one asked for, or that one if there is none, and
// the offset where the next epoch begins, or logEnd if none does.
func (e Epochs) EndOf(epoch int32, logEnd int64) (int32, int64) {
	next := sort.Search(len(e), func(i int) bool { return e[i].Epoch > epoch })
	if next > 0 {
		epoch = e[next-1].Epoch
	}
	if next == len(e) {
		return epoch, logEnd
	}
	return epoch, e[next].Offset
}

// Between returns the entries that cover [base, end). The first may begin below base.
func (e Epochs) Between(base, end int64) Epochs {
	if base >= end {
		return nil
	}
	return slices.Clip(e[max(e.after(base)-1, 0):e.after(end-1)])
}

// Extend returns a copy of e with the entries of more that have higher epochs.
// Such an entry replaces those that begin above it.
func (e Epochs) Extend(more Epochs) Epochs {
	all := slices.Clone(e)
	for _, next := range more {
		if len(all) == 0 || next.Epoch > all[len(all)-1].Epoch {
			all = append(all[:all.after(next.Offset)], next)
		}
	}
	return all
}

// Diverge returns the first offset in [base, end) to which the two histories
// give different epochs, or end. Offsets that either does not know agree.
func (e Epochs) Diverge(other Epochs, base, end int64) int64 {
	for offset := base; offset < end; offset = min(e.nextStart(offset, end), other.nextStart(offset, end)) {
		if a, b := e.At(offset), other.At(offset); a != b && a >= 0 && b >= 0 {
			return offset
		}
	}
	return end
}

// nextStart returns the first offset above offset at which an epoch begins, or none.
func (e Epochs) nextStart(offset, none int64) int64 {
	if i := e.after(offset); i < len(e) {
		return e[i].Offset
	}
	return none
}
