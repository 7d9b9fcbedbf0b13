package cli

import (
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
)

const positionHelp = `A position is start, end, an offset, -10 (ten offsets before the end), -1h (an
hour ago), a date in UTC such as 2026-01-31, or a time such as 2026-01-31T12:00:00Z.`

func parsePosition(flag, text string) (api.Position, error) {
	position, err := api.ParsePosition(text, time.Now())
	if err != nil {
		return position, usagef("--%s: %v", flag, err)
	}
	return position, nil
}

// partitionFlag is --partition. Its number is nil unless it is given.
type partitionFlag struct{ number *int32 }

func (f *partitionFlag) register(cmd *cobra.Command, usage string) {
	cmd.Flags().VarP(f, "partition", "p", usage)
}

func (f *partitionFlag) Type() string { return "number" }

func (f *partitionFlag) String() string {
	if f.number == nil {
		return ""
	}
	return strconv.Itoa(int(*f.number))
}

func (f *partitionFlag) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return errors.New("partitions are numbered from 0")
	}
	f.number = new(int32(n))
	return nil
}

// selectFrom returns the partition that was given, or else all of the topic's.
func (f *partitionFlag) selectFrom(topic api.Topic) ([]api.Partition, error) {
	switch {
	case f.number == nil:
		return topic.Partitions, nil
	case int(*f.number) >= len(topic.Partitions):
		return nil, api.Errorf(api.NotFound, "there is no partition %d; %s has %d", *f.number, topic.Name, len(topic.Partitions))
	}
	return topic.Partitions[*f.number:][:1], nil
}

// keyFlag is --key. It is nil unless it is given, since the empty key is a key too.
type keyFlag []byte

func (f *keyFlag) register(cmd *cobra.Command, usage string) { cmd.Flags().VarP(f, "key", "k", usage) }

func (f *keyFlag) Type() string   { return "string" }
func (f *keyFlag) String() string { return string(*f) }

func (f *keyFlag) Set(text string) error {
	*f = keyFlag(text)
	return nil
}
