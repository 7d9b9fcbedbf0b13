package bench

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// overLoopback connects two functions by TCP, and returns the seconds that they take.
func overLoopback(b *testing.B, near, far func(net.Conn) error) float64 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	must(b, err)
	accepted, err := listener.Accept()
	must(b, err)
	var g errgroup.Group
	return seconds(func() {
		g.Go(func() error { defer dialled.Close(); return near(dialled) })
		g.Go(func() error { defer accepted.Close(); return far(accepted) })
		must(b, g.Wait())
	})
}

// socketToFile copies size bytes from a socket into a new file, a batch at a time, and returns the seconds taken.
func socketToFile(b *testing.B, name string, size int) float64 {
	file, err := os.Create(name)
	must(b, err)
	defer file.Close()
	count := size / len(batched.batch)
	return overLoopback(b, func(conn net.Conn) (err error) {
		for i := 0; i < count && err == nil; i++ {
			_, err = conn.Write(batched.batch)
		}
		return err
	}, func(conn net.Conn) (err error) {
		buffer := make([]byte, len(batched.batch))
		for i := 0; i < count && err == nil; i++ {
			if _, err = io.ReadFull(conn, buffer); err == nil {
				_, err = file.Write(buffer)
			}
		}
		return err
	})
}

// bareSendfile streams a file several times, on one connection, to a reader that drops it, and returns the seconds taken.
func bareSendfile(b *testing.B, name string, passes int) float64 {
	file, err := os.Open(name)
	must(b, err)
	defer file.Close()
	info, err := file.Stat()
	must(b, err)
	size, source := info.Size(), int(file.Fd())
	return overLoopback(b, blocking(func(socket descriptor) error {
		_, err := bufio.NewReaderSize(socket, readBuffer).Discard(passes * int(size))
		return err
	}), blocking(func(socket descriptor) error {
		for sent := int64(0); sent < int64(passes)*size; {
			at := sent % size
			n, err := unix.Sendfile(int(socket), source, &at, int(size-at))
			if err != nil && !errors.Is(err, unix.EINTR) {
				return err
			}
			sent += int64(max(n, 0))
		}
		return nil
	}))
}

// blocking has work wait in the kernel. The two ends of a limit are in one process, and
// would otherwise wake each other through its one poller, as a server and its client do not.
func blocking(work func(descriptor) error) func(net.Conn) error {
	return func(conn net.Conn) error {
		file, err := conn.(*net.TCPConn).File()
		if err != nil {
			return err
		}
		defer file.Close()
		conn.Close() // takes the socket out of the poller
		socket := int(file.Fd())
		if err := unix.SetNonblock(socket, false); err != nil {
			return err
		}
		return work(descriptor(socket))
	}
}

// warmPages fills and frees as much page cache as a round needs. A virtual
// machine may give idle memory back to its host, and whoever then touches it
// first would be measured waiting for it.
func warmPages(b *testing.B, name string) {
	socketToFile(b, name, gigabyte+gigabyte/4)
	must(b, os.Remove(name))
}

func scratchFile(b *testing.B) string { return filepath.Join(b.TempDir(), "copy") }

// rawStore makes plain requests to a bucket's endpoint.
type rawStore struct {
	b      *testing.B
	client *minio.Client
	bucket string
}

func newRawStore(b *testing.B, bucket testbed.Bucket) *rawStore {
	client, err := minio.New(strings.TrimPrefix(bucket.Endpoint, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(testbed.AccessKey, testbed.SecretKey, ""), Region: testbed.Region,
	})
	must(b, err)
	return &rawStore{b: b, client: client, bucket: bucket.Name}
}

// put stores count objects of a size, several at a time, and returns the seconds taken.
func (s *rawStore) put(count, size, atOnce int) float64 {
	data := make([]byte, size)
	rand.Read(data)
	var g errgroup.Group
	g.SetLimit(atOnce)
	return seconds(func() {
		for i := range count {
			g.Go(func() error {
				_, err := s.client.PutObject(s.b.Context(), s.bucket, fmt.Sprint("raw/", i), bytes.NewReader(data), int64(size),
					minio.PutObjectOptions{DisableMultipart: true, DisableContentSha256: true})
				return err
			})
		}
		must(s.b, g.Wait())
	})
}

// getRanges downloads every segment object in ranges of 8 MiB, eight at a time, and returns the MB a second.
func (s *rawStore) getRanges(objects []minio.ObjectInfo) float64 {
	const rangeBytes = 8 * mebibyte
	var total int64
	var g errgroup.Group
	g.SetLimit(8)
	took := seconds(func() {
		for _, o := range objects {
			for at := int64(0); at < o.Size && strings.HasSuffix(o.Key, segmentSuffix); at += rangeBytes {
				size := min(rangeBytes, o.Size-at)
				total += size
				g.Go(func() error { return s.getRange(o.Key, at, size) })
			}
		}
		must(s.b, g.Wait())
	})
	return float64(total) / megabyte / took
}

func (s *rawStore) getRange(key string, at, size int64) error {
	var options minio.GetObjectOptions
	if err := options.SetRange(at, at+size-1); err != nil {
		return err
	}
	body, _, _, err := minio.Core{Client: s.client}.GetObject(s.b.Context(), s.bucket, key, options)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = bufio.NewReaderSize(body, readBuffer).Discard(int(size))
	return err
}
