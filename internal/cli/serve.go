package cli

import (
	"log/slog"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/service"
)

// maxOutsideHeapBytes is kept back from Go's memory limit, for the program's
// code and the mapped indexes.
const maxOutsideHeapBytes = 32 << 20

func (a *app) serveCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long: `Run the server. Without a file it listens on 127.0.0.1:9092 (Kafka) and
127.0.0.1:8092 (HTTP), and keeps both tiers under ./data. With cluster.etcd
set, it is one node of a cluster.

SIGTERM or Ctrl-C ships what the bucket lacks and exits 0. If that takes longer
than stop_timeout, it says what is left and exits 1.`,
		Example: `  tierlog serve
  tierlog serve --config config.yaml
  TIERLOG_REMOTE_URL=s3://logs/orders tierlog serve`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.loadConfig(file)
			if err != nil {
				return err
			}
			if a.getenv("GOMEMLIMIT") == "" {
				limit := c.Limits.Memory - min(c.Limits.Memory/4, maxOutsideHeapBytes)
				defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
			}
			logger := a.newLogger(c.Log)
			if err := service.Run(cmd.Context(), c, service.Options{Logger: logger, Version: a.version()}); err != nil {
				if c.Log.Format == "json" {
					logger.Error("exiting", "error", err)
				} else {
					a.notify("%v", err)
				}
				return logged{err}
			}
			return nil
		},
	}
	addConfigFlag(cmd, &file)
	return cmd
}

func (a *app) newLogger(c config.Log) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.Level}
	if c.Format == "json" {
		return slog.New(slog.NewJSONHandler(a.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(a.Stderr, options))
}
