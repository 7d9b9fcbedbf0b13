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

var mutants = flag.Bool("mutants", false, "check that the simulations catch faults that are put into the cluster")

var failedSeed = regexp.MustCompile(`FAIL: TestSimulation/(\d+).*\n\s*(.*)`)

// A mutation is for this simulation to catch, or for the model of the rules.
const (
	nodes = "."
	rules = "../../replication"
)

// mutations each remove one safeguard, by replacing a piece of a file.
var mutations = []struct{ name, simulation, file, old, new string }{
	{"commit without the followers", nodes, "internal/replication/leader.go", "least = min(least, f.end)", "_ = f"},
	{"no truncation by epoch", nodes, "tiering/follower.go", "h.Align(local.Epochs(), b.End)", "h.Align(nil, b.End)"},
	{"no seal on recovery", nodes, "tiering/handover.go", "err := x.inherit(ctx, c, node)", "_, err := x.refresh(ctx, c, node)"},
	{"no replay of other tails", nodes, "tiering/handover.go", "if ref.Node == l.m.o.Node {", "if ref.Node >= 0 {"},
	{"tails dropped before they are shipped again", nodes, "tiering/collect.go", " && l.leader.shippedAgain()", ""},
	{"no fsync on followers", nodes, "tiering/follower.go", "if local == nil || !f.sync {", "if local == nil || f.l != nil {"},
	{"tails kept after a handover", nodes, "tiering/tailindex.go", "default:\n\t\tdelete(x.holdings, p)", "default:"},

	{"commit under the minimum", rules, "internal/replication/leader.go", "least); !l.UnderMin() {", "least); true {"},
	{"a proposed follower does not count", rules, "internal/replication/leader.go", "f.joining || f.proposed || l.inSync(f)", "f.joining || l.inSync(f)"},
	{"eligible for ever", rules, "internal/replication/assignment.go", "a.Eligible = nil", "_ = a"},
	{"none eligible", rules, "internal/replication/assignment.go", "if !a.UnderMin() {", "if true {"},
	{"no new epoch on a removal", rules, "internal/replication/controller.go", "len(a.Removing()) > 0", "false"},
	{"no recovery after a restart", rules, "internal/replication/controller.go", "a.Leader, a.Recover = m.Node, true", "a.Leader = m.Node"},
}

// TestSimulationCanFail builds the cluster once for each mutation, and expects a seed to fail.
func TestSimulationCanFail(t *testing.T) {
	if !*mutants {
		t.Skip("slow; make soak runs it with -mutants")
	}
	for _, m := range mutations {
		t.Run(m.name, func(t *testing.T) {
			overlay, seeds := mutate(t, m.file, m.old, m.new), map[string]string{nodes: "1000", rules: "30000"}[m.simulation]
			simulate := func(args ...string) []byte {
				// The command is meant to fail; its output says whether it did.
				out, _ := exec.Command("go", append([]string{"test", "-overlay", overlay, "-run", "^TestSimulation$", "-failfast", m.simulation}, args...)...).CombinedOutput()
				return out
			}
			out := simulate("-seeds", seeds)
			failure := failedSeed.FindSubmatch(out)
			if failure == nil {
				t.Fatalf("not caught:\n%s", out)
			}
			t.Logf("caught by seed %s: %s", failure[1], failure[2])
			if out := simulate("-seed", string(failure[1])); !failedSeed.Match(out) {
				t.Errorf("the failure does not replay:\n%s", out)
			}
		})
	}
}

// mutate returns an overlay for the go command, in which a piece of a file is replaced.
func mutate(t *testing.T, file, old, new string) string {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	name, err := filepath.Abs(filepath.Join("../../..", file))
	must(err)
	source, err := os.ReadFile(name)
	must(err)
	if strings.Count(string(source), old) != 1 {
		t.Fatalf("%s does not hold %q once", file, old)
	}
	mutant, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
	must(os.WriteFile(mutant, []byte(strings.Replace(string(source), old, new, 1)), 0o644))
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {name: mutant}})
	must(err)
	must(os.WriteFile(overlay, replace, 0o644))
	return overlay
}
