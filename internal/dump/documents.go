package dump

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"strings"

	"github.com/tierlog/tierlog/manifest"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// document prints a catalog, a node record, a manifest or a journal.
func (d *dumper) document(name string, data []byte) error {
	body, err := manifest.Unwrap(data)
	if errors.Is(err, manifest.ErrCorrupt) {
		d.damage(err.Error())
		body = bytes.TrimPrefix(data, []byte("\ufeff"))
	} else if err != nil {
		return err
	}
	return d.body(name, body)
}

// body prints JSON, or as text what ought to be.
func (d *dumper) body(name string, data []byte) error {
	var compact, indented bytes.Buffer
	if json.Compact(&compact, data) != nil {
		return d.text(name, data)
	}
	safe := escapeUnprintable(compact.String())
	if err := json.Indent(&indented, []byte(safe), "", "  "); err != nil {
		return err
	}
	d.line("content", field{name: "body", plain: indented.String(), json: safe})
	return nil
}

func (d *dumper) text(_ string, data []byte) error {
	for line := range strings.Lines(string(data)) {
		d.line("text", blob("line", []byte(strings.TrimSuffix(line, "\n"))))
	}
	return nil
}

func (d *dumper) page(name string, data []byte) error {
	var plain []byte
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(r, maxWholeBytes))
	}
	if err != nil {
		d.damage(err.Error())
		return d.text(name, plain)
	}
	return d.document(name, plain)
}

// checkpoint prints a partition's checkpoint or its mark. Each is two copies of
// a magic number, a version, a payload and a CRC.
func (d *dumper) checkpoint(name string, data []byte) error {
	const head, markSize = 6, 32
	var payload []byte
	for i, c := range [][]byte{data[:len(data)/2], data[len(data)/2:]} {
		n := len(c) - crc32.Size
		if n >= head && crc32.Checksum(c[:n], castagnoli) == binary.BigEndian.Uint32(c[n:]) {
			payload = c[head:n]
		} else {
			d.damage("one of its two copies fails its checksum", number("position", i*(len(data)/2)))
		}
	}
	switch {
	case payload == nil:
		return d.text(name, data)
	case len(payload) == markSize && !json.Valid(payload):
		d.line("synced", number("end", int64At(payload, 8)), number("bytes", int64At(payload, 16)), millis("first_append", int64At(payload, 24)))
		return nil
	}
	return d.body(name, payload)
}

func (d *dumper) watermark(_ string, data []byte) error {
	if len(data) != 8+crc32.Size || crc32.Checksum(data[:8], castagnoli) != binary.BigEndian.Uint32(data[8:]) {
		d.damage("it fails its checksum", blob("begins", data[:min(len(data), previewBytes)]))
		return nil
	}
	d.line("watermark", number("offset", int64At(data, 0)))
	return nil
}
