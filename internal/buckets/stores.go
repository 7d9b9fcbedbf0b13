package buckets

import (
	"context"
	"errors"
	"log/slog"
	"path"
	"strconv"

	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/remote"
)

// maxSlotGap is how many unused slots in a row end the search. Replicas take
// the first free slot, so a gap is left only by one that died as it started.
const maxSlotGap = 4

// Store is a folder that a node writes to.
type Store struct {
	Location config.Location
	// Slot is nil if the store is the location itself.
	Slot *int
}

// Stores finds the store at c.Location, or else those in its slots. It writes
// nothing, and lists nothing, since a bucket may hold millions of objects.
func Stores(ctx context.Context, c config.Remote) ([]Store, error) {
	bucket, err := Open(ctx, c)
	if err != nil {
		return nil, err
	}
	client := remote.NewClient(bucket, remote.ClientOptions{Logger: slog.New(slog.DiscardHandler)})
	holdsStore := func(folder string) (bool, error) {
		_, err := client.ReadAt(ctx, path.Join(folder, "store.json"), make([]byte, 1), 0)
		if errors.Is(err, remote.ErrNotFound) {
			return false, nil
		}
		return err == nil, err
	}

	switch found, err := holdsStore(""); {
	case err != nil:
		return nil, err
	case found:
		return []Store{{Location: c.Location}}, nil
	}
	var stores []Store
	for slot, gap := 0, 0; gap < maxSlotGap; slot++ {
		found, err := holdsStore(strconv.Itoa(slot))
		if err != nil {
			return nil, err
		}
		if gap++; found {
			stores, gap = append(stores, Store{c.Location.Sub(strconv.Itoa(slot)), new(slot)}), 0
		}
	}
	return stores, nil
}
