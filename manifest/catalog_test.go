package manifest

import (
	"errors"
	"testing"

	"github.com/tierlog/tierlog/internal/membucket"
)

func TestAFailedReadDoesNotMakeTheCatalogLost(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		// Another process starts the store between this one's read and its listing.
		listed := false
		r.setHook(func(req membucket.Request) membucket.Fault {
			if req.Op == membucket.List {
				listed = true
				r.store.Set(catalogKey, []byte("{}"))
				r.store.Set(r.manifestKey(), []byte("{}"))
			} else if listed {
				return membucket.Fault{Err: errInjected}
			}
			return membucket.Fault{}
		})
		c := r.options(1).Client
		if _, _, err := OpenClusterStore(r.Context(), c); !errors.Is(err, errInjected) || errors.Is(err, ErrLost) {
			r.Fatalf("got error %v, want that of the read", err)
		}

		r.setHook(nil)
		r.store.Remove(catalogKey)
		_, _, err := OpenClusterStore(r.Context(), c)
		r.wantError(err, ErrLost, catalogKey)
	})
}
