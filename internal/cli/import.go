package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/importer"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// leasePatience is how long an import waits for the store, beyond the lease of a writer that died.
const leasePatience = 15 * time.Second

var errImportCluster = errors.New("a cluster takes no import: import first, into a new store and without cluster.etcd, and then grow that node into a cluster")

func (a *app) importCommand() *cobra.Command {
	var file string
	var topics []string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "import KAFKA_LOG_DIR...",
		Short: "Import the topics and group offsets of a stopped Kafka broker",
		Long: `Import the log directories of a stopped Kafka broker, or of several, with their
offsets, timestamps and group offsets. The tierlog server must be stopped too.
A cluster takes no import: import into a single node, and then grow that.

The source is never changed, and may be larger than this node's disk. An import
that was interrupted goes on when it is run again. Imported topics keep
everything until you give them a policy. Records of aborted and undecided
transactions are left out. If a topic is refused the others are still imported,
and the exit code is 1.`,
		Example: `  tierlog import --dry-run /var/lib/kafka/data
  tierlog import --config config.yaml /var/lib/kafka/data --topic orders`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, sources []string) error {
			ctx := cmd.Context()
			c, node, err := a.loadNode(ctx, file)
			if err != nil {
				return err
			}
			if err := checkImport(c, sources); err != nil {
				return usageError{err}
			}
			if err := refuseCluster(ctx, node); err != nil {
				return err
			}
			steps := &stepBar{app: a}
			defer steps.finish()
			plan, err := importer.Survey(ctx, importer.Options{Sources: sources, Topics: topics, Progress: steps.update})
			if errors.Is(err, fs.ErrNotExist) {
				return usageError{err}
			} else if err != nil {
				return err
			}
			if dryRun {
				err = rehearseImport(ctx, node, plan)
			} else {
				err = runImport(ctx, c, node, plan)
			}
			if steps.finish(); err != nil {
				return storageError(err)
			}
			if err := show(a, plan, func(w io.Writer) { describeImport(w, plan, dryRun) }); err != nil {
				return err
			}
			if n := plan.Refusals(); n > 0 {
				return fmt.Errorf("not everything can be imported: %s", plural(n, "refusal"))
			}
			return nil
		},
	}
	addConfigFlag(cmd, &file)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "read and check everything, and write nothing")
	cmd.Flags().StringSliceVarP(&topics, "topic", "t", nil, "import only this topic; may be repeated")
	return a.printsJSON(cmd)
}

// refuseCluster looks at the store before the source is read, which can take hours.
// Any other trouble with the bucket is for the import itself to wait out or report.
func refuseCluster(ctx context.Context, node engine.Options) error {
	ctx, cancel := context.WithTimeout(ctx, leasePatience)
	defer cancel()
	if catalog, err := manifest.ReadCatalog(ctx, remote.NewClient(node.Bucket, remote.ClientOptions{Logger: node.Logger})); err == nil && catalog.Clustered() {
		return usageError{errImportCluster}
	}
	return nil
}

func checkImport(c config.Config, sources []string) error {
	if c.Cluster.Enabled() {
		return errImportCluster
	}
	if c.Remote.ReadOnly {
		return errors.New("remote.read_only is set; import with the writer's configuration")
	}
	written := slices.Clone(c.DataDirs)
	if dir := c.Remote.Location.Dir; dir != "" {
		written = append(written, dir)
	}
	return importer.CheckApart(sources, written)
}

// rehearseImport compares the plan with the store through a read replica on a temporary directory.
func rehearseImport(ctx context.Context, node engine.Options, plan *importer.Plan) error {
	if node.Slots > 0 {
		plan.Notes = append(plan.Notes, "the import takes a free slot, as a server would; which one is not known yet, so its topics were not compared")
		return nil
	}
	scratch, err := os.MkdirTemp("", "tierlog-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	node.DataDirs, node.ReadOnly = []string{scratch}, true
	replica, err := engine.Open(ctx, node)
	if errors.Is(err, remote.ErrNotFound) {
		return nil // a new store has nothing to clash with
	} else if err != nil {
		return err
	}
	return errors.Join(plan.Compare(ctx, replica), replica.Close(context.WithoutCancel(ctx)))
}

func runImport(ctx context.Context, c config.Config, node engine.Options, plan *importer.Plan) error {
	patient, cancel := context.WithTimeout(ctx, c.Remote.Lease+leasePatience)
	defer cancel()
	e, err := engine.Open(patient, node)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the store's lease is not to be had; stop its server, and check that the bucket answers: %w", err)
	} else if errors.Is(err, manifest.ErrClustered) {
		return fmt.Errorf("%w: %w", engine.ErrOtherStore, errImportCluster)
	} else if err != nil {
		return err
	}
	if node.Slots > 0 {
		plan.Notes = append(plan.Notes, fmt.Sprintf("the import went into slot %d", e.Status().Slot))
	}
	if err = plan.Run(ctx, e); err != nil {
		err = fmt.Errorf("%w; run the same command again to go on", err)
	}
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.StopTimeout)
	defer cancel()
	return errors.Join(err, e.Close(stopping))
}

func describeImport(w io.Writer, plan *importer.Plan, dryRun bool) {
	var topics int
	var records, bytes int64
	var remarks []string
	remark := func(label, subject string, texts ...string) {
		for _, text := range texts {
			remarks = append(remarks, label+": "+printableText(subject+text))
		}
	}
	fmt.Fprintln(w, "PARTITION\tSTART\tEND\tRECORDS\tSIZE\tABORTED\tUNDECIDED\tALREADY HERE")
	for _, t := range plan.Topics {
		if remark("refused", "topic "+t.Name+": ", t.Refused...); len(t.Refused) > 0 {
			continue
		}
		topics++
		if t.Compacted {
			remark("note", t.Name+": ", "Kafka compacted it; to go on with that, set cleanup.policy=compact")
		}
		for _, p := range t.Partitions {
			name, resumed := engine.PartitionName(t.Name, p.Number), "-"
			if p.Resumed > 0 {
				resumed = fmt.Sprintf("below %d", p.Resumed)
			}
			fmt.Fprintf(w, "%s\t%d\t%d\t%s\t%s\t%d\t%d\t%s\n", name, p.Start, p.End, humanize.Comma(p.Records), formatBytes(p.Bytes), p.Aborted, p.Undecided, resumed)
			records, bytes = records+p.Records, bytes+p.Bytes
			remark("note", name+": ", p.Notes...)
		}
	}
	if len(plan.Groups) > 0 {
		fmt.Fprintln(w, "\nGROUP\tPARTITION\tOFFSET")
	}
	for _, g := range plan.Groups {
		for _, c := range g.Commits {
			kept := ""
			if c.Kept {
				kept = " (the node already has a position, which stays)"
			}
			fmt.Fprintf(w, "%s\t%s\t%d%s\n", printable(g.Name), engine.PartitionName(c.Topic, c.Partition), c.Offset, kept)
		}
	}
	remark("note", "", plan.Notes...)
	remark("refused", "group offsets: ", plan.GroupsRefused...)
	fmt.Fprintln(w)
	for _, text := range remarks {
		fmt.Fprintln(w, text)
	}
	verb := "Imported"
	if dryRun {
		verb = "Nothing was written. Would import"
	}
	fmt.Fprintf(w, "%s %s (%s, %s) and the offsets of %s.\n", verb, plural(topics, "topic"), plural(int(records), "record"), formatBytes(bytes), plural(len(plan.Groups), "group"))
	if topics > 0 {
		fmt.Fprintln(w, "Kafka's topic settings are not imported: a topic keeps everything until you give it a policy.")
	}
}
