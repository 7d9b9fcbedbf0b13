package manifest

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/remote"
)

const catalogKey = "store.json"

// Catalog lists a store's topics. Its slices are never changed in place.
type Catalog struct {
	// Store tells this store from one that is later made under the same prefix.
	Store TopicID `json:"store"`
	// Revision counts the changes.
	Revision int64   `json:"revision"`
	Topics   []Topic `json:"topics,omitempty"`
	// Deleted holds deleted topics until their objects are gone.
	Deleted []Topic `json:"deleted,omitempty"`
	// LeaderEpochEnd, in a cluster's catalog, is above every leader epoch that
	// has been used. It is 0 in a single node's.
	LeaderEpochEnd int32 `json:"leader_epoch_end,omitempty"`
}

// Topic is an entry of a Catalog.
type Topic struct {
	Name       string  `json:"name"`
	ID         TopicID `json:"id"`
	Partitions int32   `json:"partitions"`
	// Settings are those given for the topic. The others are the node's defaults.
	Settings map[string]string `json:"settings,omitempty"`
}

type catalogDocument struct {
	Epoch int64 `json:"epoch"`
	Catalog
}

// ReadCatalog returns a store's catalog, or remote.ErrNotFound.
func ReadCatalog(ctx context.Context, c *remote.Client) (Catalog, error) {
	doc, _, err := readDocument[catalogDocument](ctx, c, catalogKey)
	return doc.Catalog, err
}

// Store is one writer's hold on a catalog. It is not safe for concurrent use.
type Store struct {
	client  *remote.Client
	epoch   int64
	version remote.Version
}

// ClaimStore takes the catalog for the writer of an epoch, so that no earlier
// writer can change it, and returns it as claimed. It starts an empty one
// under a prefix that holds no topics.
func ClaimStore(ctx context.Context, c *remote.Client, epoch int64) (*Store, Catalog, error) {
	for {
		doc, version, err := readDocument[catalogDocument](ctx, c, catalogKey)
		if errors.Is(err, remote.ErrNotFound) {
			doc.Store, err = NewTopicID(), expectNothing(ctx, c, "topics/", catalogKey)
		}
		if err != nil {
			return nil, Catalog{}, err
		}
		if doc.Clustered() {
			return nil, Catalog{}, ErrClustered
		}
		if doc.Epoch > epoch {
			return nil, Catalog{}, fmt.Errorf("%s is claimed at epoch %d: %w", catalogKey, doc.Epoch, ErrSuperseded)
		}
		s := &Store{client: c, epoch: epoch, version: version}
		if err := s.Commit(ctx, doc.Catalog); !errors.Is(err, ErrSuperseded) {
			return s, doc.Catalog, err
		}
	}
}

// Commit replaces the catalog. After an error the Store is of no further use.
func (s *Store) Commit(ctx context.Context, c Catalog) (err error) {
	s.version, err = swapDocument(ctx, s.client, catalogKey, catalogDocument{s.epoch, c}, s.version)
	return err
}

// expectNothing fails if there are objects under prefix, which cannot have
// been written before the missing document was.
func expectNothing(ctx context.Context, c *remote.Client, prefix, missing string) error {
	objects, err := c.List(ctx, prefix)
	if err != nil || len(objects) == 0 {
		return err
	}
	switch _, _, err := c.Read(ctx, missing); {
	case err == nil:
		return fmt.Errorf("%s has just been created by another process: %w", missing, remote.ErrConflict)
	case !errors.Is(err, remote.ErrNotFound):
		return err
	}
	return fmt.Errorf("%s is missing, but %s exists; run tierlog verify --repair: %w", missing, objects[0].Key, ErrLost)
}

func readDocument[T any](ctx context.Context, c *remote.Client, key string) (doc T, version remote.Version, err error) {
	data, version, err := c.Read(ctx, key)
	if err != nil {
		return doc, "", err
	}
	if err := decode(data, &doc); err != nil {
		return doc, "", fmt.Errorf("%s: %w", key, err)
	}
	return doc, version, nil
}

// swapDocument reports a lost race as ErrSuperseded.
func swapDocument[T any](ctx context.Context, c *remote.Client, key string, doc T, old remote.Version) (remote.Version, error) {
	data, err := encode(doc)
	if err != nil {
		return old, err
	}
	version, err := c.Swap(ctx, key, data, old)
	if errors.Is(err, remote.ErrConflict) {
		return old, fmt.Errorf("%s was replaced: %w", key, ErrSuperseded)
	}
	if err != nil {
		return old, err
	}
	return version, nil
}
