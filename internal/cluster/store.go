package cluster

import (
	"context"
	"errors"
	"time"
)

// ErrExpired means that a lease has run out and its keys are gone, or that a Guard does not hold.
var ErrExpired = errors.New("the lease has expired")

// Lease identifies a lease of a Store. Zero is none.
type Lease int64

// Entry is a key of a Store.
type Entry struct {
	Key string
	// Value is nil if the key was deleted.
	Value []byte
	// Version is the revision at which the key last changed, and Created the one at which it appeared.
	Version, Created int64
	Lease            Lease
}

// Write sets a key, or with a nil Value deletes it, if it is still at Version.
// A Version of 0 means that the key must be absent.
type Write struct {
	Key     string
	Value   []byte
	Version int64
	Lease   Lease
}

// Guard holds while a key is on Lease and has been there since the revision
// Created. The zero Guard always holds.
//
// Versions start over in an etcd that has been replaced, so a write that was
// meant for the old one can meet its condition there. Leases do not repeat.
type Guard struct {
	Key     string
	Lease   Lease
	Created int64
}

// Store is what a cluster needs of etcd. Keys are relative to the cluster's
// prefix. After an error a change may have been made, or may still be.
type Store interface {
	// Load returns every key as of the latest revision, and that revision.
	Load(ctx context.Context) ([]Entry, int64, error)
	// Watch passes each change after a revision to apply, in order and never
	// splitting a revision. It returns only with an error, as it must once it can
	// no longer vouch that it misses nothing.
	Watch(ctx context.Context, after int64, apply func([]Entry)) error
	// Swap makes any number of writes to distinct keys, each on its own
	// condition, and reports which were made. It makes none while the guard does
	// not hold, and fails with ErrExpired.
	Swap(ctx context.Context, guard Guard, writes ...Write) ([]bool, error)

	// Grant starts a lease, which expires unless it is renewed within ttl.
	Grant(ctx context.Context, ttl time.Duration) (Lease, error)
	// Renew fails with ErrExpired if it comes too late.
	Renew(ctx context.Context, lease Lease) error
	// Revoke ends a lease at once. One that has expired is no error.
	Revoke(ctx context.Context, lease Lease) error
}
