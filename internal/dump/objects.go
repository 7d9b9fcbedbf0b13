package dump

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// maxSalvageBytes bounds the log that is unpacked from an object without a
// usable table. No segment is larger.
const maxSalvageBytes = 2 << 30

func (d *dumper) object(f File) error {
	file, err := remote.OpenSegmentFile(f.Name, f, f.Size())
	if damage, ok := errors.AsType[*remote.DamageError](err); ok {
		d.objectDamage(damage)
		return d.salvage(f)
	} else if err != nil {
		return err
	}
	s := file.Segment
	d.line("segment", number("base", s.Base), number("end", s.End), number("records", s.Records), number("tombstones", s.Tombstones),
		number("log_bytes", s.LogBytes), millis("max_timestamp", s.MaxTimestamp), millis("first_append", s.FirstAppend), millis("last_append", s.LastAppend))
	for _, e := range file.Epochs {
		d.line("epoch", number("epoch", e.Epoch), number("offset", e.Offset))
	}
	for b, err := range file.Batches() {
		if damage, ok := errors.AsType[*remote.DamageError](err); ok {
			if d.objectDamage(damage); !damage.Recorded && damage.Position == s.TableAt {
				return d.salvage(f)
			}
		} else if err != nil {
			return err
		} else if err := d.batch(b); err != nil {
			return err
		}
	}
	return nil
}

func (d *dumper) objectDamage(e *remote.DamageError) {
	if e.Recorded {
		d.damage("these offsets were lost before the object was written", number("base", e.Base), number("end", e.End))
		return
	}
	where := []field{number("position", e.Position)}
	if e.Base < e.End {
		where = append(where, number("base", e.Base), number("end", e.End))
	}
	d.damage(e.Reason, where...)
}

// salvage reads an object as the plain zstd stream that it is. Positions are then those in its log.
func (d *dumper) salvage(f File) error {
	plain, err := zstd.NewReader(io.NewSectionReader(f, 0, f.Size()), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*record.MaxBatchBytes))
	if err != nil {
		return err
	}
	defer plain.Close()
	scratch, err := Scratch()
	if err != nil {
		return err
	}
	defer scratch.Close()
	size, unpackErr := io.Copy(scratch, io.LimitReader(plain, maxSalvageBytes))
	if _, ours := errors.AsType[*os.PathError](unpackErr); ours {
		return unpackErr
	}
	d.line("salvage", number("log_bytes", size))
	if err := d.batches(io.NewSectionReader(scratch, 0, size), 0); err != nil {
		return err
	}
	if unpackErr != nil {
		d.damage("the stream ends here: "+unpackErr.Error(), number("position", size))
	}
	return nil
}

// Scratch returns a temporary file that has no name, so that nothing is left of it.
func Scratch() (*os.File, error) {
	f, err := os.CreateTemp("", "tierlog-dump-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (d *dumper) tail(_ string, data []byte) error {
	object := io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	runs, err := tiering.DecodeTail(data)
	if errors.Is(err, tiering.ErrTailDamaged) {
		d.damage("the table cannot be read, so the partitions of these batches are not known", number("position", 0))
		return d.batches(object, 0)
	} else if err != nil {
		return err
	}
	if len(runs) == 0 {
		d.line("seal")
	}
	for _, r := range runs {
		d.line("run", word("topic_id", r.Topic.String()), number("partition", r.Number), number("log_start", r.LogStart),
			number("base", r.Base), number("end", r.End), number("epoch", r.LeaderEpoch), number("position", r.Position), number("bytes", r.Size))
		if r.Damaged {
			d.damage("the run is cut short or fails its checksum", number("position", r.Position), number("base", r.Base), number("end", r.End))
		}
		if err := d.batches(io.NewSectionReader(object, r.Position, max(min(r.Size, object.Size()-r.Position), 0)), r.Position); err != nil {
			return err
		}
	}
	return nil
}
