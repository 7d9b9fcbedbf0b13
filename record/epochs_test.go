package record

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

var history = Epochs{{2, 10}, {4, 20}, {5, 20}, {8, 30}}

func TestEpochAt(t *testing.T) {
	for offset, want := range map[int64]int32{9: -1, 10: 2, 19: 2, 20: 5, 30: 8, 99: 8} {
		if got := history.At(offset); got != want {
			t.Errorf("At(%d) = %d, want %d", offset, got, want)
		}
	}
}

func TestEndOfEpoch(t *testing.T) {
	for asked, want := range map[int32]EpochStart{1: {1, 10}, 2: {2, 20}, 3: {2, 20}, 4: {4, 20}, 7: {5, 30}, 8: {8, 40}, 9: {8, 40}} {
		if epoch, end := history.EndOf(asked, 40); (EpochStart{epoch, end}) != want {
			t.Errorf("EndOf(%d) = %d, %d, want %v", asked, epoch, end, want)
		}
	}
}

func TestBetweenAndExtend(t *testing.T) {
	for name, c := range map[string]struct{ got, want Epochs }{
		"inside one epoch":   {history.Between(12, 20), history[:1]},
		"across epochs":      {history.Between(25, 31), history[2:]},
		"from before":        {history.Between(0, 11), history[:1]},
		"wholly before":      {history.Between(0, 10), nil},
		"empty range":        {history.Between(15, 15), nil},
		"extend nothing":     {Epochs(nil).Extend(history), history},
		"extend and overlap": {history[:2].Extend(history[1:]), history},
		"extend backwards":   {history[:3].Extend(Epochs{{6, 15}}), Epochs{{2, 10}, {6, 15}}},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
	if history[1] != (EpochStart{4, 20}) {
		t.Errorf("Extend changed its receiver: %v", history)
	}
}

func TestDivergeAgreesWithAScan(t *testing.T) {
	histories := rapid.Custom(func(t *rapid.T) (e Epochs) {
		var last EpochStart
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 9), 0, 5).Draw(t, "steps") {
			last = EpochStart{last.Epoch + 1 + int32(step%2), last.Offset + int64(step/2)}
			e = append(e, last)
		}
		return e
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := histories.Draw(t, "a"), histories.Draw(t, "b")
		base := rapid.Int64Range(0, 10).Draw(t, "base")
		end := base + rapid.Int64Range(0, 15).Draw(t, "length")
		want := base
		for want < end && (a.At(want) == b.At(want) || a.At(want) < 0 || b.At(want) < 0) {
			want++
		}
		if got := a.Diverge(b, base, end); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	})
}
