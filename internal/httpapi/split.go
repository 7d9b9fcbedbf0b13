package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tierlog/tierlog/internal/api"
)

// A splitter cuts a body into the texts of its records, and gives each to add
// with the number of the line that it begins on.
type splitter func(body []byte, add func(line int, text []byte) error) error

func splitterFor(contentType string, records bool) splitter {
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	switch mediaType = strings.TrimSpace(mediaType); {
	case mediaType == "application/json":
		return splitJSON
	case mediaType == "application/x-ndjson" || records:
		return splitJSONLines
	case mediaType == "text/plain":
		return splitLines
	}
	return func(body []byte, add func(int, []byte) error) error { return add(1, body) }
}

// splitLines keeps empty lines, so that a text comes back as it went in.
func splitLines(body []byte, add func(int, []byte) error) error {
	number := 0
	for line := range bytes.Lines(bytes.TrimPrefix(body, byteOrderMark)) {
		number++
		if text, ended := bytes.CutSuffix(line, []byte("\n")); ended {
			line = bytes.TrimSuffix(text, []byte("\r"))
		}
		if err := add(number, line); err != nil {
			return err
		}
	}
	return nil
}

func splitJSONLines(body []byte, add func(int, []byte) error) error {
	return splitLines(body, func(number int, line []byte) error {
		if len(bytes.TrimSpace(line)) == 0 {
			return nil
		}
		if !json.Valid(line) {
			return lineError(api.BadRequest, number, "bad JSON: %v", json.Unmarshal(line, new(json.RawMessage)))
		}
		return add(number, line)
	})
}

// splitJSON takes the elements of an array, or else the value itself. It goes
// on to any further values, which is how Fluent Bit sends json_stream.
func splitJSON(body []byte, add func(int, []byte) error) error {
	body = bytes.TrimPrefix(body, byteOrderMark)
	line, counted := 1, 0
	lineAt := func(position int) int {
		line, counted = line+bytes.Count(body[counted:position], []byte("\n")), position
		return line
	}
	values := json.NewDecoder(bytes.NewReader(body))
	for {
		var value json.RawMessage
		err := values.Decode(&value)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			position := len(bytes.TrimRight(body, "\r\n"))
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				position = int(syntax.Offset) - 1
			}
			return lineError(api.BadRequest, lineAt(position), "bad JSON: %v", err)
		}
		start := int(values.InputOffset()) - len(value)
		err = eachElement(value, func(from, to int) error {
			return add(lineAt(start+from), body[start+from:start+to])
		})
		if err != nil {
			return err
		}
	}
}

// eachElement visits the byte range of each element of a valid array, or that
// of any other value as a whole.
func eachElement(value []byte, visit func(from, to int) error) error {
	if value[0] != '[' {
		return visit(0, len(value))
	}
	elements := json.NewDecoder(bytes.NewReader(value))
	_, err := elements.Token()
	for element := json.RawMessage(nil); err == nil && elements.More(); {
		if err = elements.Decode(&element); err == nil {
			end := int(elements.InputOffset())
			err = visit(end-len(element), end)
		}
	}
	return err
}

func lineError(code api.Code, line int, format string, args ...any) error {
	return &api.Error{Code: code, Line: line, Message: fmt.Sprintf("line %d: %s", line, fmt.Sprintf(format, args...))}
}
