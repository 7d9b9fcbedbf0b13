package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/client"
)

// maxFollowed bounds the partitions that are followed at once, each on a connection of its own.
const maxFollowed = 512

// errEnough ends the reads once --limit records are printed.
var errEnough = errors.New("enough records")

type consumeFlags struct {
	client.Read
	partition partitionFlag
	showKeys  bool
	bucket    bucketFlags
}

// A source is a server, or one slot of a bucket.
type source struct {
	client *client.Client
	slot   *int
}

func (a *app) consumeCommand() *cobra.Command {
	var f consumeFlags
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records",
		Long: `Print a topic's values, one a line, and exit at the end. Partitions come one
after another, or interleaved with --follow. With --json a line is the whole record.

` + positionHelp,
		Example: `  tierlog consume greetings
  tierlog consume logs --from -10 --follow
  tierlog consume orders --from 2026-01-01 --to 2026-02-01 --json
  tierlog consume users --key alice
  tierlog consume orders --bucket s3://logs/prod`,
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeFirst(topicNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			f.Topic = args[0]
			if err := f.check(cmd); err != nil {
				return err
			}
			if f.bucket.url == "" {
				return a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
					return a.consume(ctx, f, source{client: c})
				})(cmd, args)
			}
			return a.withBucket(cmd.Context(), f.bucket, func(sources []source) error {
				return a.consume(cmd.Context(), f, sources...)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.From, "from", "start", "the first `position` to print")
	flags.StringVar(&f.To, "to", "", "the `position` to stop before")
	flags.BoolVarP(&f.Follow, "follow", "f", false, "wait for new records, through restarts of the server")
	flags.IntVarP(&f.Limit, "limit", "n", 0, "stop after this many records")
	flags.BoolVar(&f.showKeys, "keys", false, "print each key and a tab before its value")
	(*keyFlag)(&f.Key).register(cmd, "print only the records of this key")
	f.partition.register(cmd, "read only this partition")
	f.bucket.register(cmd)
	a.talksToServer(cmd).MarkFlagsMutuallyExclusive("addr", "bucket")
	return cmd
}

func (f consumeFlags) check(cmd *cobra.Command) error {
	_, err := parsePosition("from", f.From)
	if err == nil && f.To != "" {
		_, err = parsePosition("to", f.To)
	}
	if cmd.Flags().Changed("limit") && (f.Limit < 1 || f.Limit > math.MaxInt32) {
		return usagef("--limit must be from 1 to %d", math.MaxInt32)
	}
	if f.bucket.url == "" && slices.ContainsFunc([]string{"bucket", "endpoint", "region", "slot"}, cmd.Flags().Changed) {
		return usagef("give the bucket's URL with --bucket")
	}
	return err
}

func (a *app) consume(ctx context.Context, f consumeFlags, sources ...source) error {
	out := &printer{app: a, flags: f, terminal: isTerminal(a.Stdout), out: bufio.NewWriterSize(a.Stdout, 64<<10)}
	feeds, offsets, err := out.feeds(ctx, sources)
	if err != nil {
		return err
	}
	if f.Follow && len(feeds) > maxFollowed {
		return usagef("at most %d partitions can be followed; choose one with --partition, or use a Kafka client", maxFollowed)
	}
	if f.Follow || out.terminal || isPipe(a.Stdout) {
		offsets = 0 // a bar would be mixed up with the records
	}
	out.bar = a.progress(offsets, f.Topic)

	reads, readCtx := errgroup.WithContext(ctx)
	if !f.Follow {
		reads.SetLimit(1)
	}
	for _, feed := range feeds {
		reads.Go(func() error {
			read := f.Read
			read.Partition = feed.partition.Partition
			return feed.client.Read(readCtx, read, feed)
		})
	}
	err = reads.Wait()
	_ = out.bar.Finish() // a broken terminal does not fail the work
	if errors.Is(err, errEnough) || f.Follow && ctx.Err() != nil {
		err = nil
	}
	if flushErr := out.out.Flush(); err == nil {
		return flushErr
	}
	return err
}

// A printer writes the records of any number of feeds, each record whole.
type printer struct {
	app   *app
	flags consumeFlags
	bar   *progressbar.ProgressBar
	// terminal says that the output would act on control characters.
	terminal bool

	mu      sync.Mutex
	out     *bufio.Writer
	printed int
}

// feeds lists the partitions to read, and counts their offsets. A slot that
// lacks the topic is skipped, unless all do.
func (p *printer) feeds(ctx context.Context, sources []source) (feeds []*feed, offsets int64, err error) {
	for _, s := range sources {
		var topic api.Topic
		var partitions []api.Partition
		if topic, err = s.client.Topic(ctx, p.flags.Topic); err == nil {
			partitions, err = p.flags.partition.selectFrom(topic)
		}
		if err != nil && !client.HasCode(err, api.NotFound) {
			return nil, 0, err
		}
		for _, partition := range partitions {
			feeds = append(feeds, &feed{printer: p, source: s, partition: partition, shown: partition.Start, next: partition.Start})
			offsets += partition.End - partition.Start
		}
	}
	if len(feeds) == 0 {
		return nil, 0, err
	}
	return feeds, offsets, nil
}

// A feed is the client.Visitor of one partition.
type feed struct {
	*printer
	source
	partition api.Partition
	// next is the offset reached, and shown is the one that the bar counts.
	next, shown int64
}

func (f *feed) Record(r api.Record) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.enough() {
		return errEnough
	}
	line := f.appendLine(f.out.AvailableBuffer(), r)
	if f.terminal {
		line = appendInert(nil, line)
	}
	if _, err := f.out.Write(line); err != nil {
		return err
	}
	if f.next, f.printed = r.Offset+1, f.printed+1; f.enough() {
		return errEnough
	}
	return nil
}

func (p *printer) enough() bool { return p.flags.Limit > 0 && p.printed == p.flags.Limit }

func (f *feed) appendLine(line []byte, r api.Record) []byte {
	switch {
	case f.app.json && f.slot != nil:
		line = r.AppendJSON(line)
		line = fmt.Appendf(line[:len(line)-1], `,"slot":%d}`, *f.slot)
	case f.app.json:
		line = r.AppendJSON(line)
	case f.flags.showKeys:
		line = append(append(append(line, r.Key...), '\t'), r.Value...)
	default:
		line = append(line, r.Value...)
	}
	return append(line, '\n')
}

func (f *feed) Idle() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.bar.Add64(f.next - f.shown) // the log may outgrow its bar
	f.shown = f.next
	return f.out.Flush()
}

func (f *feed) Interrupted(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.app.notify("partition %d: %v; retrying", f.partition.Partition, err)
}
