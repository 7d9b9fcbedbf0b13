// Package dump prints the files and objects that tierlog keeps, sound or not.
//
// It tells a file's kind from its name and its first bytes, and prints a line
// for each thing in it: as text that is safe for a terminal, or as JSON. Damage
// is one more line, after which it goes on with whatever can still be read.
package dump

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

// maxWholeBytes bounds the kinds of file that are read into memory whole.
const maxWholeBytes = 256 << 20

// Options say how to print.
type Options struct {
	JSON bool
	// Records adds the records of each batch.
	Records bool
}

// File is something to dump.
type File struct {
	// Name is a path or a key.
	Name string
	*io.SectionReader
}

type dumper struct {
	Options
	ctx context.Context
	out *bufio.Writer
	// err is the first failure to write.
	err     error
	damaged bool
}

// Dump prints a file to w, and reports whether it is damaged.
func Dump(ctx context.Context, w io.Writer, f File, o Options) (damaged bool, _ error) {
	head := make([]byte, min(f.Size(), 64))
	if _, err := io.ReadFull(io.NewSectionReader(f, 0, f.Size()), head); err != nil {
		return false, err
	}
	d := &dumper{Options: o, ctx: ctx, out: bufio.NewWriter(w)}
	k := recognise(f.Name, head)
	d.line("file", text("name", f.Name), word("kind", k.name), number("bytes", f.Size()))
	err := k.print(d, f)
	return d.damaged, errors.Join(err, d.out.Flush())
}

type kind struct {
	name  string
	print func(*dumper, File) error
}

// recognise trusts the name first, since the first bytes may be what is damaged.
func recognise(name string, head []byte) kind {
	var (
		log      = kind{"segment", (*dumper).log}
		object   = kind{"segment-object", (*dumper).object}
		tail     = kind{"tail-object", whole((*dumper).tail)}
		page     = kind{"manifest-page", whole((*dumper).page)}
		document = kind{"document", whole((*dumper).document)}
		sealed   = kind{"checkpoint", whole((*dumper).checkpoint)}
	)
	base, folder := filepath.Base(name), filepath.Base(filepath.Dir(name))
	begins := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch ending := filepath.Ext(base); {
	case ending == ".log":
		return log
	case ending == ".index":
		return kind{"offset-index", whole((*dumper).offsetIndex)}
	case ending == ".timeindex":
		return kind{"time-index", whole((*dumper).timeIndex)}
	case ending == ".snapshot":
		return kind{"producer-snapshot", whole((*dumper).snapshot)}
	case strings.Contains(base, ".log.zst"): // the names above may have it too, in their topic's
		return object
	case ending == ".json" || folder == "journal" || bytes.HasPrefix(bytes.TrimLeft(head, "\ufeff \t\r\n"), []byte("{")):
		return document
	case ending == ".checkpoint" || ending == ".synced" || begins("TLCP") || begins("TLSY"):
		return sealed
	case ending == ".metadata":
		return kind{"text", whole((*dumper).text)}
	case ending == ".watermark" || begins("TLWM"):
		return kind{"watermark", whole((*dumper).watermark)}
	case begins("TLTL") || strings.HasPrefix(base, "tail-") || filepath.Base(filepath.Dir(filepath.Dir(name))) == "tail":
		return tail
	case folder == "pages" || begins("\x1f\x8b"):
		return page
	case begins("\x28\xb5\x2f\xfd") || begins("\x57\x2a\x4d\x18"):
		return object
	}
	return kind{"unknown", (*dumper).log}
}

func whole(print func(d *dumper, name string, data []byte) error) func(*dumper, File) error {
	return func(d *dumper, f File) error {
		if f.Size() > maxWholeBytes {
			return fmt.Errorf("a file of this kind has at most %d bytes", maxWholeBytes)
		}
		data := make([]byte, f.Size())
		if _, err := io.ReadFull(f, data); err != nil {
			return err
		}
		return print(d, f.Name, data)
	}
}

// stopped returns why there is no point in going on, if so.
func (d *dumper) stopped() error {
	if d.err != nil {
		return d.err
	}
	return d.ctx.Err()
}

func (d *dumper) damage(problem string, where ...field) {
	d.damaged = true
	d.line("damage", append(where, text("problem", problem))...)
}
