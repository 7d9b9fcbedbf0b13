package cli

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/client"
)

func (a *app) groupCommand() *cobra.Command {
	return a.talksToServer(parent("group", "Show and move consumer groups' offsets",
		a.groupListCommand(), a.groupDescribeCommand(), a.groupSeekCommand(), a.groupDeleteCommand()))
}

func (a *app) groupListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List the groups and their lag",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.Groups(ctx)
			if err != nil {
				return err
			}
			return show(a, list, func(w io.Writer) { describeGroups(w, list.Groups) })
		}),
	}
}

func describeGroups(w io.Writer, groups []api.Group) {
	fmt.Fprintln(w, "GROUP\tSTATE\tMEMBERS\tLAG")
	for _, g := range groups {
		fmt.Fprintf(w, "%s\t%s\t%d\t%s\n", printable(g.Name), g.State, g.Members, formatLag(g.Offsets...))
	}
}

func formatLag(offsets ...api.GroupOffset) string {
	var total int64
	for _, o := range offsets {
		if o.Lag == nil {
			return "not loaded"
		}
		total += *o.Lag
	}
	return strconv.FormatInt(total, 10)
}

func (a *app) groupDescribeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "describe GROUP", Aliases: []string{"show"},
		Short: "Show a group's committed offsets and lag",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeFirst(groupNames),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			group, err := c.Group(ctx, args[0])
			if err != nil {
				return err
			}
			return a.showGroup(group)
		}),
	}
}

func (a *app) showGroup(g api.Group) error {
	return show(a, g, func(w io.Writer) {
		fmt.Fprintf(w, "%s has %s (%s)\n\n", printable(g.Name), plural(g.Members, "member"), g.State)
		fmt.Fprintln(w, "PARTITION\tOFFSET\tLAG\tCOMMITTED")
		for _, o := range g.Offsets {
			fmt.Fprintf(w, "%s-%d\t%d\t%s\t%s\n", o.Topic, o.Partition, o.Offset, formatLag(o), o.CommittedAt.Format(time.RFC3339))
		}
	})
}

func (a *app) groupSeekCommand() *cobra.Command {
	var to string
	var partition partitionFlag
	cmd := &cobra.Command{
		Use: "seek GROUP TOPIC --to POSITION", Aliases: []string{"reset"},
		Short: "Set where a group reads next",
		Long:  "Set where a group reads next. Its consumers must be stopped.\n\n" + positionHelp,
		Example: `  tierlog group seek billing orders --to start
  tierlog group seek billing orders --to -2h
  tierlog group seek billing orders --partition 0 --to 1500`,
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeFirst(groupNames),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			group, err := c.Commit(ctx, args[0], api.Commit{Topic: args[1], Partition: partition.number, Offset: api.Scalar(to)})
			if err != nil {
				return err
			}
			return a.showGroup(group)
		}),
	}
	cmd.Flags().StringVar(&to, "to", "", "the `position` to read next")
	partition.register(cmd, "move only this partition")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	return cmd
}

func (a *app) groupDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use: "delete GROUP", Aliases: []string{"rm"},
		Short: "Delete the offsets of a group that has no members",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeFirst(groupNames),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.DeleteGroup(ctx, args[0]); err != nil {
				return err
			}
			return a.showDeleted(args[0])
		}),
	}
}
