package itest

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestTextComesBackFromTheBucket(t *testing.T) {
	t.Parallel()
	testbed.Program(t, "kcat")
	const size = 256 << 20
	buckets := map[string]testbed.Bucket{}
	for _, driver := range testbed.Drivers() {
		buckets[driver] = testbed.NewBucket(t)
	}
	input := filepath.Join(t.TempDir(), "input")
	want := writeGoSources(t, input, size)

	for driver, bucket := range buckets {
		t.Run(driver, func(t *testing.T) {
			node := testbed.StartNode(t, eagerTiering, bucket.Config(driver), "topics: {sources: {segment.ms: 3s}}")
			testbed.Run(t, kcat{}.command(t, node.Kafka, "-P", "-t", "sources", "-l", input))
			dialBroker(t, node.Kafka).awaitEviction("sources")
			testbed.Eventually(t, func() error {
				if left := diskUse(t, node.DataDir); left > size/8 {
					return fmt.Errorf("%d bytes are still on disk", left)
				}
				return nil
			})

			node.Kill()
			node.Start()
			// librdkafka stops fetching for a second whenever its queue is full.
			consumer := kcat{"queued.min.messages=10000000", "queued.max.messages.kbytes=1048576", "check.crcs=true"}
			cmd := consumer.command(t, node.Kafka, "-C", "-t", "sources", "-e")
			got := sha256.New()
			cmd.Stdout = got
			testbed.Run(t, cmd)
			if !bytes.Equal(got.Sum(nil), want) {
				t.Fatal("the text that came back differs")
			}
		})
	}
}

// writeGoSources fills a file with the lines of the Go distribution's sources, as many times over
// as size takes, and returns its SHA-256. Lines are numbered, since kcat drops empty ones.
func writeGoSources(t *testing.T, path string, size int) []byte {
	const longestLine = 900_000 // kcat sends no record of over a megabyte
	file, err := os.Create(path)
	mustSucceed(t, err)
	defer file.Close()
	sum := sha256.New()
	w := bufio.NewWriter(io.MultiWriter(file, sum))
	sources := os.DirFS(filepath.Join(strings.TrimSpace(testbed.Run(t, exec.Command("go", "env", "GOROOT"))), "src"))

	for lines, written := 0, 0; written < size; {
		mustSucceed(t, fs.WalkDir(sources, ".", func(name string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() || !strings.HasSuffix(name, ".go") || written >= size {
				return err
			}
			text, err := fs.ReadFile(sources, name)
			for line := range bytes.SplitSeq(text, []byte("\n")) {
				lines++
				n, _ := fmt.Fprintf(w, "%s %d %s\n", name, lines, line[:min(len(line), longestLine)]) // Flush reports the error
				written += n
			}
			return err
		}))
	}
	mustSucceed(t, w.Flush())
	return sum.Sum(nil)
}

// diskUse sums the sizes of the files under dir, of which some may vanish meanwhile.
func diskUse(t *testing.T, dir string) (total int64) {
	mustSucceed(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil {
			total += info.Size()
		}
		return err
	}))
	return total
}
