package remote_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/remote"
)

var errBucketDown = errors.New("the bucket is down")

type faultHook = func(membucket.Request) membucket.Fault

// clientRig is a client of a store in memory, whose faults can be changed.
type clientRig struct {
	*remote.Client
	store *membucket.Store
	hook  atomic.Pointer[faultHook]
}

// withClient runs test in simulated time.
func withClient(t *testing.T, o remote.ClientOptions, test func(*testing.T, *clientRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &clientRig{store: membucket.New()}
		r.heal()
		r.Client = remote.NewClient(r.store.Connect(func(q membucket.Request) membucket.Fault { return (*r.hook.Load())(q) }), o)
		test(t, r)
	})
}

func (r *clientRig) inject(hook faultHook) { r.hook.Store(&hook) }

func (r *clientRig) heal() {
	r.inject(func(membucket.Request) membucket.Fault { return membucket.Fault{} })
}

// fail gives fault to the next n requests of a kind, or to all if n is negative.
func (r *clientRig) fail(op membucket.Op, n int64, fault membucket.Fault) {
	var seen atomic.Int64
	r.inject(func(q membucket.Request) membucket.Fault {
		if q.Op == op && (n < 0 || seen.Add(1) <= n) {
			return fault
		}
		return membucket.Fault{}
	})
}

// expectErr checks err with errors.Is; a nil want means success.
func expectErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func TestSwapSettlesEveryOutcome(t *testing.T) {
	for name, fault := range map[string]membucket.Fault{
		"refused":      {Err: errBucketDown},
		"denied":       {Err: remote.ErrDenied},
		"reply lost":   {Err: errBucketDown, Applied: true},
		"applied late": {Err: errBucketDown, ApplyAfter: 60 * time.Millisecond},
		"stalled":      {Delay: time.Hour},
		"false 412":    {Err: remote.ErrConflict},
	} {
		t.Run(name, func(t *testing.T) {
			withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
				old, err := r.Swap(t.Context(), "key", []byte("old"), "")
				expectErr(t, err, nil)
				r.fail(membucket.Put, 20, fault)
				began := time.Now()
				version, err := r.Swap(t.Context(), "key", []byte("new"), old)
				expectErr(t, err, nil)
				data, stored, err := r.Read(t.Context(), "key")
				if string(data) != "new" || stored != version || time.Since(began) >= time.Hour {
					t.Fatalf("after %v: %q at version %q, want %q; %v", time.Since(began), data, stored, version, err)
				}
			})
		})
	}
}

func TestCreateTellsItsOwnBytesFromOthers(t *testing.T) {
	ours := bytes.Repeat([]byte("0123456789"), 10_000)
	for name, c := range map[string]struct {
		stored []byte
		want   error
	}{
		"equal":     {ours, nil},
		"empty":     {nil, remote.ErrConflict},
		"shorter":   {ours[:len(ours)-1], remote.ErrConflict},
		"longer":    {append(slices.Clone(ours), 0), remote.ErrConflict},
		"different": {append(slices.Clone(ours[:len(ours)-1]), 0), remote.ErrConflict},
	} {
		t.Run(name, func(t *testing.T) {
			withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
				r.store.Set("key", c.stored)
				r.fail(membucket.Get, 20, membucket.Fault{Err: errBucketDown})
				expectErr(t, r.Create(t.Context(), "key", bytes.NewReader(ours), int64(len(ours))), c.want)
				if !bytes.Equal(r.store.Bytes("key"), c.stored) {
					t.Fatal("the object changed")
				}
			})
		})
	}
}

func TestCallersMistakesAreNotRetried(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		expectErr(t, r.Create(t.Context(), "key", strings.NewReader("short"), 6), io.ErrUnexpectedEOF)
		for _, key := range []string{"", "../x", "/x", "a//b"} {
			_, err := r.Sub("slot").Swap(t.Context(), key, nil, "")
			expectErr(t, err, fs.ErrInvalid)
		}
		expectErr(t, r.Health(), nil)
	})
}

func TestSwapEndsWithItsContextAndNamesTheFailure(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.fail(membucket.Put, -1, membucket.Fault{Err: errBucketDown})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := r.Swap(ctx, "key", []byte("body"), "")
		expectErr(t, err, context.DeadlineExceeded)
		expectErr(t, err, errBucketDown)
	})
}

