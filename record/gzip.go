package record

import (
	"bytes"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
)

type gzipCoder struct{}

type gzipReader struct {
	gzip.Reader
	source bytes.Reader
}

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzipReader) }}
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(io.Discard) }}
)

func (gzipCoder) encode(dst, src []byte) ([]byte, error) {
	w := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(w)
	return writeThrough(w, dst, src)
}

func (gzipCoder) decode(dst, src []byte) ([]byte, error) {
	r := gzipReaders.Get().(*gzipReader)
	defer gzipReaders.Put(r)
	r.source.Reset(src)
	defer r.source.Reset(nil)
	if err := r.Reset(&r.source); err != nil {
		return nil, err
	}
	return readInto(dst, r)
}

func (gzipCoder) measure(src []byte) (int64, error) {
	r, err := gzip.NewReader(bytes.NewReader(src))
	if err != nil {
		return 0, err
	}
	return countBytes(r)
}
