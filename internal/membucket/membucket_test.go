package membucket_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/buckettest"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/remote"
)

func TestContract(t *testing.T) {
	buckettest.Run(t, func(*testing.T) remote.Bucket { return membucket.New().Connect(nil) })
}

func put(t *testing.T, b remote.Bucket, key, body string, o remote.PutOptions) (remote.Version, error) {
	return b.Put(t.Context(), key, io.NewSectionReader(strings.NewReader(body), 0, int64(len(body))), o)
}

func TestFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := errors.New("broken")
		faults := map[string]membucket.Fault{
			"refused":   {Err: broken},
			"lost":      {Err: broken, Applied: true},
			"late":      {Err: broken, ApplyAfter: time.Second},
			"overtaken": {Err: broken, ApplyAfter: time.Second},
		}
		store := membucket.New()
		b := store.Connect(func(r membucket.Request) membucket.Fault { return faults[r.Key] })
		for key := range faults {
			if _, err := put(t, b, key, "ours", remote.PutOptions{IfAbsent: true}); !errors.Is(err, broken) {
				t.Errorf("%s: %v", key, err)
			}
		}
		if keys := strings.Join(store.Keys(), " "); keys != "lost" || store.Count(membucket.Put) != 4 {
			t.Errorf("%d requests stored %q", store.Count(membucket.Put), keys)
		}
		store.Set("overtaken", []byte("theirs"))
		time.Sleep(2 * time.Second)
		if late, overtaken := store.Bytes("late"), store.Bytes("overtaken"); string(late) != "ours" || string(overtaken) != "theirs" {
			t.Errorf("late writes left %q and %q", late, overtaken)
		}
	})
}

func TestHabitsOfMinIO(t *testing.T) {
	b := membucket.New().Connect(nil)
	first, _ := put(t, b, "p/x", "same", remote.PutOptions{})
	second, err := put(t, b, "p/x/y", "same", remote.PutOptions{IfVersion: "any"})
	if err != nil || first != second {
		t.Errorf("got the versions %q and %q, and %v", first, second, err)
	}
	objects, err := remote.NewClient(b, remote.ClientOptions{}).List(t.Context(), "")
	if err != nil || len(objects) != 1 {
		t.Errorf("listed %v, %v", objects, err)
	}
}
