package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"unicode"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/service"
	"github.com/tierlog/tierlog/internal/verify"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

func (a *app) verifyCommand() *cobra.Command {
	var file string
	var repair, disksLost bool
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check the disk and the bucket, and repair them",
		Long: `Read every byte of the disk and the bucket, and check them against the manifests,
their checksums and each other. Without --repair nothing is changed, and the
bucket can be checked beside a running server and with read-only credentials.

--repair needs the server stopped. Run it on the server's own disk if that still
exists, since it heals each tier from the other. It sets aside what it cannot use.

In a cluster it checks the whole bucket, and this node's disk. --repair needs
every node stopped, and mends only the bucket: run it on each node in turn.

Exit codes: 0 all is sound, 1 there is damage, 3 records are lost, 2 the
configuration is wrong, 4 the check could not finish, 5 the bucket refused.`,
		Example: `  tierlog verify --config config.yaml
  tierlog verify --config config.yaml --repair`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, node, err := a.loadNode(cmd.Context(), file)
			if err != nil {
				return err
			}
			steps := &stepBar{app: a}
			report, err := verify.Run(cmd.Context(), verify.Options{Node: node, Repair: repair, DisksLost: disksLost, Progress: steps.update})
			steps.finish()
			if err == nil || len(report.Findings) > 0 {
				if err := show(a, report, func(w io.Writer) { describeReport(w, report, err == nil) }); err != nil {
					return err
				}
			}
			return verifyOutcome(report, err)
		},
	}
	addConfigFlag(cmd, &file)
	cmd.Flags().BoolVar(&repair, "repair", false, "mend what can be mended")
	cmd.Flags().BoolVar(&disksLost, "disks-lost", false, "let --repair make a cluster's store.json anew, when no member's disk is left")
	return a.printsJSON(cmd)
}

// loadNode returns the options of a node for a command that works on its storage.
func (a *app) loadNode(ctx context.Context, file string) (config.Config, engine.Options, error) {
	c, err := a.loadConfig(file)
	if err != nil {
		return c, engine.Options{}, err
	}
	node, err := service.EngineOptions(ctx, c, a.newLogger(config.Log{Level: slog.LevelWarn, Format: c.Log.Format}))
	return c, node, err
}

// storageError gives the failure of such a command its exit code.
func storageError(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, remote.ErrDenied):
		return api.Errorf(api.Forbidden, "%v", err)
	case errors.Is(err, remote.ErrMisconfigured) || errors.Is(err, engine.ErrOtherStore) || errors.Is(err, tiering.ErrReadOnly) || errors.Is(err, verify.ErrNoStore):
		return usageError{err}
	}
	return api.Errorf(api.Unavailable, "%v", err)
}

func verifyOutcome(report verify.Report, err error) error {
	switch damage := report.Count(verify.Damage); {
	case err != nil:
		return storageError(err)
	case damage > 0 && report.Repair != nil:
		return errors.New("damage remains")
	case damage > 0 && report.Cluster:
		return errors.New("there is damage; for any in the bucket, stop every node, and run this again with --repair")
	case damage > 0:
		return errors.New("there is damage; stop the server, and run this again with --repair")
	case report.Count(verify.Lost) > 0:
		return api.Errorf(api.NotFound, "records are lost; all others are sound")
	}
	return nil
}

func describeReport(w io.Writer, r verify.Report, finished bool) {
	describeFindings(w, r.Findings)
	if r.Repair != nil && len(r.Repair.Actions) > 0 {
		fmt.Fprintln(w, "\nRepairs:")
		describeFindings(w, r.Repair.Actions)
	}
	if r.Repair != nil && len(r.Repair.Remaining) > 0 {
		fmt.Fprintln(w, "\nAfterwards:")
		describeFindings(w, r.Repair.Remaining)
	}
	if !finished {
		return
	}
	if len(r.Findings) > 0 {
		fmt.Fprintln(w)
	}
	c := r.Checked
	fmt.Fprintf(w, "Checked %s of %s: %s, %s and %s.\n", formatBytes(c.Bytes), plural(int(c.Partitions), "partition"),
		plural(int(c.SegmentObjects), "segment object"), plural(int(c.TailObjects), "tail object"), plural(int(c.LocalSegments), "local segment"))
	switch {
	case r.Count(verify.Damage)+r.Count(verify.Lost) > 0:
	case r.Count(verify.Repaired) > 0:
		fmt.Fprintln(w, "Everything is repaired.")
	default:
		fmt.Fprintln(w, "No damage found.")
	}
}

func describeFindings(w io.Writer, findings []verify.Finding) {
	for _, f := range findings {
		var parts []string
		if f.Slot != nil {
			parts = append(parts, fmt.Sprintf("slot %d", *f.Slot))
		}
		if f.Partition != "" {
			parts = append(parts, f.Partition)
		}
		if f.Where != "" {
			parts = append(parts, printable(f.Where))
		}
		if f.Offsets != nil {
			parts = append(parts, f.Offsets.String())
		}
		fmt.Fprintf(w, "%s\t%s\n", f.Kind, strings.Join(append(parts, printableText(f.Message)), ": "))
	}
}

// printableText replaces what would disturb a terminal, in a message that may quote a file.
func printableText(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// stepBar shows a bar of bytes for each step of a long command.
type stepBar struct {
	*app
	step  string
	total int64
	bar   *progressbar.ProgressBar
}

func (s *stepBar) update(step string, done, total int64) {
	if s.bar == nil || step != s.step || total != s.total {
		s.finish()
		s.step, s.total = step, total
		s.bar = s.progress(total, step, progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))
	}
	_ = s.bar.Set64(done) // a bar that cannot be drawn stops nothing
}

func (s *stepBar) finish() {
	if s.bar != nil {
		_ = s.bar.Finish()
	}
}
