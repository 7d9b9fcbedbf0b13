package remote

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"time"
)

const (
	defaultStallTimeout = 10 * time.Second
	maxDeleteKeys       = 1000 // in one request; S3's limit
)

// ClientOptions configure a Client. The zero value is valid.
type ClientOptions struct {
	// Logger hears when an outage begins and ends. Nil discards.
	Logger *slog.Logger
	// NoFencing makes Swap and Create unconditional, for a store that lacks
	// conditional writes. It is safe only with a single writer.
	NoFencing bool
	// StallTimeout is how long a request may make no progress before it is
	// given up and tried again. Zero means ten seconds.
	StallTimeout time.Duration
	// OnRequest is called after every attempt, from any goroutine. The op is
	// get, put, list, delete, start_upload, put_part, finish_upload,
	// abort_upload or list_uploads. ErrNotFound and ErrConflict are answers of
	// a working bucket, and are reported as a nil error.
	OnRequest func(op string, bytes int64, took time.Duration, err error)
}

// Client makes reliable requests to a Bucket. It is safe for concurrent use and
// needs no closing. Unless a method says otherwise, it makes a few attempts at a
// request, or one if the error is ErrDenied or ErrMisconfigured.
type Client struct {
	bucket  Bucket
	options ClientOptions
	prefix  string // empty, or ends in a slash
	backoff *backoff
}

// NewClient returns a client of b. It makes no request.
func NewClient(b Bucket, o ClientOptions) *Client {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.StallTimeout = cmp.Or(o.StallTimeout, defaultStallTimeout)
	return &Client{bucket: b, options: o, backoff: new(backoff)}
}

// Sub returns a client whose keys are relative to the folder prefix. It shares
// c's back-off and health.
func (c *Client) Sub(prefix string) *Client {
	sub := *c
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		sub.prefix += prefix + "/"
	}
	return &sub
}

// Health returns the last failure, or nil once a request of the same kind (read,
// write, list or delete) has succeeded since. A failure that nobody retries is
// forgotten when other requests still succeed two minutes later.
func (c *Client) Health() error { return c.backoff.health() }

// bucketKey returns the bucket's name for key.
func (c *Client) bucketKey(key string) (string, error) {
	full := c.prefix + key
	if full == "." || !fs.ValidPath(full) {
		return "", fmt.Errorf("object key %q: %w", full, fs.ErrInvalid)
	}
	return full, nil
}

// List returns all objects whose keys begin with prefix, at any depth, sorted by
// key. It never returns part of a listing.
func (c *Client) List(ctx context.Context, prefix string) ([]Object, error) {
	objects, err := completeListing(ctx, c, opList, prefix, c.bucket.List)
	for i := range objects {
		objects[i].Key = strings.TrimPrefix(objects[i].Key, c.prefix)
	}
	slices.SortFunc(objects, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
	return objects, err
}

// ListFirst is List in bounded memory: of the objects whose keys want accepts,
// it returns the first n. It reads the listing to its end, and fails if that is broken.
func (c *Client) ListFirst(ctx context.Context, prefix string, n int, want func(key string) bool) ([]Object, error) {
	prefix = c.prefix + prefix
	var first []Object
	cut := func() {
		slices.SortFunc(first, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
		first = first[:min(n, len(first))]
	}
	err := c.send(ctx, bucketRequest{op: opList, key: prefix}, func(ctx context.Context, a *attempt) error {
		first = nil
		for o, err := range c.bucket.List(ctx, prefix) {
			if err != nil {
				return err
			}
			if o.Key = strings.TrimPrefix(o.Key, c.prefix); want(o.Key) {
				if first = append(first, o); len(first) >= 2*n {
					cut()
				}
			}
			a.progress(0)
		}
		return ctx.Err() // as in completeListing
	})
	if err != nil {
		return nil, err
	}
	cut()
	return first, nil
}

func completeListing[T Object | Multipart](ctx context.Context, c *Client, op bucketOp, prefix string,
	list func(context.Context, string) iter.Seq2[T, error],
) ([]T, error) {
	prefix = c.prefix + prefix
	var entries []T
	err := c.send(ctx, bucketRequest{op: op, key: prefix}, func(ctx context.Context, a *attempt) error {
		entries = nil
		for entry, err := range list(ctx, prefix) {
			if err != nil {
				return err
			}
			entries = append(entries, entry)
			a.progress(0)
		}
		return ctx.Err() // some SDKs end a cancelled listing as if it were complete
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// Delete removes objects. Missing ones are no error. After an error, any of them
// may remain.
func (c *Client) Delete(ctx context.Context, keys ...string) error {
	full := make([]string, len(keys))
	for i, key := range keys {
		var err error
		if full[i], err = c.bucketKey(key); err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(full, maxDeleteKeys) {
		r := bucketRequest{op: opDelete, key: batch[0], slack: storeWorkSlack}
		err := c.send(ctx, r, func(ctx context.Context, _ *attempt) error {
			return c.bucket.Delete(ctx, batch)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
