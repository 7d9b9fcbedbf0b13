package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/client"
)

func (a *app) getCommand() *cobra.Command {
	var partition partitionFlag
	cmd := &cobra.Command{
		Use:   "get TOPIC KEY",
		Short: "Print the newest value of a key",
		Long: `Print the newest value of a key, from either tier. A newline is added only on a
terminal. If the key is absent or deleted, the exit code is 3.`,
		Example: `  tierlog get users alice
  tierlog get avatars alice > alice.png`,
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeFirst(topicNames),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			r, err := c.Get(ctx, args[0], args[1], partition.number)
			if err != nil {
				return err
			}
			_, err = a.Stdout.Write(a.formatValue(r, isTerminal(a.Stdout)))
			return err
		}),
	}
	partition.register(cmd, "search only this partition")
	return a.talksToServer(cmd)
}

func (a *app) formatValue(r api.Record, terminal bool) []byte {
	text := r.Value
	if a.json {
		text = r.AppendJSON(nil)
	}
	switch {
	case terminal:
		return append(appendInert(nil, text), '\n')
	case a.json:
		return append(text, '\n')
	}
	return text
}
