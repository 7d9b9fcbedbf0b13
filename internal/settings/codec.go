package settings

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A codec moves one setting between text and its place in a Topic.
type codec struct {
	kind Kind
	set  func(t *Topic, text string) error
	get  func(t *Topic) string
}

// A unit says how a number is typed and how it is stored.
type unit struct {
	// parse reads a number with a suffix, and returns it as a plain one.
	parse func(string) (int64, error)
	// scale is the stored value of the plain number 1.
	scale int64
	// forever is the plain number from which a value is as good as endless.
	forever int64
}

var (
	count = unit{scale: 1, forever: math.MaxInt64, parse: func(text string) (int64, error) {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}}
	size = unit{scale: 1, forever: math.MaxInt64, parse: ParseSize}
	// A century leaves room to add two durations without overflow.
	millis = unit{scale: int64(time.Millisecond), forever: (36500 * day).Milliseconds(), parse: func(text string) (int64, error) {
		d, err := ParseDuration(text)
		if err == nil && d%time.Millisecond != 0 {
			err = fmt.Errorf("%s is not a whole number of milliseconds", text)
		}
		return d.Milliseconds(), err
	}}
)

func (u unit) read(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	return u.parse(text)
}

// bounded is a number from least to most.
func bounded[T ~int32 | ~int64](kind Kind, u unit, least, most int64, field func(*Topic) *T) codec {
	return codec{
		kind: kind,
		get:  func(t *Topic) string { return strconv.FormatInt(int64(*field(t))/u.scale, 10) },
		set: func(t *Topic, text string) error {
			n, err := u.read(text)
			switch {
			case err != nil:
				return err
			case n < least:
				return fmt.Errorf("%s is below the minimum of %d", text, least)
			case n > most:
				return fmt.Errorf("%s is above the maximum of %d", text, most)
			}
			*field(t) = T(min(n, u.forever) * u.scale)
			return nil
		},
	}
}

// limit is a number that may also be Unlimited, which Kafka spells as none.
func limit[T ~int64](u unit, least int64, none string, field func(*Topic) *T) codec {
	finite := bounded(Long, u, least, math.MaxInt64, field)
	return codec{
		kind: Long,
		get: func(t *Topic) string {
			if *field(t) == Unlimited {
				return none
			}
			return finite.get(t)
		},
		set: func(t *Topic, text string) error {
			if n, err := u.read(text); err == nil && (n == Unlimited || n >= u.forever) {
				*field(t) = Unlimited
				return nil
			}
			return finite.set(t, text)
		},
	}
}

// tied adds Kafka's -2 to a local limit.
func tied(flag func(*Topic) *bool, c codec) codec {
	const followTotal = "-2"
	return codec{
		kind: c.kind,
		get: func(t *Topic) string {
			if *flag(t) {
				return followTotal
			}
			return c.get(t)
		},
		set: func(t *Topic, text string) error {
			if *flag(t) = text == followTotal; *flag(t) {
				return nil
			}
			return c.set(t, text)
		},
	}
}

func ratio(field func(*Topic) *float64) codec {
	return codec{
		kind: Double,
		get:  func(t *Topic) string { return strconv.FormatFloat(*field(t), 'f', -1, 64) },
		set: func(t *Topic, text string) error {
			f, err := strconv.ParseFloat(text, 64)
			if err != nil || math.IsNaN(f) || f < 0 || f > 1 {
				return fmt.Errorf("%q is not a number from 0 to 1", text)
			}
			*field(t) = f
			return nil
		},
	}
}

// pick finds text among the options, in any letter case.
func pick(text string, options ...string) (int, error) {
	i := slices.IndexFunc(options, func(o string) bool { return strings.EqualFold(o, text) })
	if i < 0 {
		return 0, fmt.Errorf("%q is not one of %s", text, strings.Join(options, ", "))
	}
	return i, nil
}

func choice(field func(*Topic) *string, options ...string) codec {
	return codec{
		kind: String,
		get:  func(t *Topic) string { return *field(t) },
		set: func(t *Topic, text string) error {
			i, err := pick(text, options...)
			*field(t) = options[i]
			return err
		},
	}
}

func toggle(kind Kind, off, on string, field func(*Topic) *bool) codec {
	return codec{
		kind: kind,
		get: func(t *Topic) string {
			if *field(t) {
				return on
			}
			return off
		},
		set: func(t *Topic, text string) error {
			i, err := pick(text, off, on)
			*field(t) = i == 1
			return err
		},
	}
}

var durability = codec{
	kind: String,
	get:  func(t *Topic) string { return t.Durability.String() },
	set: func(t *Topic, text string) error {
		i, err := pick(text, durabilityNames...)
		t.Durability = Durability(i)
		return err
	},
}

// cleanupPolicy is a list. As in Kafka, an empty one keeps every record.
var cleanupPolicy = codec{
	kind: List,
	get: func(t *Topic) string {
		var policies []string
		if t.Compact {
			policies = append(policies, "compact")
		}
		if t.Delete {
			policies = append(policies, "delete")
		}
		return strings.Join(policies, ",")
	},
	set: func(t *Topic, text string) error {
		var chosen [2]bool
		for _, policy := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
			i, err := pick(policy, "compact", "delete")
			if err != nil {
				return err
			}
			chosen[i] = true
		}
		t.Compact, t.Delete = chosen[0], chosen[1]
		return nil
	},
}

// The remaining codecs check a value and store nothing.

var anyBoolean = codec{kind: Boolean, set: func(_ *Topic, text string) error {
	_, err := pick(text, "true", "false")
	return err
}}

func anyInteger(kind Kind) codec {
	return codec{kind: kind, set: func(_ *Topic, text string) error {
		_, err := count.read(text)
		return err
	}}
}

func anyText(kind Kind) codec {
	return codec{kind: kind, set: func(*Topic, string) error { return nil }}
}

func only(kind Kind, value, reason string) codec {
	return codec{kind: kind, set: func(_ *Topic, text string) error {
		if !strings.EqualFold(text, value) {
			return fmt.Errorf("only %s is supported: %s", value, reason)
		}
		return nil
	}}
}
