package manifest

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

var (
	// ErrFormat means that a newer release wrote the document.
	ErrFormat = errors.New("unknown format version")
	// ErrCorrupt means that a document fails its checksum or contradicts itself.
	ErrCorrupt = errors.New("corrupt document")
	// ErrSuperseded means that a writer with a higher epoch has taken over. It is final.
	ErrSuperseded = errors.New("superseded by a newer writer")
)

const formatVersion = 1

// envelope wraps every document in the bucket.
type envelope struct {
	Format int `json:"format"`
	// Token makes the bytes of each commit unique. Stores derive versions from
	// content, and a writer whose reply was lost recognises its commit by its bytes.
	Token    string          `json:"token"`
	Checksum uint32          `json:"crc32c"`
	Body     json.RawMessage `json:"body"`
}

func checksum(token string, body []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	sum := crc32.Checksum(fmt.Appendf(nil, "%d %s ", formatVersion, token), table)
	return crc32.Update(sum, table, body)
}

// encode returns v as a document. No two calls return the same bytes.
func encode[T any](v T) ([]byte, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	token := rand.Text()
	// Marshalling an envelope would parse the body again.
	return fmt.Appendf(nil, `{"format":%d,"token":%q,"crc32c":%d,"body":%s}`, formatVersion, token, checksum(token, body), body), nil
}

// decode verifies a document and fills v from it. Errors wrap ErrFormat or
// ErrCorrupt; the caller adds the key. White space and a byte order mark are
// outside the checksum, so a document survives being opened in an editor.
func decode[T any](data []byte, v *T) error {
	var e envelope
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &e); err != nil {
		return corruptJSON(err)
	}
	var body bytes.Buffer
	intact := json.Compact(&body, e.Body) == nil && checksum(e.Token, body.Bytes()) == e.Checksum
	switch {
	case e.Format > formatVersion && !intact:
		return fmt.Errorf("%w %d: this release reads version %d, so upgrade tierlog", ErrFormat, e.Format, formatVersion)
	case e.Format != formatVersion:
		return fmt.Errorf("%w: the format version is missing or damaged", ErrCorrupt)
	case !intact:
		return fmt.Errorf("%w: checksum mismatch", ErrCorrupt)
	}
	if err := json.Unmarshal(body.Bytes(), v); err != nil {
		return corruptJSON(err)
	}
	return nil
}

func corruptJSON(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("%w at byte %d: %w", ErrCorrupt, syntax.Offset, err)
	}
	return fmt.Errorf("%w: %w", ErrCorrupt, err)
}
