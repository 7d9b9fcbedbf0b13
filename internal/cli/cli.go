// Package cli is the tierlog command: a file for each subcommand, which
// declares its flags and prints its result. The work is done by package service
// for serve, and through package client for those that talk to a server.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/client"
	"github.com/tierlog/tierlog/internal/settings"
)

// The exit codes.
const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitUnavailable = 4
	exitDenied      = 5
	exitInterrupted = 130
	exitBrokenPipe  = 141
)

// Process is everything that a command takes from the process that it runs in.
type Process struct {
	Args, Environ  []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Version is empty unless the build set one.
	Version string
}

// app is the state of one run.
type app struct {
	Process
	json   bool
	server serverFlags
	// started is set once the flags and arguments have been accepted.
	started bool
}

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.serveCommand(),
		a.produceCommand(),
		a.consumeCommand(),
		a.getCommand(),
		a.topicCommand(),
		a.groupCommand(),
		a.statusCommand(),
		a.flushCommand(),
		a.verifyCommand(),
		a.dumpCommand(),
		a.importCommand(),
		a.configCommand(),
		a.versionCommand(),
	}
}

// Run runs the command that p.Args name, and returns its exit code. The end of
// ctx asks it to stop.
func Run(ctx context.Context, p Process) int {
	a := &app{Process: p}
	root := parent("tierlog", "A log that keeps its history in a bucket, and speaks Kafka's protocol and HTTP", a.commands()...)
	root.Example = `  tierlog serve
  echo hello | tierlog produce greetings
  tierlog consume greetings`
	root.Version = a.version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		a.started = err == nil
		return err
	}
	root.SetArgs(append([]string{}, p.Args...)) // with nil, cobra would read os.Args
	root.SetIn(p.Stdin)
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)

	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitOK
	case !a.started:
		a.notify("%v\nUsage: %s\nRun \"%s --help\" for more.", err, cmd.UseLine(), cmd.CommandPath())
		return exitUsage
	case closedByReader(err):
		return exitBrokenPipe
	case errors.Is(err, context.Canceled) && ctx.Err() != nil:
		a.notify("%s", strings.Replace(err.Error(), context.Canceled.Error(), "interrupted", 1))
		return exitInterrupted
	}
	if !errors.As(err, new(logged)) {
		a.notify("%v", err)
	}
	return exitCode(err)
}

// closedByReader reports whether the output went to a program, such as head, that has had enough.
func closedByReader(err error) bool {
	write, ok := errors.AsType[*os.PathError](err)
	return ok && errors.Is(write, syscall.EPIPE)
}

// parent returns a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			var names []string
			for _, child := range cmd.Commands() {
				names = append(names, child.Name())
			}
			return fmt.Errorf("unknown command %q%s", args[0], settings.Suggest(args[0], names))
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(children...)
	return cmd
}

// usageError is a mistake in the arguments or the configuration.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// logged is an error that has been reported already.
type logged struct{ error }

func exitCode(err error) int {
	var code api.Code
	if failure, ok := errors.AsType[*api.Error](err); ok {
		code = failure.Code
	}
	switch {
	case errors.As(err, new(usageError)) || code == api.BadRequest || code == api.TooLarge:
		return exitUsage
	case code == api.NotFound:
		return exitNotFound
	case errors.Is(err, client.ErrConnection) || code == api.Busy || code == api.Unavailable:
		return exitUnavailable
	case code == api.Unauthenticated || code == api.Forbidden:
		return exitDenied
	}
	return exitFailed
}

func (a *app) getenv(name string) string {
	for _, pair := range slices.Backward(a.Environ) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}
