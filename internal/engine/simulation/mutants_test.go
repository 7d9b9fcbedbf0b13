package simulation

import (
	"testing"

	"github.com/tierlog/tierlog/internal/simtest"
)

func TestSimulationCanFail(t *testing.T) {
	simtest.Catch(t, 1000, []simtest.Mutant{
		{
			Name: "no fsync of segments", File: "hot/flush.go",
			Old: "if err := u.file.Sync(); err != nil {",
			New: "if _, err := u.file.Size(); err != nil {",
		},
		{
			Name: "no fsync before an acknowledgement", File: "tiering/append.go",
			Old: "l.local.Load().Sync(r.End)",
			New: "l.local.Load().Sync(0)",
		},
		{
			Name: "no seal", File: "tiering/tailwalk.go",
			Old: "err = c.Create(ctx, id.key(), bytes.NewReader(seal), int64(len(seal)))",
			New: "_, err = bytes.NewReader(seal), error(nil)",
		},
		{
			Name: "eviction before the commit", File: "tiering/upload.go",
			Old: "if err := claimed.Append(objects,",
			New: "_ = local.Evict(base)\nif err := claimed.Append(objects,",
		},
		{
			Name: "no new leader epoch after a crash", File: "manifest/node.go",
			Old: "next.LeaderEpoch = n.LeaderEpoch + leaderEpochBlock",
			New: "next.LeaderEpoch = n.LeaderEpoch",
		},
		{
			Name: "a tail that lags", File: "tiering/ship.go",
			Old: "-s.m.o.MaxLag * 3 / 5",
			New: "-s.m.o.MaxLag * 3",
		},
	})
}
