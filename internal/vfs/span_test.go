package vfs_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/vfs"
)

// socket returns a connection whose peer reads everything, and a function that
// closes it and returns what arrived.
func socket(t *testing.T) (*net.TCPConn, func() []byte) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetWriteBuffer(64<<10)) // Small, so that a send has to wait and resume.
	peer, err := listener.Accept()
	check(t, err)
	arrived := make(chan []byte, 1)
	go func() {
		defer peer.Close()
		data, _ := io.ReadAll(peer)
		arrived <- data
	}()
	return conn, func() []byte { conn.Close(); return <-arrived }
}

func randomFile(t *testing.T, fsys vfs.FS, dir string) ([]byte, *vfs.Handle) {
	data := make([]byte, 3<<20)
	_, err := rand.NewChaCha8([32]byte{}).Read(data)
	check(t, err)
	check(t, vfs.WriteFile(fsys, dir+"/log", data))
	h := vfs.NewPool(fsys, 1).Handle(dir + "/log")
	t.Cleanup(h.Close)
	return data, h
}

func span(t *testing.T, h *vfs.Handle, pos int64, n int) vfs.Span {
	s, err := h.Span(pos, n)
	check(t, err)
	t.Cleanup(s.Release)
	return s
}

func TestSpanGivesItsRangeEveryWay(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		data, h := randomFile(t, fsys, dir)
		want := data[7 : len(data)-9]
		for _, s := range []vfs.Span{span(t, h, 7, len(want)), vfs.BytesSpan(want)} {
			if got, err := s.AppendTo([]byte("x")); err != nil || got[0] != 'x' || !bytes.Equal(got[1:], want) {
				t.Errorf("AppendTo differs, error %v", err)
			}
			tail := make([]byte, 5)
			if n, err := s.ReadAt(tail, int64(s.Len()-2)); !errors.Is(err, io.EOF) || !bytes.Equal(tail[:n], want[len(want)-2:]) {
				t.Errorf("ReadAt over the end: %d bytes, error %v", n, err)
			}
			var buf bytes.Buffer
			if n, err := s.WriteTo(&buf); err != nil || int(n) != len(want) || !bytes.Equal(buf.Bytes(), want) {
				t.Errorf("to a buffer: %d bytes, error %v", n, err)
			}
			conn, arrived := socket(t)
			if n, err := s.WriteTo(conn); err != nil || int(n) != len(want) || !bytes.Equal(arrived(), want) {
				t.Errorf("to a socket: %d bytes, error %v", n, err)
			}
		}
	})
}

func TestSpanPastTheEndOfItsFile(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		data, h := randomFile(t, fsys, dir)
		s := span(t, h, int64(len(data)-10), 20)
		_, err := s.AppendTo(nil)
		wantError(t, err, io.ErrUnexpectedEOF)
		conn, _ := socket(t)
		_, err = s.WriteTo(conn)
		wantError(t, err, io.ErrUnexpectedEOF)
	})
}

// noCopy is a socket that only sendfile can write to.
type noCopy struct{ *net.TCPConn }

func (noCopy) Write([]byte) (int, error) { return 0, errors.New("copied through memory") }

func TestRealFilesGoOutBySendfile(t *testing.T) {
	data, h := randomFile(t, vfs.OS(), t.TempDir())
	conn, arrived := socket(t)
	s := span(t, h, 0, len(data))
	_, err := s.WriteTo(noCopy{conn})
	check(t, err)
	check(t, conn.SetWriteDeadline(time.Unix(1, 0)))
	_, err = s.WriteTo(conn)
	wantError(t, err, os.ErrDeadlineExceeded)
	if !bytes.Equal(arrived(), data) {
		t.Error("other bytes arrived")
	}
}
