package settings

import (
	"testing"
	"time"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "010": 10, "64MiB": 64 << 20, "64 mi": 64 << 20, "1.5GB": 15e8, "0.5KiB": 512} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1", "64M", "1,000", "1 000", "1GiB 1MiB", "MiB", "9000PiB"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q: got %d", text, got)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "100ms": 100 * time.Millisecond, "1h 30m": 90 * time.Minute, "1.5D": 36 * time.Hour, "2w": 14 * day} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "25", "-1s", "1h30", "1y", "999999d"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func FuzzUnitsRoundTrip(f *testing.F) {
	for _, seed := range []string{"64MiB", "1048588", "1h30m", "7d", "0", "1.0001s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n, err := ParseSize(text); err == nil {
			if back, err := ParseSize(FormatSize(n)); back != n || err != nil {
				t.Errorf("size %d came back as %d, %v", n, back, err)
			}
		}
		if d, err := ParseDuration(text); err == nil {
			if back, err := ParseDuration(FormatDuration(d)); back != d || err != nil {
				t.Errorf("duration %v came back as %v, %v", d, back, err)
			}
		}
	})
}
