package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/buckets"
	"github.com/tierlog/tierlog/internal/client"
	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/group"
	"github.com/tierlog/tierlog/internal/httpapi"
	"github.com/tierlog/tierlog/internal/service"
)

const allSlots = -1

// bucketFlags name a bucket to read without a server.
type bucketFlags struct {
	url, endpoint, region string
	slot                  int
}

func (f *bucketFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.url, "bucket", "", "read this `URL` with no server: a directory, or s3://bucket/prefix")
	flags.StringVar(&f.endpoint, "endpoint", "", "the bucket's store, if it is not AWS ($TIERLOG_REMOTE_ENDPOINT)")
	flags.StringVar(&f.region, "region", "", "the bucket's region ($TIERLOG_REMOTE_REGION)")
	flags.IntVar(&f.slot, "slot", allSlots, "read only this slot of the bucket; -1 reads all")
}

// withBucket runs a read replica of each store in the bucket, on a temporary
// directory, and offers each through the same API as a server.
func (a *app) withBucket(ctx context.Context, f bucketFlags, run func([]source) error) error {
	scratch, err := os.MkdirTemp("", "tierlog-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	c := config.Defaults()
	if c.Remote, err = config.LoadRemote(f.url, f.endpoint, f.region, a.Environ); err != nil {
		return usageError{err}
	}
	c.Remote.ReadOnly = true
	stores, err := buckets.Stores(ctx, c.Remote)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Remote.Location, err)
	}
	if f.slot != allSlots {
		stores = slices.DeleteFunc(stores, func(s buckets.Store) bool { return s.Slot == nil || *s.Slot != f.slot })
	}
	if len(stores) == 0 {
		return api.Errorf(api.NotFound, "%s holds no tierlog store, or not the slot asked for", c.Remote.Location)
	}

	logger := a.newLogger(config.Log{Level: slog.LevelWarn})
	var sources []source
	for i, store := range stores {
		c.DataDirs, c.Remote.Location = []string{filepath.Join(scratch, strconv.Itoa(i))}, store.Location
		replica, closeReplica, err := openReplica(ctx, c, logger)
		if err != nil {
			return fmt.Errorf("%s: %w", store.Location, err)
		}
		defer closeReplica()
		sources = append(sources, source{replica, store.Slot})
	}
	return run(sources)
}

func openReplica(ctx context.Context, c config.Config, logger *slog.Logger) (*client.Client, func(), error) {
	options, err := service.EngineOptions(ctx, c, logger)
	anyone, authErr := auth.New()
	if err := errors.Join(err, authErr); err != nil {
		return nil, nil, err
	}
	e, err := engine.Open(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	groups := group.NewCoordinator(e, logger)
	server := httpapi.New(httpapi.Options{Auth: anyone, Logger: logger})
	server.Ready(e, groups, nil)
	replica, disconnect := client.InProcess(server)
	return replica, func() {
		disconnect()
		groups.Close()
		_ = e.Close(context.WithoutCancel(ctx)) // a replica has nothing to lose
	}, nil
}
