package api

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/record"
)

func FuzzRecordsRoundTrip(f *testing.F) {
	f.Add([]byte("k"), []byte("plain"), "name", false)
	f.Add([]byte{}, []byte("\"\\\n\r\t\x00\x1f\x7f <é>\u2028\ufffd"), "", true)
	f.Add([]byte("\xff"), []byte("\xed\xa0\x80"), "\xfe", false)
	f.Add([]byte(`\ufffd`), []byte("null"), "\n", false)
	f.Fuzz(func(t *testing.T, key, value []byte, name string, null bool) {
		want := Record{Partition: 3, Record: record.Record{
			Offset: 1 << 40, Epoch: 7, Timestamp: -1, Key: append([]byte{}, key...), Value: append([]byte{}, value...),
		}}
		if null {
			want.Value = nil
		}
		want.Headers = []record.Header{{Key: name, Value: want.Value}, {Key: name, Value: want.Key}}
		line := want.AppendJSON(nil)
		got, err := ParseRecord(line)
		if err != nil || !reflect.DeepEqual(got, want) || bytes.ContainsAny(line, "\r\n") {
			t.Errorf("%s came back as %+v, %v", line, got, err)
		}
	})
}

func FuzzParsedRecordsAreStable(f *testing.F) {
	f.Add([]byte(`{"value":{"a":1},"headers":{"b":2,"a":null},"timestamp":"2026-01-01T00:00:00Z"}`))
	f.Add([]byte(`{"value_base64":"","headers":[{"key":"a","value":"b"}]}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		first, err := ParseRecord(line)
		if err != nil {
			return
		}
		if second, err := ParseRecord(first.AppendJSON(nil)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}

func FuzzScanningAgreesWithDecoding(f *testing.F) {
	const head = `{"partition":1,"offset":20,"epoch":-1,"timestamp":0,"key":`
	for _, rest := range []string{
		`null,"value":"","headers":[]}`, `"é","value":"\t\"\\","headers":[{"key":"a","value":null},{"key":"","value":"b"}]}` + "\n",
		`"\ud800","value":null,"headers":[]}`, "\"\xff\",\"value\":\"\x01\",\"headers\":[]}", `null,"value":null,"headers":[{"key":null,"value":null}]}`,
	} {
		f.Add([]byte(head + rest))
	}
	if _, ok := scanRecord(Record{Record: record.Record{Value: []byte("a\n"), Headers: []record.Header{{}}}}.AppendJSON(nil)); !ok {
		f.Error("the scanner does not read what AppendJSON writes")
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		if scanned, ok := scanRecord(line); ok {
			if decoded, err := decodeRecord(line); err != nil || !reflect.DeepEqual(scanned, decoded) {
				t.Errorf("scanned %+v, decoded %+v, %v", scanned, decoded, err)
			}
		}
	})
}

func TestLooseRecords(t *testing.T) {
	got, err := ParseRecord([]byte(`{"key": 42, "value": {"n": 1.50}, "headers": {"b": "2", "a": null}, "timestamp": "1970-01-01T01:00:01+01:00"}`))
	want := Record{Partition: AnyPartition, Record: record.Record{
		Key: []byte("42"), Value: []byte(`{"n": 1.50}`), Timestamp: 1000,
		Headers: []record.Header{{Key: "b", Value: []byte("2")}, {Key: "a"}},
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadRecords(t *testing.T) {
	for line, want := range map[string]string{
		`{"key":"k"}`:                           `no "value"`,
		`{"vaule":"v"}`:                         `unknown field "vaule"`,
		`["v"]`:                                 "a JSON array is out of place",
		`{"value":"v"} {}`:                      "more after",
		`{"value":"v","value_base64":"dg=="}`:   "both",
		`{"value_base64":"!"}`:                  "base64",
		`{"value":"\ud800"}`:                    "surrogate",
		"{\"value\":\"\xff\"}":                  "UTF-8",
		`{"value":"v","partition":"one"}`:       "partition cannot be a JSON string",
		`{"value":"v","timestamp":1.5}`:         "whole Unix milliseconds",
		`{"value":"v","headers":"a=b"}`:         "a list or an object",
		`{"value":"v","headers":[{"value":1}]}`: "needs a key",
		`{"value":"v","headers":{` + strings.Repeat(`"":1,`, maxHeaders) + `"":1}}`: "more than",
	} {
		if _, err := ParseRecord([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %s", line, err, want)
		}
	}
}

func TestChanges(t *testing.T) {
	var got Changes
	err := json.Unmarshal([]byte(`{"a": 9223372036854775807, "b": "7d", "c": true, "d": ["x", "y"], "e": null}`), &got)
	want := Changes{"a": new(Scalar("9223372036854775807")), "b": new(Scalar("7d")), "c": new(Scalar("true")), "d": new(Scalar("x,y")), "e": nil}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestPositions(t *testing.T) {
	now := time.UnixMilli(10_000_000)
	for text, want := range map[string]Position{
		"Start": {AtStart, 0}, "end": {BeforeEnd, 0}, "0": {AtOffset, 0}, "2026": {AtOffset, 2026}, "-10": {BeforeEnd, 10},
		"-1h": {AtTime, 6_400_000}, "1970-01-02": {AtTime, 86_400_000}, "1970-01-01T02:00:00.5+02:00": {AtTime, 500},
	} {
		if got, err := ParsePosition(text, now); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "1h", "--1", "1.5", "01/02/2026", "2026-01-01T10:00:00", "9223372036854775808"} {
		if got, err := ParsePosition(text, now); err == nil {
			t.Errorf("%q: got %+v", text, got)
		}
	}
}
