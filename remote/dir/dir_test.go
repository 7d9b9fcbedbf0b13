package dir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/buckettest"
	"github.com/tierlog/tierlog/remote"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *Bucket {
	b, err := New(path)
	check(t, err)
	return b
}

func put(ctx context.Context, b *Bucket, key, body string) error {
	_, err := b.Put(ctx, key, io.NewSectionReader(strings.NewReader(body), 0, int64(len(body))), remote.PutOptions{})
	return err
}

// tree lists everything below root.
func tree(t *testing.T, root string) (names []string) {
	check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names[1:]
}

func TestContract(t *testing.T) {
	buckettest.Run(t, func(t *testing.T) remote.Bucket { return open(t, filepath.Join(t.TempDir(), "not", "yet")) })
}

func TestReadsCreateNothingAndVersionsSurviveACopy(t *testing.T) {
	original, parent := t.TempDir(), t.TempDir()
	version, err := remote.NewClient(open(t, original), remote.ClientOptions{}).Swap(t.Context(), "a/key", []byte("body"), "")
	check(t, err)
	check(t, os.CopyFS(filepath.Join(parent, "copy", "a"), os.DirFS(filepath.Join(original, "a"))))
	before := tree(t, parent)
	for name, want := range map[string]remote.Version{"copy": version, "missing": ""} {
		c := remote.NewClient(open(t, filepath.Join(parent, name)), remote.ClientOptions{})
		if _, got, err := c.Read(t.Context(), "a/key"); got != want || err != nil && !errors.Is(err, remote.ErrNotFound) {
			t.Errorf("%s: read version %q, %v; want %q", name, got, err, want)
		}
		_, err := c.List(t.Context(), "")
		check(t, errors.Join(err, c.AbortUploads(t.Context(), "", func(string) bool { return true })))
	}
	if after := tree(t, parent); !slices.Equal(before, after) {
		t.Errorf("reading turned %q into %q", before, after)
	}
}

func TestKeysStayInsideTheRoot(t *testing.T) {
	parent := t.TempDir()
	outside := filepath.Join(parent, "outside")
	check(t, os.WriteFile(outside, []byte("untouched"), 0o600))
	b := open(t, filepath.Join(parent, "bucket"))
	check(t, put(t.Context(), b, "inside", "x"))
	check(t, os.Symlink(parent, filepath.Join(b.path, "link")))

	for _, key := range []string{"../outside", outside, "a/../../outside", "link/outside", "", ".", "a//b", lockFile, ".STAGING/lock"} {
		_, _, getErr := b.Get(t.Context(), key, 0, -1)
		if putErr, deleteErr := put(t.Context(), b, key, "x"), b.Delete(t.Context(), []string{key}); getErr == nil || putErr == nil || deleteErr == nil {
			t.Errorf("%q: got %v, %v and %v", key, getErr, putErr, deleteErr)
		}
	}
	for o := range b.List(t.Context(), "../") {
		t.Errorf("listed %v", o)
	}
	if data, err := os.ReadFile(outside); string(data) != "untouched" {
		t.Errorf("the file outside holds %q, %v", data, err)
	}
}

func TestRootThatIsAFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(file, nil, 0o600))
	b := open(t, file)
	_, _, getErr := b.Get(t.Context(), "key", 0, -1)
	for _, err := range []error{getErr, put(t.Context(), b, "key", "x")} {
		if !errors.Is(err, remote.ErrMisconfigured) || !strings.Contains(err.Error(), file) {
			t.Errorf("got %v", err)
		}
	}
}

func TestNothingIsLeftBehind(t *testing.T) {
	b := open(t, t.TempDir())
	stale, recent := stagingDir+"/killed"+putSuffix, stagingDir+"/running"+putSuffix
	check(t, os.Mkdir(filepath.Join(b.path, stagingDir), dirMode))
	for name, age := range map[string]time.Duration{stale: 2 * stalePutAge, recent: 0} {
		name = filepath.Join(b.path, name)
		check(t, errors.Join(os.WriteFile(name, nil, fileMode), os.Chtimes(name, time.Time{}, time.Now().Add(-age))))
	}
	c := remote.NewClient(b, remote.ClientOptions{})
	check(t, errors.Join(put(t.Context(), b, "a/b/c", "x"), c.Probe(t.Context()), c.Delete(t.Context(), "a/b/c")))
	if got, want := tree(t, b.path), []string{stagingDir, lockFile, recent}; !slices.Equal(got, want) {
		t.Errorf("the directory holds %q, want %q", got, want)
	}
}

