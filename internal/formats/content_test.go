package formats

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"reflect"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// What every fixture holds. Changing any of this would disown the fixtures that exist.
const (
	// events has batches in every codec from one idempotent producer, and enough objects for a page.
	events       = "events"
	eventBatches = 61
	batchRecords = 3
	eventsStart  = 2
	producer     = 7

	// state is compacted. Its keys take turns, and the last record deletes one.
	state        = "state"
	stateRecords = 22
	stateKeys    = 4

	group          = "readers"
	groupOffset    = 17
	groupMetadata  = "a note"
	firstTimestamp = 946_684_800_000
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func event(offset int64) record.Record {
	return record.Record{
		Offset: offset, Timestamp: firstTimestamp + offset, Key: fmt.Appendf(nil, "key %d", offset), Value: fmt.Appendf(nil, "event %040d", offset),
		Headers: []record.Header{{Key: "source", Value: []byte{0xff, byte(offset)}}},
	}
}

func eventBatch(t *testing.T, n int64) record.Batch {
	records := make([]record.Record, batchRecords)
	for i := range records {
		records[i] = event(n*batchRecords + int64(i))
	}
	b, err := record.Build(record.Codec(n%int64(record.Zstd+1)), records)
	succeed(t, err)
	// The positions are those of docs/formats/batch.md.
	binary.BigEndian.PutUint64(b[43:], producer)
	binary.BigEndian.PutUint16(b[51:], 0)
	binary.BigEndian.PutUint32(b[53:], uint32(n*batchRecords))
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], castagnoli))
	return b
}

func change(offset int64) record.Record {
	r := record.Record{Offset: offset, Timestamp: firstTimestamp + offset, Key: fmt.Appendf(nil, "key %d", offset%stateKeys)}
	if offset < stateRecords-1 {
		r.Value = fmt.Appendf(nil, "state %0150d", offset)
	}
	return r
}

// read returns the offsets of a log's records, after comparing each with what want makes of its offset.
func (s *store) read(log *tiering.Log, from int64, want func(int64) record.Record) (offsets []int64, _ error) {
	for r, err := range log.Records(s.t.Context(), tiering.Query{From: from, Epoch: -1, To: -1}) {
		if err != nil {
			return offsets, err
		}
		w := want(r.Offset)
		if w.Epoch = r.Epoch; len(r.Headers) == 0 {
			r.Headers = nil
		}
		if r.Epoch < 1 || !reflect.DeepEqual(r, w) {
			return offsets, fmt.Errorf("read %+v, want %+v", r, w)
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets, nil
}

// check reads all that a fixture holds.
func (s *store) check() error {
	ctx, log := s.t.Context(), s.log(events)
	offsets, err := s.read(log, eventsStart, event)
	if err != nil {
		return err
	}
	if b, err := log.Bounds(ctx); err != nil || b.Start != eventsStart || len(offsets) != eventBatches*batchRecords-eventsStart {
		return fmt.Errorf("%s has %d records within %+v: %w", events, len(offsets), b, err)
	}
	for _, offset := range offsets {
		if r, _, err := log.Latest(ctx, event(offset).Key); err != nil || r.Offset != offset {
			return fmt.Errorf("the key of offset %d is found at %d: %w", offset, r.Offset, err)
		}
		if r, _, err := log.OffsetForTime(ctx, event(offset).Timestamp); err != nil || r.Offset != offset {
			return fmt.Errorf("the time of offset %d is found at %d: %w", offset, r.Offset, err)
		}
	}

	if offsets, err = s.read(s.log(state), 0, change); err != nil {
		return err
	}
	if have := fmt.Sprint(offsets); len(offsets) > stateRecords/2 || !strings.HasSuffix(have, "18 19 20 21]") {
		return fmt.Errorf("%s has offsets %s, want the last of each key and few others", state, have)
	}

	commits, err := s.offsets().Fetch(ctx, group)
	if err != nil || len(commits) != 1 || commits[0].Topic != events || commits[0].Offset != groupOffset || commits[0].Metadata != groupMetadata {
		return fmt.Errorf("the group has %+v: %w", commits, err)
	}
	return nil
}
