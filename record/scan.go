package record

import (
	"errors"
	"fmt"
	"io"
	"iter"
)

// Batches splits data into batches, which share its memory. It checks their
// headers, but not their CRCs. An error ends the sequence; for a batch that is
// cut short it wraps both [ErrCorrupt] and io.ErrUnexpectedEOF.
func Batches(data []byte) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		for rest := Batch(data); len(rest) > 0; {
			err := rest.CheckHeader()
			if len(rest) < HeaderSize || err == nil && len(rest) < rest.Size() {
				err = cutShort(len(rest))
			}
			if err != nil {
				yield(nil, err)
				return
			}
			size := rest.Size()
			if !yield(rest[:size:size], nil) {
				return
			}
			rest = rest[size:]
		}
	}
}

func cutShort(have int) error {
	return fmt.Errorf("%w: %w after %d bytes", ErrCorrupt, io.ErrUnexpectedEOF, have)
}

// scanBytes is the size of a Scanner's buffer until a batch needs more.
const scanBytes = 64 << 10

// Scanner reads batches from a stream. Its buffer grows with the bytes that
// arrive, never with a length that a header declares.
type Scanner struct {
	r      io.Reader
	buf    []byte
	unread []byte // A part of buf.
}

// NewScanner returns a Scanner that reads r, ahead of what it has returned.
func NewScanner(r io.Reader) *Scanner { return &Scanner{r: r} }

// Next returns the next batch, verified, and valid until the next call. It
// returns io.EOF if the stream ends between batches, and otherwise fails as
// [Batches] does. It never moves past a bad batch.
func (s *Scanner) Next() (Batch, error) {
	if err := s.fill(HeaderSize); err != nil {
		return nil, err
	}
	if err := Batch(s.unread).CheckHeader(); err != nil {
		return nil, err
	}
	size := Batch(s.unread).Size()
	if err := s.fill(size); err != nil {
		return nil, err
	}
	b := Batch(s.unread[:size:size])
	if err := b.checkBody(); err != nil {
		return nil, err
	}
	s.unread = s.unread[size:]
	return b, nil
}

// fill reads until there are n unread bytes.
func (s *Scanner) fill(n int) error {
	for len(s.unread) < n {
		if len(s.unread) == len(s.buf) {
			s.buf = make([]byte, max(scanBytes, min(2*len(s.buf), n+scanBytes)))
		}
		have := copy(s.buf, s.unread)
		got, err := io.ReadAtLeast(s.r, s.buf[have:], min(n, len(s.buf))-have)
		s.unread = s.buf[:have+got]
		switch {
		case err == nil:
		case err != io.EOF && err != io.ErrUnexpectedEOF:
			return err
		case len(s.unread) == 0 && errors.Is(err, io.EOF):
			return io.EOF
		default:
			return cutShort(len(s.unread))
		}
	}
	return nil
}