func TestFoldersComeAndGoUnderWriters(t *testing.T) {
	root := t.TempDir()
	var wg sync.WaitGroup
	for i := range 4 {
		b, key := open(t, root), fmt.Sprint("a/b/", i)
		wg.Go(func() {
			for range 25 {
				err := put(t.Context(), b, key, "x")
				for _, listErr := range b.List(t.Context(), "") {
					err = errors.Join(err, listErr)
				}
				if err := errors.Join(err, b.Delete(t.Context(), []string{key})); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
}

func TestWaitForTheLockCanBeCancelled(t *testing.T) {
	holder := open(t, t.TempDir())
	check(t, holder.writing(t.Context(), func(root *os.Root) error {
		return holder.locked(t.Context(), root, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			if err := put(ctx, open(t, holder.path), "key", "x"); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v while the lock was held", err)
			}
			return nil
		})
	}))
}

// Processes add to one counter by read and swap. A swap that wrongly succeeds
// loses an increment.
func TestConditionsHoldAcrossProcesses(t *testing.T) {
	const processes, increments, variable = 4, 40, "TIERLOG_TEST_COUNTER_DIR"
	count := func(c *remote.Client) (int, remote.Version) {
		data, version, err := c.Read(t.Context(), "counter")
		check(t, err)
		n, err := strconv.Atoi(strings.Fields(string(data))[0])
		check(t, err)
		return n, version
	}
	if root := os.Getenv(variable); root != "" {
		c := remote.NewClient(open(t, root), remote.ClientOptions{})
		for done := 0; done < increments; {
			n, version := count(c)
			if _, err := c.Swap(t.Context(), "counter", fmt.Append(nil, n+1, os.Getpid()), version); !errors.Is(err, remote.ErrConflict) {
				check(t, err)
				done++
			}
		}
		return
	}
	b := open(t, t.TempDir())
	check(t, put(t.Context(), b, "counter", "0"))
	var wg sync.WaitGroup
	for range processes {
		wg.Go(func() {
			child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
			child.Env = append(os.Environ(), variable+"="+b.path)
			if output, err := child.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, output)
			}
		})
	}
	wg.Wait()
	if n, _ := count(remote.NewClient(b, remote.ClientOptions{})); n != processes*increments {
		t.Errorf("the counter is %d, want %d", n, processes*increments)
	}
}

func BenchmarkSwap(b *testing.B) {
	c := remote.NewClient(open(b, b.TempDir()), remote.ClientOptions{})
	var version remote.Version
	for i := 0; b.Loop(); i++ {
		var err error
		version, err = c.Swap(b.Context(), "topics/id/0/manifest.json", fmt.Appendf(nil, "%1000d", i), version)
		check(b, err)
	}
}

func BenchmarkUpload(b *testing.B) {
	c := remote.NewClient(open(b, b.TempDir()), remote.ClientOptions{})
	data := bytes.Repeat([]byte{1}, 64<<20)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		u := c.Upload(b.Context(), "segment")
		_, err := u.Write(data)
		check(b, errors.Join(err, u.Commit()))
	}
}

func TestListReadsALargeFolderInBatches(t *testing.T) {
	const files = 4*listBatchEntries + 1
	path := t.TempDir()
	for i := range files {
		check(t, os.WriteFile(filepath.Join(path, strconv.Itoa(i)), nil, 0o600))
	}
	b := open(t, path)
	objects, err := remote.NewClient(b, remote.ClientOptions{}).List(t.Context(), "")
	if check(t, err); len(objects) != files {
		t.Errorf("%d of %d objects are listed", len(objects), files)
	}
	untilFirst := testing.AllocsPerRun(1, func() {
		for range b.List(t.Context(), "") {
			break
		}
	})
	whole := testing.AllocsPerRun(1, func() {
		root, err := os.OpenRoot(path)
		check(t, err)
		defer root.Close()
		_, err = fs.ReadDir(root.FS(), ".")
		check(t, err)
	})
	if untilFirst > whole/2 {
		t.Errorf("the first object takes %v allocations, and the whole folder %v", untilFirst, whole)
	}
}
