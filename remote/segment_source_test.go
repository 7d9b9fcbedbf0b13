package remote_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

func sourceOf(log []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(log), 0, int64(len(log)))
}

func TestSourceChangesThePartsAndNotTheObject(t *testing.T) {
	b := newSegmentBed(t)
	batches := b.plain(0, 110, 300_000)
	batches = append(batches, b.text(record.None, 110, 200)...)
	log := []byte(slices.Concat(batches...))
	want := b.store.Bytes(b.put("p", remote.WriterOptions{}, batches).Key)

	for name, c := range map[string]struct{ sourceBytes, parts int }{
		"all":                        {len(log), 2},
		"the first part and no more": {17 << 20, 2},
		"some of the first part":     {7 << 20, 3},
		"nothing":                    {0, 7},
	} {
		b := newSegmentBed(t)
		s := b.put("p", remote.WriterOptions{Source: sourceOf(log[:c.sourceBytes])}, batches)
		if parts := b.store.Count(membucket.PutPart); !bytes.Equal(b.store.Bytes(s.Key), want) || parts != c.parts {
			t.Errorf("with %s in the source: the object differs, or took %d parts and not %d", name, parts, c.parts)
		}
	}
}

func TestSourceThatChangesFailsTheUpload(t *testing.T) {
	for _, count := range []int{3, 20} { // one request, and parts
		b := newSegmentBed(t)
		batches := b.plain(0, count, 1<<20)
		write := func(forgetAt int) error {
			log := []byte(slices.Concat(batches...))
			log[len(log)-1000] ^= 1
			w := remote.NewSegmentWriter(t.Context(), b.client, "p/object", remote.WriterOptions{Source: sourceOf(log)})
			var err error
			for i, batch := range batches {
				if i == forgetAt {
					w.ForgetSource()
				}
				err = errors.Join(err, w.Add(batch))
			}
			_, finished := w.Finish(remote.Trailer{End: int64(count)})
			return errors.Join(err, finished)
		}
		if err := write(-1); err == nil || !strings.Contains(err.Error(), "changed since it was verified") {
			t.Errorf("%d MiB: got the error %v", count, err)
		}
		if len(b.store.Keys())+b.store.Uploads() != 0 {
			t.Errorf("%d MiB: left %q and %d uploads", count, b.store.Keys(), b.store.Uploads())
		}
		b.must(write(count - 1))
	}
}
