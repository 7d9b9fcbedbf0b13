package cli

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/client"
	"github.com/tierlog/tierlog/internal/settings"
)

func (a *app) topicCommand() *cobra.Command {
	return a.talksToServer(parent("topic", "List, create, change and delete topics",
		a.topicListCommand(), a.topicDescribeCommand(), a.topicCreateCommand(),
		a.topicAlterCommand(), a.topicTrimCommand(), a.topicDeleteCommand()))
}

func (a *app) topicListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List the topics",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.Topics(ctx)
			if err != nil {
				return err
			}
			return show(a, list, func(w io.Writer) {
				fmt.Fprintln(w, "TOPIC\tPARTITIONS\tDURABILITY\tOFFSETS\tON DISK\tIN SEGMENT OBJECTS")
				for _, topic := range list.Topics {
					fmt.Fprintf(w, "%s\t%d\t%s\t%s\n", topic.Name, len(topic.Partitions), topic.Durability, formatTotals(topic))
				}
			})
		}),
	}
}

func formatTotals(topic api.Topic) string {
	var offsets, local, remote int64
	for _, p := range topic.Partitions {
		if !p.Loaded {
			return "not loaded\t\t"
		}
		offsets, local, remote = offsets+p.End-p.Start, local+p.LocalBytes, remote+p.RemoteBytes
	}
	return fmt.Sprintf("%d\t%s\t%s", offsets, formatBytes(local), formatBytes(remote))
}

func (a *app) topicDescribeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "describe TOPIC", Aliases: []string{"show"},
		Short: "Show a topic's settings, and what each tier holds",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeFirst(topicNames),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			topic, err := c.Topic(ctx, args[0])
			if err != nil {
				return err
			}
			return show(a, topic, func(w io.Writer) {
				fmt.Fprintln(w, "SETTING\tVALUE\t")
				for _, s := range topic.Settings {
					fmt.Fprintf(w, "%s\t%s\t", s.Name, withUnit(s))
					if s.Overridden {
						fmt.Fprint(w, "(set on this topic)")
					}
					fmt.Fprintln(w)
				}
				fmt.Fprintln(w)
				describePartitions(w, topic)
			})
		}),
	}
}

// withUnit writes a setting's value as a person would type it.
func withUnit(s api.Setting) string {
	switch n, err := strconv.ParseInt(s.Value, 10, 64); {
	case err != nil || n < 0:
		return printable(s.Value)
	case n == 1<<63-1:
		return "-1"
	case strings.HasSuffix(s.Name, ".ms"):
		return settings.FormatDuration(time.Duration(n) * time.Millisecond)
	case strings.HasSuffix(s.Name, ".bytes"):
		return settings.FormatSize(n)
	}
	return s.Value
}

func (a *app) topicCreateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "create TOPIC [SETTING=VALUE]...",
		Short: "Create a topic",
		Long:  "Create a topic. It is no error if the topic exists with the settings given.",
		Example: `  tierlog topic create orders partitions=4 retention.ms=365d
  tierlog topic create users cleanup.policy=compact durability=bucket`,
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completeSettings,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			changes, err := parseChanges(args[1:], nil)
			if err != nil {
				return err
			}
			topic, err := c.CreateTopic(ctx, args[0], changes)
			if err != nil {
				return err
			}
			return a.showOverrides(topic)
		}),
	}
}

func (a *app) topicAlterCommand() *cobra.Command {
	var reset []string
	cmd := &cobra.Command{
		Use:   "alter TOPIC [SETTING=VALUE]...",
		Short: "Change a topic's settings, or add partitions",
		Example: `  tierlog topic alter orders partitions=8 local.retention.ms=6h
  tierlog topic alter orders --reset retention.ms`,
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completeSettings,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			changes, err := parseChanges(args[1:], reset)
			if err != nil {
				return err
			}
			if len(changes) == 0 {
				return usagef("give a SETTING=VALUE, or --reset SETTING")
			}
			topic, err := c.AlterTopic(ctx, args[0], changes)
			if err != nil {
				return err
			}
			return a.showOverrides(topic)
		}),
	}
	cmd.Flags().StringSliceVar(&reset, "reset", nil, "settings to return to their defaults")
	return cmd
}

func parseChanges(pairs, reset []string) (api.Changes, error) {
	changes := api.Changes{}
	for _, name := range reset {
		changes[name] = nil
	}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if _, repeated := changes[name]; !ok || repeated {
			return nil, usagef("%q is not SETTING=VALUE, or repeats a setting", pair)
		}
		changes[name] = new(api.Scalar(value))
	}
	return changes, nil
}

func (a *app) completeSettings(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.completeFirst(topicNames)(cmd, args, prefix)
	}
	var names []string
	for _, s := range settings.Defaults().Describe(nil) {
		names = append(names, cobra.CompletionWithDesc(s.Name+"=", s.Doc))
	}
	return names, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
}

func (a *app) showOverrides(topic api.Topic) error {
	return show(a, topic, func(w io.Writer) {
		fmt.Fprintf(w, "%s has %s", topic.Name, plural(len(topic.Partitions), "partition"))
		for _, s := range topic.Settings {
			if s.Overridden && s.Name != "partitions" {
				fmt.Fprintf(w, ", %s=%s", s.Name, withUnit(s))
			}
		}
		fmt.Fprintln(w)
	})
}

func (a *app) topicTrimCommand() *cobra.Command {
	var to string
	var partition partitionFlag
	cmd := &cobra.Command{
		Use:   "trim TOPIC --to POSITION",
		Short: "Delete the records before a position",
		Long:  "Delete the records before a position, from both tiers.\n\n" + positionHelp,
		Example: `  tierlog topic trim orders --to 2026-01-01
  tierlog topic trim orders --partition 2 --to 1500`,
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeFirst(topicNames),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			position, err := parsePosition("to", to)
			if err != nil {
				return err
			}
			topic, err := c.Topic(ctx, args[0])
			if err != nil {
				return err
			}
			partitions, err := partition.selectFrom(topic)
			if err != nil {
				return err
			}
			if position.Anchor == api.AtOffset && len(partitions) > 1 {
				return usagef("an offset needs --partition, since %s has %d", topic.Name, len(partitions))
			}
			for i, p := range partitions {
				if _, err := c.Trim(ctx, topic.Name, p.Partition, to); err != nil {
					return fmt.Errorf("%w (after trimming %s)", err, plural(i, "partition"))
				}
			}
			if topic, err = c.Topic(ctx, topic.Name); err != nil {
				return err
			}
			return show(a, topic, func(w io.Writer) { describePartitions(w, topic) })
		}),
	}
	cmd.Flags().StringVar(&to, "to", "", "the first `position` to keep")
	partition.register(cmd, "trim only this partition")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	return cmd
}

func (a *app) topicDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use: "delete TOPIC", Aliases: []string{"rm"},
		Short: "Delete a topic from both tiers",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeFirst(topicNames),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.DeleteTopic(ctx, args[0]); err != nil {
				return err
			}
			return a.showDeleted(args[0])
		}),
	}
}

func (a *app) showDeleted(name string) error {
	return show(a, map[string]string{"deleted": name}, func(w io.Writer) { fmt.Fprintf(w, "deleted %s\n", printable(name)) })
}
