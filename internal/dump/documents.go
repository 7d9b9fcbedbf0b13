package dump

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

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

// checkpoint prints a partition's checkpoint or its mark.
func (d *dumper) checkpoint(name string, data []byte) error {
	s, err := hot.DecodeSealed("it", data)
	if err != nil {
		return err
	}
	for _, position := range s.Damaged {
		d.damage("one of its two copies fails its checksum", number("position", position))
	}
	switch {
	case s.Mark != nil:
		d.line("synced", number("end", s.Mark.End), number("bytes", s.Mark.Size), millis("first_append", s.Mark.FirstAppend))
		return nil
	case s.Checkpoint != nil:
		return d.body(name, s.Checkpoint)
	}
	return d.text(name, data)
}

func (d *dumper) watermark(_ string, data []byte) error {
	offset, err := tiering.DecodeWatermark(data)
	if errors.Is(err, hot.ErrUnreadable) {
		d.damage("it fails its checksum", blob("begins", data[:min(len(data), previewBytes)]))
		return nil
	} else if err != nil {
		return err
	}
	d.line("watermark", number("offset", offset))
	return nil
}
