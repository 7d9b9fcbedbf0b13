package remote

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"
)

// A Bucket's errors match one of these with errors.Is. Any other error is
// taken to be transient and, for a write, of unknown outcome.
var (
	// ErrNotFound means that the key or upload does not exist. A missing
	// bucket is ErrMisconfigured, so that it never looks like an empty one.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that the condition of a write did not hold.
	ErrConflict = errors.New("changed by another writer")
	// ErrDenied means that the credentials are missing, wrong or insufficient.
	ErrDenied = errors.New("access denied")
	// ErrMisconfigured means that the request cannot work as configured: no
	// such bucket, the wrong region, or a store that lacks a feature.
	ErrMisconfigured = errors.New("bucket misconfigured")
)

// Bucket is an object store. Implementations are safe for concurrent use, make
// one attempt per call, and return promptly once the context is done. A write
// is atomic, and once it returns it is durable and visible to every reader.
//
// Keys are slash-separated relative paths, as [io/fs.ValidPath] defines them.
// Callers never use a key that is a folder of another, as "a" is of "a/b".
type Bucket interface {
	// Get reads n bytes of an object from position pos, or all that follow if
	// n is negative; n is never zero. The body is short or empty where the
	// object ends, and one that is cut off ends in an error other than io.EOF.
	// The version may be left empty if n is positive or the body is empty
	// because pos is past the end.
	Get(ctx context.Context, key string, pos, n int64) (io.ReadCloser, Version, error)

	// Put stores body under key and returns the new version. If a condition in
	// o does not hold, it changes nothing and returns ErrConflict. Conditions
	// hold against all writers, in any process.
	Put(ctx context.Context, key string, body *io.SectionReader, o PutOptions) (Version, error)

	// List yields every object whose key begins with prefix, in any order. A
	// listing that is incomplete ends with an error.
	List(ctx context.Context, prefix string) iter.Seq2[Object, error]

	// Delete removes between 1 and 1,000 objects. Missing ones are no error.
	// After an error, any of them may remain.
	Delete(ctx context.Context, keys []string) error

	// StartUpload begins a segment object that is sent in parts.
	StartUpload(ctx context.Context, key string) (Multipart, error)

	// PutPart stores one part and returns its receipt for FinishUpload. Parts
	// are sent concurrently, and may be sent again. All but the last have the
	// same size, of at least 5 MiB.
	PutPart(ctx context.Context, m Multipart, p Part) (receipt string, err error)

	// FinishUpload makes the object appear, from the receipts of all parts in
	// order. It may return ErrNotFound if the upload has finished already.
	FinishUpload(ctx context.Context, m Multipart, receipts []string) error

	// AbortUpload discards an upload's parts. A missing upload is no error.
	AbortUpload(ctx context.Context, m Multipart) error

	// ListUploads is List for uploads that are neither finished nor aborted.
	ListUploads(ctx context.Context, prefix string) iter.Seq2[Multipart, error]
}

// Version identifies an object's content, like an ETag. Different content has
// different versions. Equal content may have equal ones, so each body swapped
// into a key must differ from all earlier ones.
type Version string

// Object is an entry of a listing.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time // by the store's clock
}

// PutOptions qualify a Put. At most one of the conditions is set.
type PutOptions struct {
	// IfAbsent requires that the key does not exist.
	IfAbsent bool
	// IfVersion, unless empty, requires that the object has this version. On a
	// missing key some stores refuse the write and others accept it.
	IfVersion Version
	// Segment marks a segment object, which a store may keep in a colder class.
	Segment bool
}

// Multipart names an upload in progress.
type Multipart struct {
	Key string
	ID  string
}

// Part is a piece of a multipart upload.
type Part struct {
	Number int   // counted from 1
	Pos    int64 // of its first byte in the object
	Body   *io.SectionReader
}
