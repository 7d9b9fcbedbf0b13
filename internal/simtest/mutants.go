package simtest

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var buildMutants = flag.Bool("mutants", false, "check that the simulation catches faults that are put into the product")

var failedSeed = regexp.MustCompile(`FAIL: TestSimulation/(\d+).*\n\s*(.*)`)

// Mutant is the product without one safeguard: in File, which is relative to
// the module's root, Old is replaced by New.
type Mutant struct{ Name, File, Old, New string }

// Catch checks that each mutant still fits its file. With -mutants, which is
// slow, it also builds each and expects one of so many seeds to fail, twice.
func Catch(t *testing.T, seeds int, mutants []Mutant) {
	for _, m := range mutants {
		t.Run(m.Name, func(t *testing.T) {
			overlay := m.overlay(t)
			if !*buildMutants {
				return
			}
			out := simulate(overlay, "-seeds", strconv.Itoa(seeds))
			failure := failedSeed.FindSubmatch(out)
			if failure == nil {
				t.Fatalf("not caught:\n%s", out)
			}
			t.Logf("caught by seed %s: %s", failure[1], failure[2])
			if out := simulate(overlay, "-seed", string(failure[1])); !failedSeed.Match(out) {
				t.Errorf("the failure does not replay:\n%s", out)
			}
		})
	}
}

func simulate(overlay string, flags ...string) []byte {
	// The command is meant to fail; its output says whether it did.
	out, _ := exec.Command("go", append([]string{"test", "-overlay", overlay, "-run", "^TestSimulation$", "-failfast", "."}, flags...)...).CombinedOutput()
	return out
}

// overlay returns the name of a file that has the go command build the mutant.
func (m Mutant) overlay(t *testing.T) string {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	must(err)
	name := filepath.Join(filepath.Dir(string(module)), m.File)
	source, err := os.ReadFile(name)
	must(err)
	if strings.Count(string(source), m.Old) != 1 {
		t.Fatalf("%s does not hold %q once", m.File, m.Old)
	}
	mutant, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
	must(os.WriteFile(mutant, []byte(strings.Replace(string(source), m.Old, m.New, 1)), 0o644))
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {name: mutant}})
	must(err)
	must(os.WriteFile(overlay, replace, 0o644))
	return overlay
}
