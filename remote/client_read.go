package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// maxReadBytes bounds an object that is read into memory whole.
const maxReadBytes = 1 << 30

// unversioned stands in for the version that a store without fencing omits,
// because an empty version means that there is no object.
const unversioned Version = "unversioned"

// Read returns a whole object and its version, which is never empty. The caller
// owns the slice. A download that breaks resumes if the object is unchanged.
func (c *Client) Read(ctx context.Context, key string) ([]byte, Version, error) {
	key, err := c.bucketKey(key)
	if err != nil {
		return nil, "", err
	}
	var (
		data     bytes.Buffer
		version  Version
		furthest int
	)
	err = c.send(ctx, bucketRequest{op: opGet, key: key}, func(ctx context.Context, a *attempt) error {
		body, v, err := c.bucket.Get(ctx, key, int64(data.Len()), -1)
		if err == nil && data.Len() > 0 && (v == "" || v != version) {
			body.Close()
			data.Reset()
			body, v, err = c.bucket.Get(ctx, key, 0, -1)
		}
		if err != nil {
			return err
		}
		defer body.Close()
		version = v
		_, err = data.ReadFrom(io.LimitReader(watchedBody{body, a}, int64(maxReadBytes+1-data.Len())))
		if data.Len() > maxReadBytes {
			return callerError{fmt.Errorf("larger than %d bytes", maxReadBytes)}
		}
		a.advanced = data.Len() > furthest
		furthest = max(furthest, data.Len())
		return err
	})
	if err != nil {
		return nil, "", err
	}
	if version, err = c.checkVersion(version); err != nil {
		return nil, "", fmt.Errorf("get %s: %w", key, err)
	}
	return data.Bytes(), version, nil
}

func (c *Client) checkVersion(v Version) (Version, error) {
	switch {
	case v != "":
		return v, nil
	case c.options.NoFencing:
		return unversioned, nil
	}
	return "", fmt.Errorf("%w: the store sends no ETag, which conditional writes need", ErrMisconfigured)
}

// ReadAt fills dst from position pos of an object that is never overwritten.
// Unlike io.ReaderAt, it returns a short count and a nil error where the object
// ends. A download that is cut or stalls resumes, for as long as it advances.
func (c *Client) ReadAt(ctx context.Context, key string, dst []byte, pos int64) (int, error) {
	key, err := c.bucketKey(key)
	if err != nil || len(dst) == 0 {
		return 0, err
	}
	if pos < 0 {
		return 0, fmt.Errorf("get %s: position %d: %w", key, pos, fs.ErrInvalid)
	}
	filled := 0
	err = c.send(ctx, bucketRequest{op: opGet, key: key}, func(ctx context.Context, a *attempt) error {
		body, _, err := c.bucket.Get(ctx, key, pos+int64(filled), int64(len(dst)-filled))
		if err != nil {
			return err
		}
		defer body.Close()
		// io.ReadFull would hide the difference between a short object and a cut body.
		for err == nil && filled < len(dst) {
			var n int
			n, err = watchedBody{body, a}.Read(dst[filled:])
			filled += n
			a.advanced = a.advanced || n > 0
		}
		if filled == len(dst) || err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
			return nil
		}
		return err
	})
	return filled, err
}

// watchedBody reports a download's progress.
type watchedBody struct {
	body    io.Reader
	attempt *attempt
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if n > 0 {
		b.attempt.progress(n)
	}
	return n, err
}

// sameBytes reports whether r holds exactly the bytes of want.
func sameBytes(r io.Reader, want *io.SectionReader) (bool, error) {
	const step = 32 << 10
	got, expected := make([]byte, step), make([]byte, step)
	for pos := int64(0); ; {
		n, err := r.Read(got)
		if pos+int64(n) > want.Size() {
			return false, nil
		}
		if m, err := want.ReadAt(expected[:n], pos); m < n {
			return false, callerError{errors.Join(errBodyUnreadable, err)}
		}
		if !bytes.Equal(got[:n], expected[:n]) {
			return false, nil
		}
		pos += int64(n)
		if err == io.EOF {
			return pos == want.Size(), nil
		}
		if err != nil {
			return false, err
		}
	}
}
