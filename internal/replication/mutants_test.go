package replication

import (
	"testing"

	"github.com/tierlog/tierlog/internal/simtest"
)

func TestSimulationCanFail(t *testing.T) {
	simtest.Catch(t, 30000, []simtest.Mutant{
		{
			Name: "commit under the minimum", File: "internal/replication/leader.go",
			Old: "least); !l.UnderMin() {",
			New: "least); true {",
		},
		{
			Name: "a proposed follower does not count", File: "internal/replication/leader.go",
			Old: "f.joining || f.proposed || l.inSync(f)",
			New: "f.joining || l.inSync(f)",
		},
		{
			Name: "eligible for ever", File: "internal/replication/assignment.go",
			Old: "a.Eligible = nil",
			New: "_ = a",
		},
		{
			Name: "none eligible", File: "internal/replication/assignment.go",
			Old: "if !a.UnderMin() {",
			New: "if true {",
		},
		{
			Name: "no new epoch on a removal", File: "internal/replication/controller.go",
			Old: "len(a.Removing()) > 0",
			New: "false",
		},
		{
			Name: "no recovery after a restart", File: "internal/replication/controller.go",
			Old: "a.Leader, a.Recover = m.Node, true",
			New: "a.Leader = m.Node",
		},
	})
}
