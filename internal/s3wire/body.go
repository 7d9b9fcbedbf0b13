package s3wire

import (
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
	"sync"
)

type checksumBuffer [64 << 10]byte

var (
	checksumBuffers = sync.Pool{New: func() any { return new(checksumBuffer) }}
	castagnoli      = crc32.MakeTable(crc32.Castagnoli)
)

// Checksum returns the value of the x-amz-checksum-crc32c header for body, or ""
// if checksums are off. It leaves the position of body alone.
//
// The store checks this in place of a SHA-256 of the payload, at a small part of
// the cost. It goes in a header because many stores mistake a trailer for data.
func (t Target) Checksum(body *io.SectionReader) (string, error) {
	if !t.Checksums {
		return "", nil
	}
	buffer := checksumBuffers.Get().(*checksumBuffer)
	defer checksumBuffers.Put(buffer)
	hash := crc32.New(castagnoli)
	if _, err := io.CopyBuffer(hash, io.NewSectionReader(body, 0, body.Size()), buffer[:]); err != nil {
		return "", err
	}
	return base64.StdEncoding.EncodeToString(hash.Sum(nil)), nil
}

// Receipt packs what finishing an upload must repeat about a part.
func Receipt(checksum, etag string) string { return checksum + " " + etag }

// SplitReceipt undoes Receipt.
func SplitReceipt(receipt string) (checksum, etag string) {
	checksum, etag, _ = strings.Cut(receipt, " ")
	return checksum, etag
}

// Range returns the Range header of a Get, or "" for a whole object.
func Range(pos, n int64) string {
	switch {
	case n > 0:
		return fmt.Sprintf("bytes=%d-%d", pos, pos+n-1)
	case pos > 0:
		return fmt.Sprintf("bytes=%d-", pos)
	}
	return ""
}

// CheckRange fails unless a response with this Content-Range begins at pos. A
// server may ignore Range and send the whole object.
func CheckRange(contentRange string, pos int64) error {
	if contentRange == "" && pos == 0 || strings.HasPrefix(contentRange, fmt.Sprintf("bytes %d-", pos)) {
		return nil
	}
	return misconfigured("the store ignores Range: asked from byte %d, got the range %q", pos, contentRange)
}
