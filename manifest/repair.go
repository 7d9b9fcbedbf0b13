package manifest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/remote"
)

// ErrHeld means that a running process holds the store's lease.
var ErrHeld = errors.New("the store has a running writer")

// Unwrap verifies a catalog, node record, manifest, journal or decompressed
// page, and returns its body.
func Unwrap(data []byte) (body json.RawMessage, err error) {
	err = decode(data, &body)
	return body, err
}

// Repairer describes a process that wants to mend a store.
type Repairer struct {
	// Client reaches one store.
	Client *remote.Client
	// Lease is how long the node record must be seen unchanged, unless it is released.
	Lease time.Duration
	Owner string
	// The rest is for a single node's store. Journal is the disk's, or zero if
	// that belongs to no store or to another.
	Journal Journal
	// ListTails describes the tails by their objects alone.
	ListTails func(context.Context) ([]Tail, error)
}

// Borrow takes a store's lease on behalf of its holder. It raises the epoch as
// any writer does, but leaves the claim and the tenure, so that the holder's
// disk is still the store's own afterwards. It fails with ErrHeld as soon as it
// sees the record renewed.
//
// A node record that is missing, corrupt or older than the catalog is rebuilt,
// and its bytes are set aside.
func Borrow(ctx context.Context, r Repairer) (*Lease, error) {
	data, version, err := r.awaitSilence(ctx, 0)
	if err != nil {
		return nil, err
	}
	var node Node
	damage := decode(data, &node)
	if errors.Is(damage, ErrFormat) {
		return nil, fmt.Errorf("%s: %w", nodeKey(0), damage)
	}
	if damage == nil {
		damage = node.CheckCurrent(ctx, r.Client)
	}
	if errors.Is(damage, ErrCorrupt) {
		if node, damage = r.rebuildNode(ctx); damage == nil && version != "" {
			damage = copyAside(ctx, r.Client, nodeKey(0), data)
		}
	}
	if damage != nil {
		return nil, damage
	}
	lease := &Lease{client: r.Client, version: version}
	if err := lease.swap(ctx, node.successor(node.Claim, r.Owner, true)); err != nil {
		return nil, err
	}
	return lease, nil
}

// CheckCurrent fails with ErrCorrupt if the catalog was claimed at a higher
// epoch than the node record has reached, which only a rollback brings about.
func (n Node) CheckCurrent(ctx context.Context, c *remote.Client) error {
	epoch, err := claimedEpoch(ctx, c, catalogKey)
	if err != nil || epoch <= n.Epoch {
		return err
	}
	if n, err = ReadNode(ctx, c, 0); err != nil || epoch <= n.Epoch {
		return err
	}
	return fmt.Errorf("%s: %w: it went back to epoch %d, but %s is at %d", nodeKey(0), ErrCorrupt, n.Epoch, catalogKey, epoch)
}

// awaitSilence returns the node record's bytes and version, which are empty if
// there is none, once no process can be holding it.
func (r Repairer) awaitSilence(ctx context.Context, id int32) ([]byte, remote.Version, error) {
	var first remote.Version
	var since time.Time
	for {
		data, version, err := r.Client.Read(ctx, nodeKey(id))
		if err != nil && !errors.Is(err, remote.ErrNotFound) {
			return nil, "", err
		}
		if since.IsZero() {
			first, since = version, time.Now()
		}
		var node Node
		switch sound := decode(data, &node) == nil; {
		case sound && node.Released:
			return data, version, nil
		case version != first:
			return nil, "", fmt.Errorf("%w, %s; stop it first", ErrHeld, node.Owner)
		case time.Since(since) >= r.Lease:
			return data, version, nil
		}
		if err := pause.For(ctx, min(r.Lease/15, time.Second)); err != nil {
			return nil, "", err
		}
	}
}

