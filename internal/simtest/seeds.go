// Package simtest runs seeded simulations, and checks that they can fail. A
// package that uses it names its simulation TestSimulation.
package simtest

import (
	"flag"
	"strconv"
	"testing"
)

var (
	count   = flag.Uint64("seeds", 0, "how many seeds to run, if not the simulation's usual number")
	first   = flag.Uint64("first", 1, "the first of them")
	oneSeed = flag.Uint64("seed", 0, "replay this seed until it fails, and print what led there")
)

// replays is how often -seed runs its seed, unless it fails sooner. A seed
// fixes the faults, but not how goroutines are scheduled.
const replays = 100

// Seeds says how many seeds a simulation runs without -seeds.
type Seeds struct{ Usual, Short uint64 }

// Replaying reports whether the run is that of one seed, whose story is wanted.
func Replaying() bool { return *oneSeed != 0 }

// Run calls simulate in a subtest for each seed that the flags ask for.
func Run(t *testing.T, seeds Seeds, simulate func(t *testing.T, seed uint64)) {
	run := func(seed uint64) bool {
		return t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { simulate(t, seed) })
	}
	if Replaying() {
		for i := 0; i < replays && run(*oneSeed); i++ {
		}
		return
	}
	n := seeds.Usual
	if *count != 0 {
		n = *count
	} else if testing.Short() {
		n = seeds.Short
	}
	for seed := *first; seed < *first+n; seed++ {
		if !run(seed) {
			t.Errorf("replay with: go test -run '^TestSimulation$' -seed %d", seed)
		}
	}
}
