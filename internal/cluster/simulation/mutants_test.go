package simulation

import (
	"testing"

	"github.com/tierlog/tierlog/internal/simtest"
)

func TestSimulationCanFail(t *testing.T) {
	simtest.Catch(t, 1000, []simtest.Mutant{
		{
			Name: "commit without the followers", File: "internal/replication/leader.go",
			Old: "least = min(least, f.end)",
			New: "_ = f",
		},
		{
			Name: "no truncation by epoch", File: "tiering/follower.go",
			Old: "h.Align(local.Epochs(), b.End)",
			New: "h.Align(nil, b.End)",
		},
		{
			Name: "no seal on recovery", File: "tiering/handover.go",
			Old: "err := x.inherit(ctx, c, node)",
			New: "_, err := x.refresh(ctx, c, node)",
		},
		{
			Name: "no replay of other tails", File: "tiering/handover.go",
			Old: "if ref.Node == l.m.o.Node {",
			New: "if ref.Node >= 0 {",
		},
		{
			Name: "tails dropped before they are shipped again", File: "tiering/collect.go",
			Old: " && l.leader.shippedAgain()",
			New: "",
		},
		{
			Name: "no fsync on followers", File: "tiering/follower.go",
			Old: "if local == nil || !f.sync {",
			New: "if local == nil || f.l != nil {",
		},
		{
			Name: "tails kept after a handover", File: "tiering/tailindex.go",
			Old: "default:\n\t\tdelete(x.holdings, p)",
			New: "default:",
		},
	})
}
