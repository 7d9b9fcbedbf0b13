package kafka

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"
)

func TestSmallWritesArriveWholeThroughAFullSocket(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	socket, err := listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	if err := socket.SetWriteBuffer(flushBytes / 2); err != nil {
		t.Fatal(err)
	}

	want := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	received := make(chan []byte)
	go func() {
		got, _ := io.ReadAll(client)
		received <- got
	}()
	s := newSender(t.Context(), socket, time.Minute)
	for piece := range slices.Chunk(want, flushBytes-1) {
		if err := s.write(piece); err != nil {
			t.Error(err)
		}
	}
	socket.Close()
	if got := <-received; !bytes.Equal(got, want) {
		t.Errorf("the %d bytes received are not the %d sent", len(got), len(want))
	}
	if s.write(want[:1]) == nil {
		t.Error("a closed socket took a write")
	}
}
