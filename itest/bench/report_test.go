package bench

import (
	"flag"
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

var (
	rounds = flag.Int("rounds", 5, "how often each side of a comparison runs")
	outDir = flag.String("out", "", "a directory for table.md and chart.svg")
)

func TestMain(m *testing.M) { testbed.Main(m) }

// samples are the results of the rounds.
type samples []float64

func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s samples) median() float64 { return s.quantile(0.5) }

func figure(v float64) string {
	digits := 0
	if v > 0 {
		digits = max(0, 2-int(math.Floor(math.Log10(v))))
	}
	return strconv.FormatFloat(v, 'f', digits, 64)
}

// String gives the median and the spread.
func (s samples) String() string {
	if slices.Min(s) == slices.Max(s) {
		return figure(s[0])
	}
	return fmt.Sprintf("%s (%s–%s)", figure(s.median()), figure(slices.Min(s)), figure(slices.Max(s)))
}

// inTurn runs each side once a round, so that all meet the same moods of the machine.
func inTurn(sides ...func() float64) []samples {
	results := make([]samples, len(sides))
	for range *rounds {
		for i, side := range sides {
			results[i] = append(results[i], side())
		}
	}
	return results
}

// target bounds a ratio or, in a row with no peer, the figure itself. The zero target is none.
type target struct {
	bound   float64
	atLeast bool
	// forfeit, if set, is why the target is missed whatever the figure.
	forfeit string
}

func atLeast(bound float64) target { return target{bound: bound, atLeast: true} }
func atMost(bound float64) target  { return target{bound: bound} }

type row struct {
	workload, unit string
	ours           samples
	peerName       string
	peer           samples
	target         target
}

func (r row) score() float64 {
	if r.peer == nil {
		return r.ours.median()
	}
	return r.ours.median() / r.peer.median()
}

func (r row) markdown() string {
	peer, ratio, times, goal := "", "", "", ""
	if r.peer != nil {
		peer, ratio, times = fmt.Sprintf("%s: %v", r.peerName, r.peer), fmt.Sprintf("%.3g×", r.score()), "×"
	}
	if t := r.target; t != (target{}) {
		sign, met := "≤", r.score() <= t.bound
		if t.atLeast {
			sign, met = "≥", r.score() >= t.bound
		}
		goal = fmt.Sprintf("%s %.4g%s", sign, t.bound, times)
		if t.forfeit != "" {
			goal += " **missed**: " + t.forfeit
		} else if !met {
			goal += " **missed**"
		}
	}
	return fmt.Sprintf("| %s | %s | %v | %s | %s | %s |", r.workload, r.unit, r.ours, peer, ratio, goal)
}

// section is a heading of docs/performance.md, and the benchmarks whose rows go under it, in order.
type section struct {
	heading    string
	benchmarks []string
}

var sections = []section{
	{"From the disk", []string{"BenchmarkHot"}},
	{"From the bucket", []string{"BenchmarkCold", "BenchmarkInterference", "BenchmarkOffload"}},
	{"Footprint", []string{"BenchmarkFootprint", "BenchmarkPartitions"}},
	{"A disposable disk", []string{"BenchmarkTail"}},
	{"Lookup by key", []string{"BenchmarkKeys"}},
	{"A cluster", []string{"BenchmarkCluster"}},
}

// reported holds the rows so far, by benchmark.
var reported = map[string][]row{}

func rowsOf(sections ...section) (rows []row) {
	for _, s := range sections {
		for _, benchmark := range s.benchmarks {
			rows = append(rows, reported[benchmark]...)
		}
	}
	return rows
}

// tables returns a heading and a table for each section that has rows.
func tables() string {
	var parts []string
	for _, s := range sections {
		var body strings.Builder
		for _, r := range rowsOf(s) {
			fmt.Fprintln(&body, r.markdown())
		}
		if body.Len() > 0 {
			parts = append(parts, fmt.Sprintf("## %s\n\n%s%s", s.heading, tableHead, &body))
		}
	}
	return strings.Join(parts, "\n")
}

const tableHead = "| workload | unit | tierlog | peer or limit | ratio | target |\n| --- | --- | --- | --- | --- | --- |\n"

// report prints a row, and rewrites the tables and the chart.
func report(b *testing.B, r row) {
	fmt.Println(r.markdown())
	benchmark, _, _ := strings.Cut(b.Name(), "/")
	if !slices.ContainsFunc(sections, func(s section) bool { return slices.Contains(s.benchmarks, benchmark) }) {
		b.Fatalf("%s is in no section", benchmark)
	}
	reported[benchmark] = append(reported[benchmark], r)
	b.ReportMetric(0, "ns/op")
	if *outDir == "" {
		return
	}
	must(b, os.MkdirAll(*outDir, 0o755))
	must(b, os.WriteFile(filepath.Join(*outDir, "table.md"), []byte(tables()), 0o644))
	must(b, os.WriteFile(filepath.Join(*outDir, "chart.svg"), []byte(chart()), 0o644))
}

// chart draws a pair of bars for each comparison with Kafka that has a target.
func chart() string {
	const width, barWidth, rowHeight = 720, 520, 62
	var body strings.Builder
	y := 8
	for _, r := range rowsOf(sections...) {
		if r.peerName != kafkaName || r.target == (target{}) {
			continue
		}
		better := "lower"
		if r.target.atLeast {
			better = "higher"
		}
		fmt.Fprintf(&body, `<text x="8" y="%d" font-weight="600">%s</text>`+"\n", y+14,
			html.EscapeString(fmt.Sprintf("%s (%s, %s is better)", strings.ReplaceAll(r.workload, "`", ""), r.unit, better)))
		longest := max(r.ours.median(), r.peer.median())
		for i, bar := range []struct {
			name, colour string
			value        float64
		}{{"tierlog", "#1f6feb", r.ours.median()}, {kafkaName, "#9aa4af", r.peer.median()}} {
			top, length := y+21+i*17, max(1, barWidth*bar.value/longest)
			fmt.Fprintf(&body, `<text x="8" y="%d">%s</text><rect x="64" y="%d" width="%.0f" height="14" fill="%s"/><text x="%.0f" y="%d">%s</text>`+"\n",
				top+12, bar.name, top, length, bar.colour, 70+length, top+12, figure(bar.value))
		}
		y += rowHeight
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", width, y+4, &body)
}

func must(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatal(err)
	}
}
