package settings

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// maxQuantityBytes bounds the text of a size or a duration.
const maxQuantityBytes = 64

// A lone K, M, G or T is left out: it is decimal to Kubernetes and binary to Java.
var sizeUnits = map[string]int64{
	"": 1, "b": 1,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "pb": 1e15,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40, "pib": 1 << 50,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40, "pi": 1 << 50,
}

var durationUnits = map[string]int64{
	"ns": 1, "us": int64(time.Microsecond), "ms": int64(time.Millisecond), "s": int64(time.Second),
	"m": int64(time.Minute), "h": int64(time.Hour), "d": int64(day), "w": int64(7 * day),
}

var term = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([a-z]*) *`)

// sum adds up the terms of text, each a number and a unit, and counts them.
// It counts none if text is anything else, or the total overflows.
func sum(text string, units map[string]int64) (total int64, terms int) {
	if len(text) > maxQuantityBytes {
		return 0, 0
	}
	var exact big.Rat
	for rest := strings.ToLower(strings.TrimSpace(text)); rest != ""; terms++ {
		match := term.FindStringSubmatch(rest)
		if match == nil || units[match[2]] == 0 {
			return 0, 0
		}
		number, _ := new(big.Rat).SetString(match[1]) // the pattern admits only decimals
		exact.Add(&exact, number.Mul(number, big.NewRat(units[match[2]], 1)))
		rest = rest[len(match[0]):]
	}
	whole := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !whole.IsInt64() {
		return 0, 0
	}
	return whole.Int64(), terms
}

// ParseSize reads a number of bytes such as "4096", "64MiB" or "1.5 GB".
func ParseSize(text string) (int64, error) {
	n, terms := sum(text, sizeUnits)
	if terms != 1 {
		return 0, fmt.Errorf("%q is not a size; write it like 4096, 64MiB or 1.5GB", text)
	}
	return n, nil
}

// ParseDuration reads a duration such as "100ms", "1h30m" or "7d". Only zero
// may go without a unit.
func ParseDuration(text string) (time.Duration, error) {
	if strings.TrimSpace(text) == "0" {
		return 0, nil
	}
	n, terms := sum(text, durationUnits)
	if terms == 0 {
		return 0, fmt.Errorf("%q is not a duration; write it like 100ms, 30s, 1h30m or 7d", text)
	}
	return time.Duration(n), nil
}

// FormatSize writes n exactly, in the largest binary unit that divides it.
func FormatSize(n int64) string {
	return format(n, sizeUnits, "PiB", "TiB", "GiB", "MiB", "KiB")
}

// FormatDuration writes d exactly, in the largest unit that divides it.
func FormatDuration(d time.Duration) string {
	return format(int64(d), durationUnits, "d", "h", "m", "s", "ms", "us", "ns")
}

func format(n int64, units map[string]int64, largestFirst ...string) string {
	for _, name := range largestFirst {
		if scale := units[strings.ToLower(name)]; n > 0 && n%scale == 0 {
			return strconv.FormatInt(n/scale, 10) + name
		}
	}
	return strconv.FormatInt(n, 10)
}
