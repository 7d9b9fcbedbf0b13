package tierlog_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tierlog/tierlog"
	"github.com/tierlog/tierlog/remote/dir"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// open starts a node on a disk of the given name, with a directory as its bucket.
func open(ctx context.Context, root, disk string) *tierlog.Node {
	bucket, err := dir.New(filepath.Join(root, "bucket"))
	check(err)
	node, err := tierlog.Open(ctx, tierlog.Options{DataDirs: []string{filepath.Join(root, disk)}, Bucket: bucket})
	check(err)
	return node
}

// Records outlive the disk that they were written to.
func Example() {
	ctx := context.Background()
	root, err := os.MkdirTemp("", "tierlog")
	check(err)
	defer os.RemoveAll(root)

	node := open(ctx, root, "first-disk")
	_, err = node.Append(ctx, "greetings",
		tierlog.Record{Key: []byte("en"), Value: []byte("hello")},
		tierlog.Record{Key: []byte("fr"), Value: []byte("bonjour")})
	check(err)
	check(node.Close(ctx))

	node = open(ctx, root, "empty-disk")
	defer node.Close(ctx)
	for r, err := range node.Read(ctx, "greetings", tierlog.ReadOptions{}) {
		check(err)
		fmt.Printf("%d %s=%s\n", r.Position.Offset, r.Key, r.Value)
	}
	r, err := node.Get(ctx, "greetings", []byte("fr"))
	check(err)
	fmt.Printf("%s\n", r.Value)
	// Output:
	// 0 en=hello
	// 1 fr=bonjour
	// bonjour
}

// A named reader goes on where it left off.
func ExampleNode_Commit() {
	ctx := context.Background()
	root, err := os.MkdirTemp("", "tierlog")
	check(err)
	defer os.RemoveAll(root)
	node := open(ctx, root, "disk")
	defer node.Close(ctx)

	for _, job := range []string{"wash", "dry"} {
		_, err := node.Append(ctx, "jobs", tierlog.Record{Value: []byte(job)})
		check(err)

		from, err := node.Committed(ctx, "worker", "jobs", 0)
		check(err)
		for r, err := range node.Read(ctx, "jobs", tierlog.ReadOptions{From: from}) {
			check(err)
			fmt.Printf("%s\n", r.Value)
			check(node.Commit(ctx, "worker", "jobs", r.Position))
		}
	}
	// Output:
	// wash
	// dry
}
