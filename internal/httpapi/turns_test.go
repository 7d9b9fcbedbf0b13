package httpapi

import (
	"context"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

func TestReadsThatAwaitTheBucketHoldUpNoLocalOnes(t *testing.T) {
	for _, cold := range []string{"cold/partitions/0/records", "cold/keys/old"} {
		synctest.Test(t, func(t *testing.T) {
			e := must(engine.Open(t.Context(), engine.Options{
				DataDirs: []string{"/data"}, FS: memfs.New(0),
				Topics: map[string]settings.Overrides{"cold": {"segment.bytes": "200", "local.retention.bytes": "0"}},
				Bucket: membucket.New().Connect(func(r membucket.Request) (fault membucket.Fault) {
					if r.Op == membucket.Get && strings.HasSuffix(r.Key, ".zst") {
						fault.Delay = time.Hour
					}
					return fault
				}),
			}))(t)
			defer func() {
				if err := e.Close(t.Context()); err != nil {
					t.Error(err)
				}
			}()
			s := New(Options{Auth: must(auth.New())(t), MaxInFlightBytes: readerBytes})
			s.Ready(e, nil, nil)
			do := func(ctx context.Context, method, path string) int {
				w := httptest.NewRecorder()
				s.ServeHTTP(w, httptest.NewRequestWithContext(ctx, method, "http://localhost/v1/topics/"+path, strings.NewReader(strings.Repeat("x", 100))))
				return w.Code
			}
			for _, path := range []string{"cold/records?key=old", "cold/records", "hot/records?key=k"} {
				expectEqual(t, do(t.Context(), "POST", path), 200)
			}
			log := must(e.Topic("cold"))(t).Partitions[0]
			eventually(t, func() bool { return must(log.Bounds(t.Context()))(t).LocalStart > 0 })

			ctx, hangUp := context.WithCancel(t.Context())
			var waiting sync.WaitGroup
			for range 2 * minReaders {
				waiting.Go(func() { do(ctx, "GET", cold) })
			}
			synctest.Wait()
			for _, local := range []string{"hot/partitions/0/records", "hot/keys/k", "cold/partitions/0/records?from=end"} {
				began := time.Now()
				if status := do(t.Context(), "GET", local); status != 200 || time.Since(began) > 0 {
					t.Errorf("behind %s, %s got %d after %v", cold, local, status, time.Since(began))
				}
			}
			hangUp()
			waiting.Wait()
			if !s.readers.all.TryAcquire(minReaders) || !s.readers.remote.TryAcquire(minReaders-1) {
				t.Error("a turn was not given back")
			}
		})
	}
}
