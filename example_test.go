package tierlog_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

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

// start opens a node in a temporary directory, which stop removes.
func start(ctx context.Context) (node *tierlog.Node, stop func()) {
	root, err := os.MkdirTemp("", "tierlog")
	check(err)
	node = open(ctx, root, "disk")
	return node, func() { check(errors.Join(node.Close(ctx), os.RemoveAll(root))) }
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
	node, stop := start(ctx)
	defer stop()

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

// Records with one key stay in one partition, in order.
func ExampleNode_Append() {
	ctx := context.Background()
	node, stop := start(ctx)
	defer stop()

	check(node.CreateTopic(ctx, "orders", tierlog.Settings{"partitions": "4"}))
	at, err := node.Append(ctx, "orders",
		tierlog.Record{Key: []byte("order-7"), Value: []byte("placed")},
		tierlog.Record{Key: []byte("order-7"), Value: []byte("paid")})
	check(err)
	fmt.Println(at[0].Partition == at[1].Partition, at[0].Offset, at[1].Offset)
	// Output: true 0 1
}

// A read can begin and end at a time.
func ExampleNode_Read() {
	ctx := context.Background()
	node, stop := start(ctx)
	defer stop()

	midnight := time.Now().Truncate(24 * time.Hour).Add(-24 * time.Hour)
	hour := func(n int) time.Time { return midnight.Add(time.Duration(n) * time.Hour) }
	for n := range 5 {
		_, err := node.Append(ctx, "readings", tierlog.Record{Time: hour(n), Value: fmt.Append(nil, "hour ", n)})
		check(err)
	}
	for r, err := range node.Read(ctx, "readings", tierlog.ReadOptions{From: tierlog.AtTime(hour(1)), To: tierlog.AtTime(hour(3))}) {
		check(err)
		fmt.Printf("%s\n", r.Value)
	}
	// Output:
	// hour 1
	// hour 2
}

// A reader that follows waits for records that are yet to come.
func ExampleNode_Read_follow() {
	ctx := context.Background()
	node, stop := start(ctx)
	defer stop()

	check(node.CreateTopic(ctx, "events", nil))
	written := make(chan error)
	go func() {
		_, err := node.Append(ctx, "events", tierlog.Record{Value: []byte("started")}, tierlog.Record{Value: []byte("done")})
		written <- err
	}()
	for r, err := range node.Read(ctx, "events", tierlog.ReadOptions{Follow: true}) {
		check(err)
		fmt.Printf("%s\n", r.Value)
		if string(r.Value) == "done" {
			break
		}
	}
	check(<-written)
	// Output:
	// started
	// done
}

// A compacted topic is a table: the newest record of a key counts, and a nil value deletes it.
func ExampleNode_Get() {
	ctx := context.Background()
	node, stop := start(ctx)
	defer stop()

	check(node.CreateTopic(ctx, "prices", tierlog.Settings{"cleanup.policy": "compact"}))
	_, err := node.Append(ctx, "prices",
		tierlog.Record{Key: []byte("tea"), Value: []byte("3")},
		tierlog.Record{Key: []byte("cake"), Value: []byte("5")},
		tierlog.Record{Key: []byte("tea"), Value: []byte("4")},
		tierlog.Record{Key: []byte("cake")})
	check(err)

	r, err := node.Get(ctx, "prices", []byte("tea"))
	check(err)
	_, err = node.Get(ctx, "prices", []byte("cake"))
	fmt.Println(string(r.Value), errors.Is(err, tierlog.ErrNoKey))
	// Output: 4 true
}

// After a flush the bucket holds all that was appended.
func ExampleNode_Flush() {
	ctx := context.Background()
	node, stop := start(ctx)
	defer stop()

	_, err := node.Append(ctx, "audit", tierlog.Record{Value: []byte("login")})
	check(err)
	check(node.Flush(ctx))
	info, err := node.Topic(ctx, "audit")
	check(err)
	fmt.Println(info.Partitions[0].End, info.Partitions[0].BucketEnd)
	// Output: 1 1
}

// Settings change while the topic is in use.
func ExampleNode_AlterTopic() {
	ctx := context.Background()
	node, stop := start(ctx)
	defer stop()

	check(node.CreateTopic(ctx, "ledger", tierlog.Settings{"durability": "bucket"}))
	check(node.AlterTopic(ctx, "ledger", tierlog.Settings{"partitions": "2", "deletion.protection": "true"}))
	info, err := node.Topic(ctx, "ledger")
	check(err)
	fmt.Println(len(info.Partitions), info.Settings["durability"])
	fmt.Println(errors.Is(node.DeleteTopic(ctx, "ledger"), tierlog.ErrProtected))
	// Output:
	// 2 bucket
	// true
}
