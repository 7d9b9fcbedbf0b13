// Package buckettest holds the tests that every [remote.Bucket] must pass, and
// those that both S3 drivers must pass against awkward and failing stores.
package buckettest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tierlog/tierlog/remote"
)

// partBytes is the size of the parts that a remote.Client sends.
const partBytes = 5 << 20

// Run checks the contract of remote.Bucket. Each call of open returns an empty bucket.
func Run(t *testing.T, open func(*testing.T) remote.Bucket) {
	for _, test := range []struct {
		name string
		run  func(*testing.T, remote.Bucket)
	}{
		{"ObjectsReadBack", objectsReadBack},
		{"Ranges", ranges},
		{"MissingKeys", missingKeys},
		{"Conditions", conditions},
		{"RacesHaveOneWinner", racesHaveOneWinner},
		{"Listing", listing},
		{"Deletion", deletion},
		{"UnusualKeys", unusualKeys},
		{"PartsInAnyOrder", partsInAnyOrder},
		{"AbandonedUploads", abandonedUploads},
		{"CancelledCallsFail", cancelledCallsFail},
		{"ConcurrentProbes", concurrentProbes},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, open(t)) })
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error, mentions ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("error %q does not mention %q", err, text)
		}
	}
}

// noise returns incompressible bytes that depend only on n.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(data)
	return data
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func client(b remote.Bucket) *remote.Client { return remote.NewClient(b, remote.ClientOptions{}) }

func put(t *testing.T, b remote.Bucket, key string, data []byte) remote.Version {
	t.Helper()
	version, err := b.Put(t.Context(), key, section(data), remote.PutOptions{})
	check(t, err)
	return version
}

// wantObject checks an object's content and returns its version.
func wantObject(t *testing.T, b remote.Bucket, key string, want []byte) remote.Version {
	t.Helper()
	got, version, err := client(b).Read(t.Context(), key)
	check(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("%s holds %d bytes %.20q, want %d bytes %.20q", key, len(got), got, len(want), want)
	}
	return version
}

func wantKeys(t *testing.T, b remote.Bucket, prefix string, want ...string) {
	t.Helper()
	objects, err := client(b).List(t.Context(), prefix)
	check(t, err)
	var got []string
	for _, o := range objects {
		got = append(got, o.Key)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("listing of %q is %q, want %q", prefix, got, want)
	}
}

func wantUploads(t *testing.T, b remote.Bucket, prefix string, want ...string) {
	t.Helper()
	var got []string
	for m, err := range b.ListUploads(t.Context(), prefix) {
		check(t, err)
		got = append(got, m.Key)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("uploads below %q are %q, want %q", prefix, got, want)
	}
}

func upload(ctx context.Context, c *remote.Client, key string, data []byte) error {
	u := c.Upload(ctx, key)
	defer u.Abort()
	if _, err := u.Write(data); err != nil {
		return err
	}
	return u.Commit()
}

func objectsReadBack(t *testing.T, b remote.Bucket) {
	seen := map[remote.Version]bool{"": true}
	for _, data := range [][]byte{nil, []byte("a"), []byte("b"), noise(1<<20 + 1)} {
		version := put(t, b, "a/b/object", data)
		if read := wantObject(t, b, "a/b/object", data); read != version || seen[version] {
			t.Fatalf("wrote version %q and read %q, after %v", version, read, seen)
		}
		seen[version] = true
	}
}

func ranges(t *testing.T, b remote.Bucket) {
	put(t, b, "digits", []byte("0123456789"))
	put(t, b, "empty", nil)
	for _, r := range []struct {
		key    string
		pos, n int64
		want   string
	}{
		{"digits", 0, 1, "0"}, {"digits", 3, 4, "3456"}, {"digits", 0, 10, "0123456789"},
		{"digits", 7, -1, "789"}, {"digits", 8, 100, "89"}, {"digits", 0, 100, "0123456789"},
		{"digits", 10, 1, ""}, {"digits", 10, -1, ""}, {"digits", 99, 5, ""}, {"empty", 0, 5, ""},
	} {
		body, _, err := b.Get(t.Context(), r.key, r.pos, r.n)
		check(t, err)
		got, err := io.ReadAll(body)
		check(t, errors.Join(err, body.Close()))
		if string(got) != r.want {
			t.Errorf("Get(%s, %d, %d) = %q, want %q", r.key, r.pos, r.n, got, r.want)
		}
	}
}

func missingKeys(t *testing.T, b remote.Bucket) {
	_, _, err := b.Get(t.Context(), "missing", 0, -1)
	wantError(t, err, remote.ErrNotFound)
	wantKeys(t, b, "")
	wantUploads(t, b, "")
	check(t, b.Delete(t.Context(), []string{"missing"}))

	put(t, b, "folder/object", []byte("x"))
	for _, key := range []string{"missing", "folder/missing", "missing/object"} {
		_, _, err := b.Get(t.Context(), key, 1, 1)
		wantError(t, err, remote.ErrNotFound)
	}
}

func conditions(t *testing.T, b remote.Bucket) {
	write := func(body string, o remote.PutOptions) (remote.Version, error) {
		return b.Put(t.Context(), "key", section([]byte(body)), o)
	}
	// Refusals go through a client, because a store may close the connection after one.
	refused := func(old remote.Version) {
		t.Helper()
		_, err := client(b).Swap(t.Context(), "key", []byte("refused"), old)
		wantError(t, err, remote.ErrConflict)
	}
	first, err := write("one", remote.PutOptions{IfAbsent: true})
	check(t, err)
	second, err := write("two", remote.PutOptions{IfVersion: first})
	check(t, err)
	refused("")
	refused(first)
	if read := wantObject(t, b, "key", []byte("two")); read != second {
		t.Fatalf("the version is %q after refused writes, want %q", read, second)
	}
	check(t, client(b).Delete(t.Context(), "key"))
	_, err = client(b).Swap(t.Context(), "key", []byte("three"), "")
	check(t, err)
}

