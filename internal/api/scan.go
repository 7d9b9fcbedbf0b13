package api

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tierlog/tierlog/record"
)

// scanRecord reads a line of text fields laid out as AppendJSON lays them out,
// several times faster than encoding/json. It gives up on anything else.
func scanRecord(line []byte) (r Record, ok bool) {
	// Every field fits in text, so the slices of it stay valid.
	s := scanner{rest: line, ok: utf8.Valid(line), text: make([]byte, 0, len(line))}
	r.Partition = int32(s.number(`{"partition":`, 32))
	r.Offset = s.number(`,"offset":`, 64)
	r.Epoch = int32(s.number(`,"epoch":`, 32))
	r.Timestamp = s.number(`,"timestamp":`, 64)
	r.Key, r.Value = s.bytes(`,"key":`), s.bytes(`,"value":`)
	s.expect(`,"headers":[`)
	for opening := `{"key":`; s.ok && !s.accept("]}"); opening = `,{"key":` {
		key, value := s.bytes(opening), s.bytes(`,"value":`)
		s.ok = s.accept("}") && key != nil && len(r.Headers) < maxHeaders
		r.Headers = append(r.Headers, record.Header{Key: string(key), Value: value})
	}
	s.accept("\n")
	return r, s.ok && len(s.rest) == 0
}

// A scanner consumes rest. Once ok is false it stays so.
type scanner struct {
	rest, text []byte
	ok         bool
}

func (s *scanner) accept(literal string) bool {
	if !s.ok || len(s.rest) < len(literal) || string(s.rest[:len(literal)]) != literal {
		return false
	}
	s.rest = s.rest[len(literal):]
	return true
}

func (s *scanner) expect(literal string) { s.ok = s.accept(literal) }

func (s *scanner) number(label string, bits int) int64 {
	s.expect(label)
	digits := s.rest[:max(0, bytes.IndexByte(s.rest, ','))]
	n, err := strconv.ParseInt(string(digits), 10, bits)
	var canonical [20]byte
	s.ok = s.ok && err == nil && bytes.Equal(strconv.AppendInt(canonical[:0], n, 10), digits)
	s.rest = s.rest[len(digits):]
	return n
}

func (s *scanner) bytes(label string) []byte {
	if s.expect(label); s.accept("null") {
		return nil
	}
	s.expect(`"`)
	start := len(s.text)
	for i := 0; s.ok && i+1 < len(s.rest) && s.rest[i] >= ' '; i++ {
		c := s.rest[i]
		if c == '"' {
			s.rest = s.rest[i+1:]
			return s.text[start:len(s.text):len(s.text)]
		}
		if c == '\\' {
			i++
			short := strings.IndexByte(escapeLetters, s.rest[i])
			if short < 0 {
				break
			}
			c = escapedBytes[short]
		}
		s.text = append(s.text, c)
	}
	s.ok = false
	return nil
}
