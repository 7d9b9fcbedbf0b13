package verify

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/klauspost/compress/zstd"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// streamBytes is the size of a request when an object is read from end to end.
const streamBytes = 4 << 20

// A source yields what one place holds of a range, in order: verified batches,
// and a gap for each stretch that it cannot supply. Either may reach beyond the
// range. Any other error is the last.
type source func(remote.Range) iter.Seq2[record.Batch, error]

// gap is offsets that a source cannot supply.
type gap remote.Range

func (g gap) Error() string { return fmt.Sprintf("offsets [%d, %d) cannot be read", g.Base, g.End) }

// merge yields a range from the first source, fills its gaps from the second,
// and so on. The gaps that it yields are those that no source fills.
func merge(r remote.Range, sources ...source) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		if r.Base >= r.End {
			return
		}
		if len(sources) == 0 {
			yield(nil, gap(r))
			return
		}
		at := r.Base
		for b, err := range sources[0](r) {
			g, isGap := errors.AsType[gap](err)
			switch {
			case isGap:
				for b, err := range merge(remote.Range{Base: max(g.Base, at), End: min(g.End, r.End)}, sources[1:]...) {
					if !yield(b, err) {
						return
					}
				}
				at = max(at, g.End)
			case err != nil:
				yield(nil, err)
				return
			case b.BaseOffset() >= r.End:
				return
			case b.EndOffset() > at:
				if at = b.EndOffset(); !yield(b, nil) {
					return
				}
			}
		}
	}
}

// firstBatch returns the base offset of the first batch, if there is any.
func firstBatch(batches iter.Seq2[record.Batch, error]) (base int64, ok bool, _ error) {
	for b, err := range batches {
		if err == nil {
			return b.BaseOffset(), true, nil
		}
		if _, isGap := errors.AsType[gap](err); !isGap {
			return 0, false, err
		}
	}
	return 0, false, nil
}

func (p *partition) fromDisk(r remote.Range) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		l := p.local
		if !l.usable() || l.contradicted.Load() {
			yield(nil, gap(r))
			return
		}
		// What lies below Compacted may hold records whose tombstones are gone.
		base, end := max(r.Base, l.Bounds().Start, p.view.Compacted), min(r.End, l.agreed)
		if base >= end {
			yield(nil, gap(r))
			return
		}
		if !yield(nil, gap{r.Base, base}) {
			return
		}
		for b, err := range l.Scan(base, end) {
			if d, ok := errors.AsType[*hot.DamageError](err); ok {
				err = gap{d.Base, d.End}
			}
			if !yield(b, err) {
				return
			}
		}
		yield(nil, gap{end, r.End})
	}
}

// fromTail has the runs that continue the manifest, and those of the same
// leader epochs that the tail has not let go of yet.
func (p *partition) fromTail(ctx context.Context) source {
	return func(r remote.Range) iter.Seq2[record.Batch, error] {
		return func(yield func(record.Batch, error) bool) {
			at := r.Base
			for _, run := range p.held {
				if run.End <= at || run.Base >= r.End || run.Base < p.view.Compacted || run.LeaderEpoch != p.epochs.At(run.End-1) {
					continue
				}
				data := make([]byte, run.Size)
				n, err := p.client.ReadAt(ctx, run.key, data, run.Position)
				if err != nil && !errors.Is(err, remote.ErrNotFound) {
					yield(nil, err)
					return
				}
				if !yield(nil, gap{at, run.Base}) {
					return
				}
				at = max(at, run.Base)
				whole := !run.Damaged && n == len(data)
				for b, err := range record.Batches(data[:n]) {
					// No CRC covers a batch's offset and epoch, so in a damaged run they have to fit.
					if err != nil || run.Damaged && (b.BaseOffset() > at || b.EndOffset() > run.End || b.LeaderEpoch() != run.LeaderEpoch) || b.Verify() != nil {
						whole = false
						break
					}
					if at = max(at, b.EndOffset()); !yield(b, nil) {
						return
					}
				}
				if whole {
					at = run.End
				}
			}
			yield(nil, gap{at, r.End})
		}
	}
}

func (p *partition) fromObject(ctx context.Context, s remote.Segment) source {
	return func(r remote.Range) iter.Seq2[record.Batch, error] {
		return func(yield func(record.Batch, error) bool) {
			for b, err := range remote.Scan(ctx, p.client, s) {
				if d, ok := errors.AsType[*remote.DamageError](err); ok {
					err = gap{d.Base, d.End}
				} else if errors.Is(err, remote.ErrNotFound) {
					err = gap(r)
				}
				if !yield(b, err) {
					return
				}
			}
		}
	}
}

// fromManifest has the segment objects.
func (p *partition) fromManifest(ctx context.Context) source {
	return func(r remote.Range) iter.Seq2[record.Batch, error] {
		return func(yield func(record.Batch, error) bool) {
			if !yield(nil, gap{r.Base, p.view.LogStart}) {
				return
			}
			for s, err := range p.view.Segments(ctx, r.Base) {
				if err != nil {
					yield(nil, err)
					return
				}
				for b, err := range p.fromObject(ctx, s)(remote.Range{Base: s.Base, End: s.End}) {
					if !yield(b, err) {
						return
					}
				}
			}
			yield(nil, gap{p.view.End, r.End})
		}
	}
}

// fromStream reads an object as the plain zstd stream that it is, for when its
// chunk table or its footer is damaged. A batch that skips offsets may have
// been moved by damage, so it ends the stream unless the chunks are known to be sound.
func (p *partition) fromStream(ctx context.Context, key string, base int64, sound bool) source {
	return func(r remote.Range) iter.Seq2[record.Batch, error] {
		return func(yield func(record.Batch, error) bool) {
			object := &objectReader{ctx: ctx, client: p.client, key: key}
			plain, err := zstd.NewReader(bufio.NewReaderSize(object, streamBytes), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*record.MaxBatchBytes))
			if err != nil {
				yield(nil, err)
				return
			}
			defer plain.Close()
			at, scanner := base, record.NewScanner(plain)
			for b, err := scanner.Next(); err == nil; b, err = scanner.Next() {
				if !sound && (b.BaseOffset() != at || b.LeaderEpoch() != p.epochs.At(at)) {
					break
				}
				if at = b.EndOffset(); !yield(b, nil) {
					return
				}
			}
			if object.err != nil && !errors.Is(object.err, remote.ErrNotFound) {
				yield(nil, object.err)
				return
			}
			yield(nil, gap{at, r.End})
		}
	}
}

// objectReader reads an object from its start. It keeps the bucket's error apart
// from what a decoder makes of it.
type objectReader struct {
	ctx    context.Context
	client *remote.Client
	key    string
	pos    int64
	err    error
}

func (r *objectReader) Read(dst []byte) (n int, _ error) {
	n, r.err = r.client.ReadAt(r.ctx, r.key, dst, r.pos)
	if r.pos += int64(n); n == 0 && r.err == nil {
		return 0, io.EOF
	}
	return n, r.err
}
