package dump

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// field is a named value in both of its spellings.
type field struct {
	name, plain, json string
	// suffix is added to the name in JSON.
	suffix string
}

func number[N int | int16 | int32 | int64](name string, n N) field {
	digits := strconv.FormatInt(int64(n), 10)
	return field{name: name, plain: digits, json: digits}
}

func flag(name string, set bool) field {
	return field{name: name, plain: strconv.FormatBool(set), json: strconv.FormatBool(set)}
}

// word is for our own vocabulary, which needs no quotes.
func word(name, value string) field { return field{name: name, plain: value, json: quoteJSON(value)} }

func text(name, value string) field {
	return field{name: name, plain: strconv.Quote(value), json: quoteJSON(value)}
}

func millis(name string, ms int64) field {
	f := number(name, ms)
	if ms >= 0 {
		f.plain = time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
	}
	return f
}

// blob is a user's bytes. In JSON, those that are not UTF-8 go into a field
// whose name ends in _base64, as in the HTTP API.
func blob(name string, data []byte) field {
	if data == nil {
		return field{name: name, plain: "null", json: "null"}
	}
	f := text(name, string(data))
	if !utf8.Valid(data) {
		f.suffix, f.json = "_base64", quoteJSON(base64.StdEncoding.EncodeToString(data))
	}
	return f
}

var jsonEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// quoteJSON also escapes what JSON allows but a terminal would act on.
func quoteJSON(s string) string {
	return `"` + escapeUnprintable(jsonEscapes.Replace(s)) + `"`
}

func escapeUnprintable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// line prints one thing of a type.
func (d *dumper) line(what string, fields ...field) {
	var out strings.Builder
	if d.JSON {
		out.WriteString(`{"type":"` + what + `"`)
	} else {
		out.WriteString(what)
	}
	for _, f := range fields {
		if d.JSON {
			out.WriteString(`,"` + f.name + f.suffix + `":` + f.json)
		} else {
			out.WriteString(" " + f.name + "=" + f.plain)
		}
	}
	if d.JSON {
		out.WriteByte('}')
	}
	_, d.err = d.out.WriteString(out.String() + "\n")
}
