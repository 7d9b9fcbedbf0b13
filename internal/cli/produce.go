package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/client"
)

// An inputFormat says how the server is to cut the input into records.
type inputFormat struct {
	contentType, param string
	byLine             bool
}

var inputFormats = map[string]inputFormat{
	"lines":   {"text/plain", "values", true},
	"ndjson":  {"application/x-ndjson", "values", true},
	"records": {"application/x-ndjson", "records", true},
	"json":    {"application/json", "values", false},
	"raw":     {"application/octet-stream", "values", false},
}

// A producer sends inputs to one topic, in order.
type producer struct {
	client *client.Client
	topic  string
	format inputFormat
	query  url.Values
	bar    *progressbar.ProgressBar
	total  api.Appended
}

func (a *app) produceCommand() *cobra.Command {
	var format, acks string
	var key keyFlag
	var partition partitionFlag
	formats := slices.Sorted(maps.Keys(inputFormats))
	cmd := &cobra.Command{
		Use:   "produce TOPIC [FILE]...",
		Short: "Append records from standard input or files",
		Long: `Append records from files, or else from standard input as it arrives.

  --format lines     each line is a value (the default)
  --format ndjson    each line is a JSON value, and is checked
  --format records   each line is {"key", "value", "headers", "timestamp", "partition"},
                     as "consume --json" prints it
  --format json      each element of an array is a value
  --format raw       each file is one value`,
		Example: `  echo hello | tierlog produce greetings
  tail -F app.log | tierlog produce logs
  tierlog produce avatars --key alice --format raw alice.png
  tierlog consume orders --json | tierlog produce copy --format records`,
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completeFirst(topicNames),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			f, ok := inputFormats[strings.ToLower(format)]
			if !ok {
				return usagef("--format: %q is not one of %s", format, strings.Join(formats, ", "))
			}
			query := url.Values{"format": {f.param}, "acks": {acks}, "partition": {partition.String()}}
			if key != nil {
				query.Set("key", string(key))
			}
			return a.produce(ctx, &producer{client: c, topic: args[0], format: f, query: query}, args[1:])
		}),
	}
	cmd.Flags().StringVar(&format, "format", "lines", "how the input is cut into records")
	cmd.Flags().StringVar(&acks, "acks", "all", "all waits for the topic's durability, 1 does not wait for an fsync")
	key.register(cmd, "the key of every record")
	partition.register(cmd, "the partition of every record")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)))
	return a.talksToServer(cmd)
}

func (a *app) produce(ctx context.Context, p *producer, files []string) error {
	if len(files) == 0 {
		if files = []string{"-"}; isTerminal(a.Stdin) {
			a.notify("reading from the terminal; Ctrl-D ends")
		}
	}
	size, err := a.inputSize(files)
	if err != nil {
		return usageError{err}
	}
	p.bar = a.progress(size, p.topic, progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))
	p.total.Partitions = []api.Placement{}
	for _, name := range files {
		if err = p.sendFile(ctx, name, a.Stdin); err != nil {
			break
		}
	}
	_ = p.bar.Finish() // a broken terminal does not fail the work
	switch {
	case err != nil && p.total.Count > 0:
		return fmt.Errorf("%w\n%s had been appended before that", err, plural(p.total.Count, "record"))
	case err != nil:
		return err
	case a.json:
		return show(a, p.total, nil)
	case isTerminal(a.Stderr):
		a.notify("appended %s to %s", plural(p.total.Count, "record"), p.topic)
	}
	return nil
}

// inputSize adds up the files, and so finds a missing one before anything is sent. Pipes count as 0.
func (a *app) inputSize(files []string) (total int64, err error) {
	for _, name := range files {
		var info os.FileInfo
		if name != "-" {
			info, err = os.Stat(name)
		} else if stdin, ok := a.Stdin.(*os.File); ok {
			info, err = stdin.Stat()
		}
		switch {
		case err != nil:
			return 0, err
		case info != nil && info.IsDir():
			return 0, fmt.Errorf("%s is a directory", name)
		case info != nil && info.Mode().IsRegular():
			total += info.Size()
		}
	}
	return total, nil
}

func (p *producer) sendFile(ctx context.Context, name string, stdin io.Reader) error {
	if name == "-" {
		return p.send(ctx, "standard input", stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return p.send(ctx, name, file)
}

func (p *producer) send(ctx context.Context, name string, input io.Reader) error {
	for piece, err := range pieces(ctx, input, p.format.byLine) {
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		appended, err := p.client.Append(ctx, p.topic, p.query, p.format.contentType, piece.body)
		if failure, ok := errors.AsType[*api.Error](err); ok && failure.Line > 0 {
			_, problem, _ := strings.Cut(failure.Message, ": ")
			return api.Errorf(failure.Code, "%s, line %d: %s", name, piece.linesBefore+failure.Line, problem)
		}
		if client.MayHaveApplied(err) {
			return fmt.Errorf("%w\nRecords of %s from line %d on may or may not have been appended", err, name, piece.linesBefore+1)
		}
		if err != nil {
			return err
		}
		p.count(appended)
		_ = p.bar.Add(len(piece.body)) // a file may outgrow its bar
	}
	return nil
}

func (p *producer) count(appended api.Appended) {
	p.total.Count += appended.Count
	for _, more := range appended.Partitions {
		i, found := slices.BinarySearchFunc(p.total.Partitions, more.Partition, func(have api.Placement, n int32) int { return int(have.Partition - n) })
		if !found {
			p.total.Partitions = slices.Insert(p.total.Partitions, i, more)
			continue
		}
		have := &p.total.Partitions[i]
		have.Count, have.LastOffset, have.Epoch = have.Count+more.Count, more.LastOffset, more.Epoch
	}
}
