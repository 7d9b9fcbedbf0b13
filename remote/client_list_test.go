package remote_test

import (
	"context"
	"fmt"
	"iter"
	"testing"

	"github.com/tierlog/tierlog/remote"
)

// countdown lists the keys below n from the last to the first, and then calls end.
type countdown struct {
	remote.Bucket
	n   int
	end func() error
}

func (b countdown) List(_ context.Context, prefix string) iter.Seq2[remote.Object, error] {
	return func(yield func(remote.Object, error) bool) {
		for i := b.n - 1; i >= 0; i-- {
			if !yield(remote.Object{Key: fmt.Sprintf("%s%05d", prefix, i)}, nil) {
				return
			}
		}
		if err := b.end(); err != nil {
			yield(remote.Object{}, err)
		}
	}
}

func TestListFirstHoldsFewKeysOfACompleteListing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	list := func(end func() error) ([]remote.Object, error) {
		c := remote.NewClient(countdown{n: 50_000, end: end}, remote.ClientOptions{}).Sub("store")
		return c.ListFirst(ctx, "p/", 10, func(key string) bool { return key > "p/00004" })
	}
	got, err := list(func() error { return nil })
	if err != nil || len(got) != 10 || got[0].Key != "p/00005" || got[9].Key != "p/00014" || cap(got) > 40 {
		t.Errorf("got %v, with room for %d: %v", got, cap(got), err)
	}
	if got, err := list(func() error { return remote.ErrDenied }); err == nil || got != nil {
		t.Errorf("a broken listing gave %v, %v", got, err)
	}
	if got, err := list(func() error { cancel(); return nil }); err == nil || got != nil {
		t.Errorf("a cancelled listing gave %v, %v", got, err)
	}
}
