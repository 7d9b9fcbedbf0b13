package dump

import (
	"bytes"
	"encoding/binary"
	"errors"
	"regexp"
	"strconv"

	"github.com/tierlog/tierlog/hot"
)

// The sizes of Kafka's entries.
const (
	offsetEntryBytes = 8
	timeEntryBytes   = 12
)

var baseInName = regexp.MustCompile(`(\d{20})\.\w+$`)

func int32At(data []byte, at int) int32 { return int32(binary.BigEndian.Uint32(data[at:])) }
func int64At(data []byte, at int) int64 { return int64(binary.BigEndian.Uint64(data[at:])) }

// baseOf returns the base offset in a file's name, or 0.
func baseOf(name string) (base int64) {
	if match := baseInName.FindStringSubmatch(name); match != nil {
		base, _ = strconv.ParseInt(match[1], 10, 64) // too many digits give the greatest
	}
	return base
}

func (d *dumper) offsetIndex(name string, data []byte) error {
	base := baseOf(name)
	return d.index(data, offsetEntryBytes, func(e []byte) [2]int64 {
		offset, position := base+int64(int32At(e, 0)), int64(int32At(e, 4))
		d.line("entry", number("offset", offset), number("position", position))
		return [2]int64{offset, position}
	})
}

func (d *dumper) timeIndex(name string, data []byte) error {
	base := baseOf(name)
	return d.index(data, timeEntryBytes, func(e []byte) [2]int64 {
		timestamp, offset := int64At(e, 0), base+int64(int32At(e, 8))
		d.line("entry", millis("timestamp", timestamp), number("offset", offset))
		return [2]int64{timestamp, offset}
	})
}

// index prints entries whose two values never fall. The zeros with which Kafka
// fills an index in advance are not entries.
func (d *dumper) index(data []byte, width int, print func(entry []byte) [2]int64) error {
	used := len(bytes.TrimRight(data, "\x00"))
	var last [2]int64
	for at := 0; at < used && at+width <= len(data) && d.stopped() == nil; at += width {
		values := print(data[at:])
		if values[0] < last[0] || values[1] < last[1] {
			d.damage("this entry is out of order", number("position", at))
		}
		last = values
	}
	if rest := len(data) % width; rest > 0 {
		d.damage("the file ends inside an entry", number("position", len(data)-rest))
	}
	return d.stopped()
}

func (d *dumper) snapshot(_ string, data []byte) error {
	entries, err := hot.DecodeSnapshot(data)
	if errors.Is(err, hot.ErrNewer) {
		return err
	} else if err != nil {
		d.damage("it is cut short or fails its checksum", number("position", 0))
	}
	for _, e := range entries {
		d.line("producer", number("producer", e.Producer), number("producer_epoch", e.ProducerEpoch), number("last_sequence", e.LastSequence),
			number("last_offset", e.LastOffset), number("offset_delta", e.OffsetDelta), millis("timestamp", e.Timestamp))
	}
	return d.stopped()
}
