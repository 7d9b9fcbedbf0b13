package cli

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"slices"
)

const (
	// pieceBytes and pieceLines are the size of request that produce aims for.
	pieceBytes = 1 << 20
	pieceLines = 20_000
	// maxPieceBytes bounds a line, or an input that is sent whole.
	maxPieceBytes = 256 << 20
	// blockBytes is the size of one read, and blocksAhead of them may wait while a piece is sent.
	blockBytes, blocksAhead = 64 << 10, pieceBytes / blockBytes
)

// A piece is the body of one request.
type piece struct {
	body        []byte
	linesBefore int
}

// pieces cuts input at line ends, or not at all. Lines are yielded as soon as
// the input pauses, so a slow writer's go out one by one and a fast one's in
// bulk. An empty input is one empty piece.
func pieces(ctx context.Context, input io.Reader, byLine bool) iter.Seq2[piece, error] {
	return func(yield func(piece, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		blocks := readAhead(ctx, input)
		var pending []byte
		lines := 0
		emit := func(n, count int) bool {
			p := piece{pending[:n], lines}
			// The server drops one byte order mark from a body. In mid-file, the mark is data.
			if lines > 0 && bytes.HasPrefix(p.body, []byte("\ufeff")) {
				p.body = slices.Concat([]byte("\ufeff"), p.body)
			}
			pending, lines = pending[n:], lines+count
			return yield(p, nil)
		}
		for whole := 0; ; { // pending[:whole] holds whole lines
			var b block
			select {
			case b = <-blocks:
			case <-ctx.Done():
				b.err = ctx.Err()
			}
			if last := bytes.LastIndexByte(b.data, '\n'); byLine && last >= 0 {
				whole = len(pending) + last + 1
			}
			pending = append(pending, b.data...)
			for whole > 0 && (whole >= pieceBytes || len(blocks) == 0 || b.err != nil) {
				n, count := firstLines(pending[:whole])
				if whole -= n; !emit(n, count) {
					return
				}
			}
			switch {
			case len(pending) > maxPieceBytes:
				yield(piece{}, usagef("more than %s would go into one request", formatBytes(maxPieceBytes)))
			case errors.Is(b.err, io.EOF):
				if len(pending) > 0 || lines == 0 {
					emit(len(pending), 0)
				}
			case b.err != nil:
				yield(piece{}, b.err)
			default:
				continue
			}
			return
		}
	}
}

// firstLines measures the lines that make one piece.
func firstLines(text []byte) (n, count int) {
	for line := range bytes.Lines(text) {
		if n, count = n+len(line), count+1; n >= pieceBytes || count == pieceLines {
			break
		}
	}
	return n, count
}

type block struct {
	data []byte
	err  error
}

// readAhead reads in the background, since a read of a terminal or a pipe cannot be cancelled.
func readAhead(ctx context.Context, input io.Reader) <-chan block {
	blocks := make(chan block, blocksAhead)
	go func() {
		buffer := make([]byte, blockBytes)
		for err := error(nil); err == nil; {
			var n int
			n, err = input.Read(buffer)
			select {
			case blocks <- block{bytes.Clone(buffer[:n]), err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return blocks
}