func racesHaveOneWinner(t *testing.T, b remote.Bucket) {
	const writers = 8
	var version remote.Version
	for round := range 6 {
		key := fmt.Sprint("key", round/2)
		if round%2 == 0 {
			version = ""
		}
		body := func(writer int) []byte { return fmt.Append(nil, round, writer) }
		errs := make([]error, writers)
		var wg sync.WaitGroup
		for i := range writers {
			wg.Go(func() { _, errs[i] = client(b).Swap(t.Context(), key, body(i), version) })
		}
		wg.Wait()
		winner := slices.Index(errs, nil)
		if winner < 0 {
			t.Fatalf("round %d has no winner: %v", round, errs)
		}
		for _, err := range slices.Delete(errs, winner, winner+1) {
			wantError(t, err, remote.ErrConflict)
		}
		version = wantObject(t, b, key, body(winner))
	}
}

func listing(t *testing.T, b remote.Bucket) {
	keys := []string{"a-1", "a/1", "a/b/2", "a/b/3", "a/bc", "ab/4", "z"}
	for _, key := range keys {
		put(t, b, key, []byte(key))
	}
	wantKeys(t, b, "", keys...)
	wantKeys(t, b, "a", keys[:6]...)
	wantKeys(t, b, "a/", keys[1:5]...)
	wantKeys(t, b, "a/b", keys[2:5]...)
	wantKeys(t, b, "a/b/", keys[2:4]...)
	wantKeys(t, b, "none/")
	wantKeys(t, b, "z/")
	for o, err := range b.List(t.Context(), "") {
		check(t, err)
		if o.Size != int64(len(o.Key)) || o.Modified.IsZero() {
			t.Errorf("listed %+v", o)
		}
		if o.Key == "a/b/2" {
			break // the iterator must stop, or the runtime panics
		}
	}
}

func deletion(t *testing.T, b remote.Bucket) {
	for _, key := range []string{"a/b/1", "a/b/2", "a/3", "4"} {
		put(t, b, key, []byte(key))
	}
	check(t, b.Delete(t.Context(), []string{"a/b/1", "missing", "a/b/2", "a/b/1", "4"}))
	wantKeys(t, b, "", "a/3")
	_, _, err := b.Get(t.Context(), "4", 0, -1)
	wantError(t, err, remote.ErrNotFound)
	put(t, b, "a/b/1", []byte("again"))
	wantKeys(t, b, "", "a/3", "a/b/1")
}

func unusualKeys(t *testing.T, b remote.Bucket) {
	keys := []string{".hidden", "a b+c", "p%41?q=#", "x&<y>'", "日本/語"}
	for _, key := range keys {
		put(t, b, key, []byte(key))
		wantObject(t, b, key, []byte(key))
	}
	wantKeys(t, b, "", keys...)
	wantKeys(t, b, "a b", "a b+c")
	check(t, b.Delete(t.Context(), keys))
	wantKeys(t, b, "")
}

func partsInAnyOrder(t *testing.T, b remote.Bucket) {
	data := noise(2*partBytes + 7)
	m, err := b.StartUpload(t.Context(), "big/object")
	check(t, err)
	receipts := make([]string, 3)
	for _, i := range []int{2, 1, 0, 2} {
		body := section(data[i*partBytes : min((i+1)*partBytes, len(data))])
		receipts[i], err = b.PutPart(t.Context(), m, remote.Part{Number: i + 1, Pos: int64(i) * partBytes, Body: body})
		check(t, err)
	}
	wantKeys(t, b, "")
	check(t, b.FinishUpload(t.Context(), m, receipts))
	if err := b.FinishUpload(t.Context(), m, receipts); err != nil {
		wantError(t, err, remote.ErrNotFound)
	}
	wantUploads(t, b, "")
	check(t, b.AbortUpload(t.Context(), m))
	wantObject(t, b, "big/object", data)
}

func abandonedUploads(t *testing.T, b remote.Bucket) {
	for _, key := range []string{"a/dead", "a/live", "b/dead"} {
		m, err := b.StartUpload(t.Context(), key)
		check(t, err)
		_, err = b.PutPart(t.Context(), m, remote.Part{Number: 1, Body: section([]byte("part"))})
		check(t, err)
	}
	wantUploads(t, b, "a/", "a/dead", "a/live")
	check(t, client(b).Sub("a").AbortUploads(t.Context(), "", func(key string) bool { return key == "dead" }))
	wantUploads(t, b, "", "a/live", "b/dead")
	check(t, client(b).AbortUploads(t.Context(), "", func(string) bool { return true }))
	wantUploads(t, b, "")
	wantKeys(t, b, "")
}

func cancelledCallsFail(t *testing.T, b remote.Bucket) {
	put(t, b, "key", []byte("kept"))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err := b.Get(ctx, "key", 0, -1)
	wantError(t, err, context.Canceled)
	_, err = b.Put(ctx, "key", section([]byte("lost")), remote.PutOptions{})
	wantError(t, err, context.Canceled)
	wantError(t, b.Delete(ctx, []string{"key"}), context.Canceled)
	var last error
	for _, last = range b.List(ctx, "") {
	}
	wantError(t, last, context.Canceled)
	wantObject(t, b, "key", []byte("kept"))
}

func concurrentProbes(t *testing.T, b remote.Bucket) {
	errs := make([]error, 4)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = client(b).Probe(t.Context()) })
	}
	wg.Wait()
	check(t, errors.Join(errs...))
	wantKeys(t, b, "")
}
