package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// printsJSON gives a command and its children the flag --json.
func (a *app) printsJSON(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// show prints a result: as JSON if that was asked for, else as the text that
// describe writes, with its tab-separated columns aligned.
func show[T any](a *app, result T, describe func(w io.Writer)) error {
	if a.json {
		encoder := json.NewEncoder(a.Stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	describe(table)
	if err := table.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(a.Stdout, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// notify tells the user something that is no part of the result.
func (a *app) notify(format string, args ...any) {
	fmt.Fprintf(a.Stderr, "tierlog: "+format+"\n", args...)
}

// printable quotes a name that would disturb a table or a terminal.
func printable(name string) string {
	if quoted := strconv.Quote(name); name == "" || quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}

// appendInert appends a record's bytes for a terminal. Control characters other
// than tab and line feed, and bytes that are not UTF-8, become escapes.
func appendInert(dst, data []byte) []byte {
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		switch {
		case r == utf8.RuneError && size == 1:
			dst = fmt.Appendf(dst, `\x%02x`, data[0])
		case unicode.IsControl(r) && r != '\t' && r != '\n':
			dst = fmt.Appendf(dst, `\u%04x`, r) // JSON stays JSON
		default:
			dst = append(dst, data[:size]...)
		}
		data = data[size:]
	}
	return dst
}

func formatBytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func formatMillis(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	if d >= time.Second {
		d = d.Round(time.Second)
	}
	return d.String()
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progress returns a bar on standard error that shows only on a terminal, and
// leaves nothing behind once it is finished. A total of -1 is unknown.
func (a *app) progress(total int64, description string, options ...progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total, append([]progressbar.Option{
		progressbar.OptionSetWriter(a.Stderr), progressbar.OptionSetVisibility(total != 0 && isTerminal(a.Stderr)),
		progressbar.OptionSetDescription(description), progressbar.OptionThrottle(100 * time.Millisecond),
		progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(),
	}, options...)...)
}

// isPipe reports whether w feeds another program, which may well write to the terminal.
func isPipe(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}
