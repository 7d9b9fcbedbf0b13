package remote_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/remote"
)

const partSize = 5 << 20

func uploadBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// uploadAll writes data in pieces that straddle the borders of blocks and parts.
func (r *clientRig) uploadAll(ctx context.Context, data []byte) error {
	u := r.Sub("slot").Upload(ctx, "segment")
	defer u.Abort()
	for piece := range slices.Chunk(data, 300_007) {
		if _, err := u.Write(piece); err != nil {
			return err
		}
	}
	return u.Commit()
}

func TestUploadAtTheBordersOfParts(t *testing.T) {
	data := uploadBytes(2*partSize + 1)
	for size, parts := range map[int]int{0: 0, 1: 0, partSize: 0, partSize + 1: 2, 2 * partSize: 2, 2*partSize + 1: 3} {
		withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
			expectErr(t, r.uploadAll(t.Context(), data[:size]), nil)
			stored := r.store.Bytes("slot/segment")
			if stored == nil || !bytes.Equal(stored, data[:size]) || r.store.Count(membucket.PutPart) != parts {
				t.Fatalf("%d bytes became %d, in %d parts", size, len(stored), r.store.Count(membucket.PutPart))
			}
		})
	}
}

func TestUploadThroughFaults(t *testing.T) {
	data := uploadBytes(partSize + 1)
	for _, op := range []membucket.Op{membucket.StartUpload, membucket.PutPart, membucket.FinishUpload} {
		for _, applied := range []bool{false, true} {
			withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
				r.fail(op, 2, membucket.Fault{Err: errBucketDown, Applied: applied})
				if err := r.uploadAll(t.Context(), data); err != nil || !bytes.Equal(r.store.Bytes("slot/segment"), data) {
					t.Fatalf("%s failed twice (applied: %v), and the object is wrong: %v", op, applied, err)
				}
			})
		}
		withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
			r.fail(op, -1, membucket.Fault{Err: errBucketDown})
			expectErr(t, r.uploadAll(t.Context(), data), errBucketDown)
			if len(r.store.Keys())+r.store.Uploads() != 0 {
				t.Fatalf("%s failed and left %q and %d uploads", op, r.store.Keys(), r.store.Uploads())
			}
		})
	}
}

func TestUploadAbortedBySomeoneElseFails(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.fail(membucket.FinishUpload, 1, membucket.Fault{Delay: time.Second})
		time.AfterFunc(time.Millisecond, func() { _ = r.AbortUploads(t.Context(), "", func(string) bool { return true }) })
		expectErr(t, r.uploadAll(t.Context(), make([]byte, partSize+1)), remote.ErrNotFound)
	})
}

func TestUploadHoldsFourPartsAndCleansUpWhenCancelled(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.fail(membucket.PutPart, -1, membucket.Fault{Delay: time.Hour})
		ctx, cancel := context.WithCancel(t.Context())
		u := r.Upload(ctx, "segment")
		var taken atomic.Int64
		done := make(chan error)
		go func() {
			piece := make([]byte, 1<<20)
			for {
				n, err := u.Write(piece)
				if taken.Add(int64(n)); err != nil {
					done <- errors.Join(err, u.Commit())
					return
				}
			}
		}()
		synctest.Wait()
		if taken.Load() != 4*partSize || r.store.Count(membucket.PutPart) != 4 {
			t.Errorf("took %d bytes with %d parts in flight", taken.Load(), r.store.Count(membucket.PutPart))
		}
		cancel()
		expectErr(t, <-done, context.Canceled)
		if len(r.store.Keys())+r.store.Uploads() != 0 {
			t.Fatalf("left %q and %d uploads", r.store.Keys(), r.store.Uploads())
		}
	})
}

func TestEndedUploadRefusesMore(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		u := r.Upload(t.Context(), "segment")
		u.Abort()
		_, err := u.Write([]byte("x"))
		expectErr(t, err, fs.ErrClosed)
		expectErr(t, u.Commit(), fs.ErrClosed)
	})
}

// gateway answers a Put itself.
type gateway struct{ remote.Bucket }

func (gateway) Put(context.Context, string, *io.SectionReader, remote.PutOptions) (remote.Version, error) {
	return "", nil
}

func TestUploadAnsweredWithoutAVersionFails(t *testing.T) {
	u := remote.NewClient(gateway{}, remote.ClientOptions{}).Upload(t.Context(), "segment")
	expectErr(t, u.Commit(), remote.ErrMisconfigured)
}
