package membucket

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/remote"
)

// Op names a method of remote.Bucket.
type Op string

// The kinds of request.
const (
	Get          Op = "get"
	Put          Op = "put"
	List         Op = "list"
	Delete       Op = "delete"
	StartUpload  Op = "start_upload"
	PutPart      Op = "put_part"
	FinishUpload Op = "finish_upload"
	AbortUpload  Op = "abort_upload"
	ListUploads  Op = "list_uploads"
)

// Request describes a request to a hook. A Delete is shown once for each key.
type Request struct {
	Op  Op
	Key string // the prefix, for a listing
	// Pos and Size give the range of a Get (Size < 0: to the end), Put or PutPart.
	Pos, Size int64
}

// Fault says what goes wrong with a request. The zero Fault is nothing.
type Fault struct {
	// Delay comes first. A request whose context ends meanwhile is not applied.
	Delay time.Duration
	// Err is returned, and the request is not applied unless a field below says so.
	Err error
	// Applied applies the request before Err is returned: a lost reply.
	Applied bool
	// ApplyAfter applies the request this long after Err is returned. Its
	// conditions are checked then.
	ApplyAfter time.Duration
}

// Connect returns a bucket whose requests go wrong as hook says. The hook may be
// nil. It is called concurrently and under no lock, so it may block.
func (s *Store) Connect(hook func(Request) Fault) remote.Bucket {
	if hook == nil {
		hook = func(Request) Fault { return Fault{} }
	}
	return &conn{s, hook}
}

type conn struct {
	store *Store
	hook  func(Request) Fault
}

// call makes a request, whose effect and answer are those of apply.
func call[T any](ctx context.Context, c *conn, r Request, apply func() (T, error)) (T, error) {
	var none T
	if err := c.begin(ctx, r.Op); err != nil {
		return none, err
	}
	fault := c.hook(r)
	if err := travel(ctx, fault.Delay); err != nil {
		return none, err
	}
	return deliver(c.store, fault, apply)
}

func (c *conn) begin(ctx context.Context, op Op) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.store.counts[op]++
	return nil
}

func deliver[T any](s *Store, fault Fault, apply func() (T, error)) (T, error) {
	locked := func() (T, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return apply()
	}
	switch {
	case fault.Err == nil:
		return locked()
	case fault.Applied:
		_, _ = locked()
	case fault.ApplyAfter > 0:
		time.AfterFunc(fault.ApplyAfter, func() { _, _ = locked() })
	}
	var none T
	return none, fault.Err
}

// travel waits out a request's delay. One that has none arrives even if its hook has ended ctx.
func travel(ctx context.Context, delay time.Duration) error {
	if delay <= 0 {
		return nil
	}
	return pause.For(ctx, delay)
}

func readAll(body *io.SectionReader) ([]byte, error) {
	data := make([]byte, body.Size())
	_, err := io.ReadFull(body, data)
	return data, err
}

func listing[T any](ctx context.Context, c *conn, r Request, list func(prefix string) []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		entries, err := call(ctx, c, r, func() ([]T, error) { return list(r.Key), nil })
		if err != nil {
			var none T
			yield(none, err)
		}
		for _, entry := range entries {
			if !yield(entry, nil) {
				return
			}
		}
	}
}

func (c *conn) Get(ctx context.Context, key string, pos, n int64) (io.ReadCloser, remote.Version, error) {
	o, err := call(ctx, c, Request{Get, key, pos, n}, func() (object, error) {
		o, ok := c.store.objects[key]
		if !ok {
			return o, remote.ErrNotFound
		}
		return o, nil
	})
	if err != nil {
		return nil, "", err
	}
	data := o.data[min(pos, int64(len(o.data))):]
	if n >= 0 {
		data = data[:min(n, int64(len(data)))]
	}
	return io.NopCloser(bytes.NewReader(data)), o.version, nil
}

func (c *conn) Put(ctx context.Context, key string, body *io.SectionReader, o remote.PutOptions) (remote.Version, error) {
	data, err := readAll(body)
	if err != nil {
		return "", err
	}
	return call(ctx, c, Request{Op: Put, Key: key, Size: body.Size()}, func() (remote.Version, error) {
		return c.store.put(key, data, o)
	})
}

func (c *conn) List(ctx context.Context, prefix string) iter.Seq2[remote.Object, error] {
	return listing(ctx, c, Request{Op: List, Key: prefix}, c.store.list)
}

// Delete is one request, as slow as its slowest key, in which keys fail singly.
func (c *conn) Delete(ctx context.Context, keys []string) error {
	if err := c.begin(ctx, Delete); err != nil {
		return err
	}
	faults := make([]Fault, len(keys))
	var delay time.Duration
	for i, key := range keys {
		faults[i] = c.hook(Request{Op: Delete, Key: key})
		delay = max(delay, faults[i].Delay)
	}
	if err := travel(ctx, delay); err != nil {
		return err
	}
	errs := make([]error, len(keys))
	for i, key := range keys {
		_, errs[i] = deliver(c.store, faults[i], func() (struct{}, error) {
			delete(c.store.objects, key)
			return struct{}{}, nil
		})
	}
	return errors.Join(errs...)
}

func (c *conn) StartUpload(ctx context.Context, key string) (remote.Multipart, error) {
	return call(ctx, c, Request{Op: StartUpload, Key: key}, func() (remote.Multipart, error) {
		return c.store.startUpload(key), nil
	})
}

func (c *conn) PutPart(ctx context.Context, m remote.Multipart, p remote.Part) (string, error) {
	data, err := readAll(p.Body)
	if err != nil {
		return "", err
	}
	return call(ctx, c, Request{PutPart, m.Key, p.Pos, p.Body.Size()}, func() (string, error) {
		return c.store.putPart(m, p.Number, data)
	})
}

func (c *conn) FinishUpload(ctx context.Context, m remote.Multipart, receipts []string) error {
	_, err := call(ctx, c, Request{Op: FinishUpload, Key: m.Key}, func() (struct{}, error) {
		return struct{}{}, c.store.finishUpload(m, receipts)
	})
	return err
}

func (c *conn) AbortUpload(ctx context.Context, m remote.Multipart) error {
	_, err := call(ctx, c, Request{Op: AbortUpload, Key: m.Key}, func() (struct{}, error) {
		delete(c.store.uploads, m)
		return struct{}{}, nil
	})
	return err
}

func (c *conn) ListUploads(ctx context.Context, prefix string) iter.Seq2[remote.Multipart, error] {
	return listing(ctx, c, Request{Op: ListUploads, Key: prefix}, c.store.listUploads)
}
