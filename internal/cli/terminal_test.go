package cli

import (
	"bufio"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/record"
)

func TestRecordsDoNotActOnATerminal(t *testing.T) {
	const value = "é\t\x1b]0;title\a\r\u009b\x9b"
	r := api.Record{Record: record.Record{Value: []byte(value)}}
	for terminal, want := range map[bool]string{false: value, true: "é\t" + `\u001b]0;title\u0007\u000d\u009b\x9b`} {
		var consumed strings.Builder
		f := &feed{printer: &printer{app: new(app), terminal: terminal, out: bufio.NewWriter(&consumed)}}
		check(t, f.Record(r))
		check(t, f.out.Flush())
		if got := string(f.app.formatValue(r, terminal)); consumed.String() != want+"\n" || strings.TrimSuffix(got, "\n") != want {
			t.Errorf("terminal %t: consume prints %q and get %q, want %q", terminal, &consumed, got, want)
		}
	}
}
