package simulation

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var mutants = flag.Bool("mutants", false, "check that the simulation catches faults that are put into the engine")

var failedSeed = regexp.MustCompile(`FAIL: TestSimulation/(\d+).*\n\s*(.*)`)

// mutations each remove one safeguard, by replacing a piece of a file.
var mutations = []struct{ name, file, old, new string }{
	{"no fsync of segments", "hot/flush.go", "if err := u.file.Sync(); err != nil {", "if _, err := u.file.Size(); err != nil {"},
	{"no fsync before an acknowledgement", "tiering/append.go", "l.local.Load().Sync(r.End)", "l.local.Load().Sync(0)"},
	{"no seal", "tiering/tailwalk.go", "err = c.Create(ctx, id.key(), bytes.NewReader(seal), int64(len(seal)))", "_, err = bytes.NewReader(seal), error(nil)"},
	{
		"eviction before the commit", "tiering/upload.go", "if err := claimed.Append(objects,",
		"_ = local.Evict(base)\nif err := claimed.Append(objects,",
	},
	{"no new leader epoch after a crash", "manifest/node.go", "next.LeaderEpoch = n.LeaderEpoch + leaderEpochBlock", "next.LeaderEpoch = n.LeaderEpoch"},
	{"a tail that lags", "tiering/ship.go", "-s.m.o.MaxLag * 3 / 5", "-s.m.o.MaxLag * 3"},
}

// TestSimulationCanFail builds the engine once for each mutation, and expects a seed to fail.
func TestSimulationCanFail(t *testing.T) {
	if !*mutants {
		t.Skip("slow; make soak runs it with -mutants")
	}
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, m := range mutations {
		name, err := filepath.Abs(filepath.Join("../../..", m.file))
		must(err)
		source, err := os.ReadFile(name)
		must(err)
		if strings.Count(string(source), m.old) != 1 {
			t.Fatalf("%s: %s does not hold %q once", m.name, m.file, m.old)
		}
		mutant, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
		must(os.WriteFile(mutant, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o644))
		replace, err := json.Marshal(map[string]map[string]string{"Replace": {name: mutant}})
		must(err)
		must(os.WriteFile(overlay, replace, 0o644))

		simulate := func(args ...string) []byte {
			// The command is meant to fail; its output says whether it did.
			out, _ := exec.Command("go", append([]string{"test", "-overlay", overlay, "-run", "^TestSimulation$", "-failfast", "."}, args...)...).CombinedOutput()
			return out
		}
		out := simulate("-seeds", "1000")
		failure := failedSeed.FindSubmatch(out)
		if failure == nil {
			t.Fatalf("%s: not caught:\n%s", m.name, out)
		}
		t.Logf("%s: caught by seed %s: %s", m.name, failure[1], failure[2])
		if out := simulate("-seed", string(failure[1])); !failedSeed.Match(out) {
			t.Errorf("%s: the failure does not replay:\n%s", m.name, out)
		}
	}
}