func TestNoFencingOverwrites(t *testing.T) {
	withClient(t, remote.ClientOptions{NoFencing: true}, func(t *testing.T, r *clientRig) {
		r.store.Set("key", []byte("old"))
		if _, err := r.Swap(t.Context(), "key", []byte("new"), "stale"); string(r.store.Bytes("key")) != "new" {
			t.Fatalf("not overwritten: %v", err)
		}
	})
}

func TestOutageIsPacedAndEndsPromptly(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		const writers = 200
		r.fail(membucket.Put, -1, membucket.Fault{Delay: 5 * time.Millisecond, Err: remote.ErrDenied})
		var wg sync.WaitGroup
		for i := range writers {
			wg.Go(func() {
				if _, err := r.Sub(fmt.Sprint(i)).Swap(t.Context(), "key", []byte("body"), ""); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(time.Minute)
		if retries := r.store.Count(membucket.Put) - writers; retries < 60 || retries > 4*60 {
			t.Errorf("%d retries in a minute", retries)
		}

		began := time.Now()
		_, _, err := r.Read(t.Context(), "other")
		if !errors.Is(err, remote.ErrNotFound) || time.Since(began) > 0 || !errors.Is(r.Health(), remote.ErrDenied) {
			t.Errorf("a read took %v and gave %v; health is %v", time.Since(began), err, r.Health())
		}

		r.heal()
		wg.Wait()
		if took := time.Since(began); took > time.Second || len(r.store.Keys()) != writers {
			t.Errorf("%d writes landed in %v", len(r.store.Keys()), took)
		}
		expectErr(t, r.Health(), nil)
	})
}

func TestFailingKeysDoNotStarveOthers(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.inject(func(q membucket.Request) (f membucket.Fault) {
			if q.Key != "allowed" {
				f.Err = remote.ErrDenied
			}
			return f
		})
		for i := range 100 {
			go func() { _, _ = r.Swap(t.Context(), fmt.Sprint(i), nil, "") }()
		}
		time.Sleep(30 * time.Second)
		began := time.Now()
		if _, err := r.Swap(t.Context(), "allowed", nil, ""); err != nil || time.Since(began) > time.Second {
			t.Fatalf("took %v: %v", time.Since(began), err)
		}
	})
}

func TestReadsGiveUpSoonInAnOutage(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.fail(membucket.Get, -1, membucket.Fault{Err: errBucketDown})
		for range 2 { // the second wave arrives in an outage that is known
			began, before := time.Now(), r.store.Count(membucket.Get)
			var wg sync.WaitGroup
			for range 200 {
				wg.Go(func() {
					if _, err := r.ReadAt(t.Context(), "key", make([]byte, 1), 0); !errors.Is(err, errBucketDown) {
						t.Error(err)
					}
				})
			}
			wg.Wait()
			if took, sent := time.Since(began), r.store.Count(membucket.Get)-before; took > 4*time.Second || before > 0 && sent > 16 {
				t.Fatalf("%d requests in %v", sent, took)
			}
		}
	})
}

func TestHealthForgetsAFailureThatNobodyRetries(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.fail(membucket.List, -1, membucket.Fault{Err: remote.ErrDenied})
		if _, err := r.List(t.Context(), ""); !errors.Is(err, remote.ErrDenied) || r.store.Count(membucket.List) != 1 {
			t.Fatalf("%d requests gave %v", r.store.Count(membucket.List), err)
		}
		time.Sleep(time.Hour)
		expectErr(t, r.Health(), remote.ErrDenied)
		expectErr(t, r.Delete(t.Context(), "key"), nil)
		expectErr(t, r.Health(), nil)
	})
}

// cuttingBucket breaks the first download after four bytes, and then calls cut.
type cuttingBucket struct {
	remote.Bucket
	cut func()
}

func (b *cuttingBucket) Get(ctx context.Context, key string, pos, n int64) (io.ReadCloser, remote.Version, error) {
	body, version, err := b.Bucket.Get(ctx, key, pos, n)
	if b.cut != nil {
		b.cut()
		b.cut, body = nil, io.NopCloser(io.MultiReader(io.LimitReader(body, 4), iotest.ErrReader(io.ErrUnexpectedEOF)))
	}
	return body, version, err
}

