package api

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tierlog/tierlog/record"
)

// AnyPartition leaves the choice of a partition to the server.
const AnyPartition = -1

// maxHeaders bounds the memory that a short line can demand.
const maxHeaders = 100_000

// JSON writes each of escapedBytes as a backslash and the matching letter.
const escapedBytes, escapeLetters = "\"\\\n\r\t", `"\nrt`

// Record is a record and its partition: one line of a read, or of an append
// with format=records.
type Record struct {
	record.Record
	Partition int32
}

// AppendJSON appends r as one JSON object. Bytes that are not UTF-8 go into a
// field whose name ends in _base64.
func (r Record) AppendJSON(dst []byte) []byte {
	dst = strconv.AppendInt(append(dst, `{"partition":`...), int64(r.Partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), r.Offset, 10)
	dst = strconv.AppendInt(append(dst, `,"epoch":`...), int64(r.Epoch), 10)
	dst = strconv.AppendInt(append(dst, `,"timestamp":`...), r.Timestamp, 10)
	dst = appendBytes(append(dst, ','), "key", r.Key)
	dst = appendBytes(append(dst, ','), "value", r.Value)
	dst = append(dst, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendBytes(append(dst, '{'), "key", []byte(h.Key))
		dst = append(appendBytes(append(dst, ','), "value", h.Value), '}')
	}
	return append(dst, "]}"...)
}

func appendBytes(dst []byte, name string, data []byte) []byte {
	dst = append(append(dst, '"'), name...)
	switch {
	case data == nil:
		return append(dst, `":null`...)
	case !utf8.Valid(data):
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), data), '"')
	}
	// encoding/json would copy and allocate for each field of each record.
	dst = append(dst, `":"`...)
	plain := 0
	for i, c := range data {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst, plain = append(dst, data[plain:i]...), i+1
		if short := strings.IndexByte(escapedBytes, c); short >= 0 {
			dst = append(dst, '\\', escapeLetters[short])
		} else {
			dst = fmt.Appendf(dst, `\u%04x`, c)
		}
	}
	return append(append(dst, data[plain:]...), '"')
}

// pair is the key and value of a record or of a header.
type pair struct {
	Key         json.RawMessage `json:"key"`
	KeyBase64   []byte          `json:"key_base64"`
	Value       json.RawMessage `json:"value"`
	ValueBase64 []byte          `json:"value_base64"`
}

type line struct {
	pair
	Headers   json.RawMessage `json:"headers"`
	Timestamp Scalar          `json:"timestamp"`
	Partition *int32          `json:"partition"`
	Offset    int64           `json:"offset"`
	Epoch     int32           `json:"epoch"`
	// Slot is added by "tierlog consume --bucket", whose output can be appended again.
	Slot int `json:"slot"`
}

// ParseRecord reads what AppendJSON writes, and the looser forms that people
// write. The result shares no memory with data.
func ParseRecord(data []byte) (Record, error) {
	if r, ok := scanRecord(data); ok {
		return r, nil
	}
	return decodeRecord(data)
}

func decodeRecord(data []byte) (r Record, err error) {
	var l line
	if err := Decode(data, &l); err != nil {
		return r, err
	}
	r.Offset, r.Epoch, r.Partition = l.Offset, l.Epoch, AnyPartition
	if l.Partition != nil {
		r.Partition = *l.Partition
	}
	if r.Key, r.Value, err = l.bytes(); err != nil {
		return r, err
	}
	if r.Timestamp, err = parseTimestamp(string(l.Timestamp)); err != nil {
		return r, err
	}
	if r.Headers, err = parseHeaders(l.Headers); err != nil {
		return r, fmt.Errorf("headers: %w", err)
	}
	return r, nil
}

// Decode reads exactly one JSON value, and refuses fields that T lacks.
func Decode[T any](data []byte, into *T) error {
	if !utf8.Valid(data) {
		return errors.New("JSON must be UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	mismatch, mismatched := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case mismatched && mismatch.Field == "":
		return fmt.Errorf("a JSON %s is out of place here", mismatch.Value)
	case mismatched:
		return fmt.Errorf("%s cannot be a JSON %s", mismatch.Field, mismatch.Value)
	case err != nil:
		return fmt.Errorf("bad JSON: %s", strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return errors.New("bad JSON: there is more after the first value")
	}
	return nil
}

func (p pair) bytes() (key, value []byte, err error) {
	if p.Value == nil && p.ValueBase64 == nil {
		return nil, nil, errors.New(`there is no "value"; to delete a key, set it to null`)
	}
	if key, err = parseBytes(p.Key, p.KeyBase64); err != nil {
		return nil, nil, fmt.Errorf("key: %w", err)
	}
	if value, err = parseBytes(p.Value, p.ValueBase64); err != nil {
		return nil, nil, fmt.Errorf("value: %w", err)
	}
	return key, value, nil
}

// parseBytes takes a string for its content, and any other JSON for its text.
func parseBytes(raw json.RawMessage, decoded []byte) ([]byte, error) {
	switch {
	case raw == nil || string(raw) == "null":
		return decoded, nil
	case decoded != nil:
		return nil, errors.New("it is given both plainly and in base64")
	case raw[0] != '"':
		return raw, nil
	case bytes.IndexByte(raw, '\\') < 0:
		return raw[1 : len(raw)-1], nil
	}
	var text string
	if err := json.Unmarshal(raw, &text); err != nil {
		return nil, err
	}
	// encoding/json turns half a surrogate pair into U+FFFD without a word.
	if n := strings.Count(text, "\ufffd"); n > 0 && n > bytes.Count(raw, []byte("\ufffd"))+bytes.Count(bytes.ToLower(raw), []byte(`\ufffd`)) {
		return nil, errors.New("it holds half a surrogate pair; send bytes that are not text in base64")
	}
	return []byte(text), nil
}

func parseTimestamp(text string) (int64, error) {
	if text == "" || text == "null" {
		return 0, nil
	}
	if ms, err := strconv.ParseInt(text, 10, 64); err == nil {
		return ms, nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return 0, fmt.Errorf("timestamp %.60q is neither whole Unix milliseconds nor an RFC 3339 time", text)
	}
	return t.UnixMilli(), nil
}

// parseHeaders reads a list of pairs, or an object, in order.
func parseHeaders(raw json.RawMessage) (headers []record.Header, err error) {
	if raw == nil || string(raw) == "[]" || string(raw) == "null" {
		return nil, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	opening, err := decoder.Token()
	if _, isContainer := opening.(json.Delim); err != nil || !isContainer {
		return nil, errors.New("they must be a list or an object")
	}
	for decoder.More() {
		if len(headers) == maxHeaders {
			return nil, fmt.Errorf("there are more than %d", maxHeaders)
		}
		p, err := nextHeader(decoder, opening == json.Delim('{'))
		if err != nil {
			return nil, err
		}
		key, value, err := p.bytes()
		if err != nil {
			return nil, err
		}
		if key == nil {
			return nil, errors.New("a header needs a key")
		}
		headers = append(headers, record.Header{Key: string(key), Value: value})
	}
	return headers, nil
}

func nextHeader(decoder *json.Decoder, inObject bool) (p pair, err error) {
	if !inObject {
		if decoder.Decode(&p) != nil {
			return p, errors.New(`each must be like {"key": "name", "value": "text"}`)
		}
		return p, nil
	}
	name, err := decoder.Token()
	if err != nil {
		return p, err
	}
	p.KeyBase64 = []byte(name.(string))
	err = decoder.Decode(&p.Value)
	return p, err
}
