// Command tierlog runs a tiered log that speaks Kafka's protocol and HTTP, and
// talks to one that is running.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/tierlog/tierlog/internal/cli"
)

// version is set by a release build, with -ldflags "-X main.version=v1.2.3".
var version string

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean stop. A second one kills.
	context.AfterFunc(ctx, restore)
	// A closed pipe is then an error to handle, and neither kills a server nor skips a clean-up.
	signal.Ignore(syscall.SIGPIPE)
	os.Exit(cli.Run(ctx, cli.Process{
		Args: os.Args[1:], Environ: os.Environ(), Version: version,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}))
}