func TestReadNeverMixesVersions(t *testing.T) {
	for _, replacement := range []string{"the first version", "a second, longer version", "2"} {
		synctest.Test(t, func(t *testing.T) {
			store := membucket.New()
			store.Set("key", []byte("the first version"))
			b := &cuttingBucket{store.Connect(nil), func() { store.Set("key", []byte(replacement)) }}
			if data, _, err := remote.NewClient(b, remote.ClientOptions{}).Read(t.Context(), "key"); string(data) != replacement {
				t.Fatalf("read %q, %v; want %q", data, err, replacement)
			}
		})
	}
}

// tricklingBucket breaks every download after one byte.
type tricklingBucket struct{ remote.Bucket }

func (b tricklingBucket) Get(ctx context.Context, key string, pos, n int64) (io.ReadCloser, remote.Version, error) {
	body, version, err := b.Bucket.Get(ctx, key, pos, n)
	return io.NopCloser(io.MultiReader(io.LimitReader(body, 1), iotest.ErrReader(io.ErrUnexpectedEOF))), version, err
}

func TestReadsThatAdvanceOutwaitEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, err := range readTrickles(t, time.Now().Add(time.Hour)) {
			expectErr(t, err, nil)
		}
	})
}

func TestReadsThatAdvancedGiveUpSoonInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outage := time.Now().Add(3 * time.Second)
		for _, err := range readTrickles(t, outage) {
			expectErr(t, err, errBucketDown)
		}
		if took := time.Since(outage); took > 4*time.Second {
			t.Errorf("the last reader gave up after %v", took)
		}
	})
}

// readTrickles returns the results of many readers of a bucket that trickles until an outage.
func readTrickles(t *testing.T, outage time.Time) []error {
	const content = "one byte for each request"
	store := membucket.New()
	store.Set("key", []byte(content))
	client := remote.NewClient(tricklingBucket{store.Connect(func(membucket.Request) membucket.Fault {
		if time.Now().After(outage) {
			return membucket.Fault{Err: errBucketDown}
		}
		return membucket.Fault{Delay: time.Millisecond}
	})}, remote.ClientOptions{})
	errs := make([]error, 50)
	var readers sync.WaitGroup
	for i := range errs {
		readers.Go(func() {
			data := make([]byte, len(content))
			if _, errs[i] = client.ReadAt(t.Context(), "key", data, 0); errs[i] == nil && string(data) != content {
				t.Errorf("read %q", data)
			}
		})
	}
	readers.Wait()
	return errs
}

func TestDeleteAndListBelowAPrefix(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		var keys []string
		for i := range 2500 {
			keys = append(keys, fmt.Sprintf("%04d", i))
			r.store.Set("a/b/"+keys[i], nil)
		}
		r.store.Set("a/bc", nil)
		sub := r.Sub("a/").Sub("b")
		objects, err := sub.List(t.Context(), "")
		if !slices.EqualFunc(objects, keys, func(o remote.Object, key string) bool { return o.Key == key }) {
			t.Fatalf("listed %d objects: %v", len(objects), err)
		}
		r.fail(membucket.Delete, 7, membucket.Fault{Err: errBucketDown})
		expectErr(t, sub.Delete(t.Context(), keys...), nil)
		if left := r.store.Keys(); len(left) != 1 || r.store.Count(membucket.Delete) != 4 {
			t.Fatalf("%d requests left %d keys", r.store.Count(membucket.Delete), len(left))
		}
	})
}

func TestEveryAttemptIsReported(t *testing.T) {
	var got []string
	o := remote.ClientOptions{OnRequest: func(op string, bytes int64, took time.Duration, err error) {
		got = append(got, fmt.Sprint(op, " ", bytes, " ", took, " ", err != nil))
	}}
	withClient(t, o, func(t *testing.T, r *clientRig) {
		r.fail(membucket.Put, 1, membucket.Fault{Delay: time.Second, Err: errBucketDown, Applied: true})
		_, err := r.Swap(t.Context(), "key", []byte("body"), "")
		expectErr(t, err, nil)
		r.heal()
		expectErr(t, r.Create(t.Context(), "other", strings.NewReader("12345"), 5), nil)
	})
	if want := []string{"put 0 1s true", "put 0 0s false", "get 4 0s false", "put 5 0s false"}; !slices.Equal(got, want) {
		t.Fatalf("reported %q, want %q", got, want)
	}
}
