package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/client"
)

func (a *app) statusCommand() *cobra.Command {
	return a.talksToServer(&cobra.Command{
		Use:   "status",
		Short: "Show where the data is, and what is not yet in the bucket",
		Example: `  tierlog status
  tierlog status --json | jq .upload_lag_ms`,
		Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := c.Status(ctx)
			if err != nil {
				return err
			}
			return show(a, status, func(w io.Writer) { describeStatus(w, status) })
		}),
	})
}

func (a *app) flushCommand() *cobra.Command {
	return a.talksToServer(&cobra.Command{
		Use:     "flush",
		Short:   "Wait until every acknowledged record is in the bucket",
		Example: "  tierlog produce events < today.log && tierlog flush",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			return c.Flush(ctx)
		}),
	})
}

func describeStatus(w io.Writer, s api.Status) {
	role := fmt.Sprintf("writer at epoch %d", s.Epoch)
	if s.ReadOnly {
		role = "read replica"
	}
	if s.Slot != nil {
		role += fmt.Sprintf(" in slot %d", *s.Slot)
	}
	bucket := "has every record"
	if c := s.Cluster; c != nil {
		role = fmt.Sprintf("node %d", c.Node)
		if c.Leaderless > 0 || slices.ContainsFunc(c.Members, func(m api.Member) bool { return m.Vitals == nil }) {
			bucket = "has every record of the leaders that answer"
		}
	}
	if s.UploadLagMs > 0 {
		bucket = "is " + formatMillis(s.UploadLagMs) + " behind"
	}
	if s.Bucket.Error != "" {
		bucket += ", and FAILS: " + s.Bucket.Error
	}
	fmt.Fprintf(w, "server\t%s, %s, up %s\n", s.Version, role, formatMillis(s.Now.Sub(s.StartedAt).Milliseconds()))
	fmt.Fprintf(w, "bucket\t%s %s\n", s.Bucket.URL, bucket)
	fmt.Fprintf(w, "disk\t%s of %s, %s of it cache\n", formatBytes(s.Disk.Bytes), formatBytes(s.Disk.Limit), formatBytes(s.Cache.Bytes))
	if s.Cluster != nil {
		summarizeCluster(w, *s.Cluster)
		fmt.Fprintln(w)
		describeMembers(w, s.Cluster.Members)
	}
	if len(s.Topics) > 0 {
		fmt.Fprintln(w)
		describePartitions(w, s.Topics...)
	}
	if len(s.Groups) > 0 {
		fmt.Fprintln(w)
		describeGroups(w, s.Groups)
	}
	if s.GroupsError != "" {
		fmt.Fprintf(w, "\nGroups are missing: %s\n", s.GroupsError)
	}
}

func describePartitions(w io.Writer, topics ...api.Topic) {
	fmt.Fprint(w, "PARTITION\t")
	if topics[0].Partitions[0].Replication != nil {
		fmt.Fprint(w, "LEADER\tEPOCH\tREPLICAS\tIN SYNC\t")
	}
	fmt.Fprintln(w, "BUCKET ONLY\tBOTH\tLOCAL ONLY\tON DISK\tIN SEGMENT OBJECTS\tNOT IN BUCKET")
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			fmt.Fprintf(w, "%s-%d\t", topic.Name, p.Partition)
			if p.Replication != nil {
				fmt.Fprintf(w, "%s\t", formatReplication(*p.Replication))
			}
			if !p.Loaded {
				fmt.Fprintf(w, "not loaded\t\t\t\t\t\t%s\n", p.Error)
				continue
			}
			behind := "-"
			if p.UploadLagMs > 0 {
				behind = formatBytes(p.UnshippedBytes) + " for " + formatMillis(p.UploadLagMs)
			}
			shipped := min(max(p.Shipped, p.LocalStart), p.End)
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
				formatOffsets(p.Start, p.LocalStart), formatOffsets(p.LocalStart, shipped), formatOffsets(shipped, p.End),
				formatBytes(p.LocalBytes), formatBytes(p.RemoteBytes), behind, p.Error)
		}
	}
}

// formatOffsets writes [base, end) by its first and last offsets.
func formatOffsets(base, end int64) string {
	if base >= end {
		return "-"
	}
	return fmt.Sprintf("%d..%d", base, end-1)
}