// rebuildNode returns a record whose epochs are at least all that the bucket or
// the disk knows of. It is the disk's if no other has left a later trace.
func (r Repairer) rebuildNode(ctx context.Context) (Node, error) {
	tails, err := r.ListTails(ctx)
	if err != nil {
		return Node{}, err
	}
	epoch, err := highestEpoch(ctx, r.Client)
	if err != nil {
		return Node{}, err
	}
	for _, t := range tails {
		epoch = max(epoch, t.Epoch)
	}
	// Each epoch reserves one block of leader epochs.
	diskEpoch := int64(r.Journal.LeaderEpochEnd / leaderEpochBlock)
	// One more allows for a writer that got the lease but has written nothing else.
	node := Node{Epoch: max(epoch, diskEpoch) + 1, Claim: rand.Text(), Tails: tails}
	if node.Epoch >= math.MaxInt32/leaderEpochBlock-1 {
		return Node{}, fmt.Errorf("%w: the bucket has an object of epoch %d, which no writer can have reached", ErrCorrupt, epoch)
	}
	node.LeaderEpoch = firstLeaderEpoch + int32(node.Epoch-1)*leaderEpochBlock
	node.Tenure = node.LeaderEpoch
	if diskEpoch >= epoch && len(r.Journal.Claims) > 0 {
		node.Claim, node.Tenure = r.Journal.Claims[0], r.Journal.Tenure
	}
	return node, nil
}

// highestEpoch looks at the catalog, the manifests and the keys of their objects.
func highestEpoch(ctx context.Context, c *remote.Client) (highest int64, err error) {
	objects, err := c.List(ctx, "topics/")
	if err != nil {
		return 0, err
	}
	for _, o := range append(objects, remote.Object{Key: catalogKey}) {
		epoch, _ := KeyEpoch(o.Key)
		if name := path.Base(o.Key); name == manifestName || name == catalogKey {
			if epoch, err = claimedEpoch(ctx, c, o.Key); err != nil {
				return 0, err
			}
		}
		highest = max(highest, epoch)
	}
	return highest, nil
}

// claimedEpoch returns the epoch of a catalog or a manifest, or 0 if it is missing or corrupt.
func claimedEpoch(ctx context.Context, c *remote.Client, key string) (int64, error) {
	doc, _, err := readDocument[struct {
		Epoch int64 `json:"epoch"`
	}](ctx, c, key)
	if errors.Is(err, remote.ErrNotFound) || errors.Is(err, ErrCorrupt) {
		return 0, nil
	}
	return doc.Epoch, err
}

// MendCatalog claims a store's catalog for an epoch, and replaces it with what
// mend makes of it. mend gets the zero Catalog for one that is missing or
// corrupt, whose bytes are set aside. Epoch 0 is for a cluster, in which no
// writer claims the catalog.
func MendCatalog(ctx context.Context, c *remote.Client, epoch int64, mend func(Catalog) (Catalog, error)) error {
	data, version, err := c.Read(ctx, catalogKey)
	if err != nil && !errors.Is(err, remote.ErrNotFound) {
		return err
	}
	var doc catalogDocument
	switch err = decode(data, &doc); {
	case errors.Is(err, ErrCorrupt):
		if doc, err = (catalogDocument{}), nil; version != "" {
			err = copyAside(ctx, c, catalogKey, data)
		}
	case epoch == 0:
		epoch = doc.Epoch
	case doc.Epoch > epoch:
		err = fmt.Errorf("it is claimed at epoch %d: %w", doc.Epoch, ErrSuperseded)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", catalogKey, err)
	}
	mended, err := mend(doc.Catalog)
	if err != nil {
		return err
	}
	return (&Store{client: c, epoch: epoch, version: version}).Commit(ctx, mended)
}

func copyAside(ctx context.Context, c *remote.Client, key string, data []byte) error {
	aside := asidePrefix + rand.Text()[:8] + "-" + strings.ReplaceAll(key, "/", "-")
	return c.Create(ctx, aside, bytes.NewReader(data), int64(len(data)))
}

// RebuildKey returns a key for an object that the next [Rebuild] is to find,
// for when there is no manifest to issue one.
func RebuildKey(o Options, base, logStart int64) string {
	return o.folder() + segmentName{base: base, epoch: o.Epoch, logStart: logStart}.unique()
}
