package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/dump"
	"github.com/tierlog/tierlog/remote"
)

// downloadBytes is the size of a request for a part of an object.
const downloadBytes = 8 << 20

func (a *app) dumpCommand() *cobra.Command {
	var file string
	var keys, records bool
	cmd := &cobra.Command{
		Use:   "dump FILE...",
		Short: "Print a segment, an index, an object or a manifest",
		Long: `Print any file or object that tierlog keeps, or has set aside: a line for each
batch or entry, and one for each damaged stretch. It takes no lock and changes
nothing. It exits 1 if it has shown damage.

With --key the arguments are keys in the configured bucket, as verify prints
them; with slots, put the slot's number and a slash in front. A key that ends in
a slash lists the objects below it.`,
		Example: `  tierlog dump data/hot/orders-0/00000000000000000000.log --records
  tierlog dump --config config.yaml --key store.json
  tierlog dump --config config.yaml --key topics/`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			ctx, open := cmd.Context(), func(_ context.Context, name string) (*os.File, error) { return openRegular(name) }
			var bucket *remote.Client
			if keys {
				_, node, err := a.loadNode(ctx, file)
				if err != nil {
					return err
				}
				bucket = remote.NewClient(node.Bucket, remote.ClientOptions{Logger: node.Logger})
				open = func(ctx context.Context, key string) (*os.File, error) { return download(ctx, bucket, key) }
			}
			var damaged []string
			for _, name := range names {
				var err error
				if keys && strings.HasSuffix(name, "/") {
					err = a.listObjects(ctx, bucket, name)
				} else if err = a.dumpFile(ctx, open, name, records); errors.Is(err, errDamaged) {
					damaged, err = append(damaged, printable(name)), nil
				}
				if errors.Is(err, fs.ErrNotExist) || errors.Is(err, remote.ErrNotFound) {
					return api.Errorf(api.NotFound, "%s does not exist", printable(name))
				} else if err != nil {
					return err
				}
			}
			if len(damaged) > 0 {
				return fmt.Errorf("%w: %s", errDamaged, strings.Join(damaged, ", "))
			}
			return nil
		},
	}
	addConfigFlag(cmd, &file)
	cmd.Flags().BoolVar(&keys, "key", false, "read keys in the configured bucket, not files")
	cmd.Flags().BoolVar(&records, "records", false, "print the records too, and all of each damaged stretch")
	return a.printsJSON(cmd)
}

var errDamaged = errors.New("damaged")

func (a *app) dumpFile(ctx context.Context, open func(context.Context, string) (*os.File, error), name string, records bool) error {
	f, err := open(ctx, name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	damaged, err := dump.Dump(ctx, a.Stdout, dump.File{Name: name, SectionReader: io.NewSectionReader(f, 0, info.Size())}, dump.Options{JSON: a.json, Records: records})
	if err != nil {
		return fmt.Errorf("%s: %w", printable(name), err)
	} else if damaged {
		return errDamaged
	}
	return nil
}

func openRegular(name string) (*os.File, error) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, usagef("%s is not a file; for a directory, name the files in it", printable(name))
	}
	return os.Open(name)
}

// download copies an object to a temporary file.
func download(ctx context.Context, bucket *remote.Client, key string) (*os.File, error) {
	f, err := dump.Scratch()
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(key, ".json") { // it can be replaced between two requests
		var data []byte
		if data, _, err = bucket.Read(ctx, key); err == nil {
			_, err = f.Write(data)
		}
	} else {
		part := make([]byte, downloadBytes)
		for position, n := int64(0), len(part); err == nil && n == len(part); position += int64(n) {
			if n, err = bucket.ReadAt(ctx, key, part, position); err == nil {
				_, err = f.Write(part[:n])
			}
		}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

type listedObject struct {
	Key   string `json:"key"`
	Bytes int64  `json:"bytes"`
}

func (a *app) listObjects(ctx context.Context, bucket *remote.Client, folder string) error {
	objects, err := bucket.List(ctx, strings.TrimPrefix(folder, "/"))
	if err != nil {
		return err
	}
	listed := make([]listedObject, len(objects))
	for i, o := range objects {
		listed[i] = listedObject{o.Key, o.Size}
	}
	return show(a, listed, func(w io.Writer) {
		for _, o := range listed {
			fmt.Fprintf(w, "%s\t%s\n", printable(o.Key), formatBytes(o.Bytes))
		}
	})
}
