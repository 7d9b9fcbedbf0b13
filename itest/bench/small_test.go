package bench

import (
	"bufio"
	"errors"
	"io"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

const requestRound = 1500 * time.Millisecond

// requestRate has 64 connections each send one small request at a time. One
// loop polls them all, as Kafka's own client does: a goroutine for each would
// take almost as much of the machine as the server.
func (s *server) requestRate(topic string, acks int16) float64 {
	const connections = 64
	request := single.request(topic, 0, acks)
	clients, waiting := make([]*client, connections), make([]unix.PollFd, connections)
	for i := range clients {
		fd := s.dialDescriptor()
		defer unix.Close(int(fd))
		clients[i] = &client{in: bufio.NewReader(fd), topic: topic}
		waiting[i] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	}
	send := func(i int) {
		_, err := unix.Write(int(waiting[i].Fd), request)
		must(s.b, err)
	}
	began, answered := time.Now(), 0
	for i := range clients {
		send(i)
	}
	for open := connections; open > 0; {
		ready, err := unix.Poll(waiting, int(testbed.Patience.Milliseconds()))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if must(s.b, err); ready == 0 {
			s.b.Fatal("no reply")
		}
		more := time.Since(began) < requestRound
		for i, w := range waiting {
			if w.Revents == 0 {
				continue
			}
			must(s.b, clients[i].awaitAck())
			if answered++; more {
				send(i)
			} else {
				open, waiting[i].Fd = open-1, -1
			}
		}
	}
	return float64(answered) / time.Since(began).Seconds()
}

// descriptor is a blocking socket that the runtime does not watch.
type descriptor int

func (s *server) dialDescriptor() descriptor {
	addr := netip.MustParseAddrPort(s.addr)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	must(s.b, err)
	must(s.b, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	must(s.b, unix.Connect(fd, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}))
	return descriptor(fd)
}

func (d descriptor) Read(p []byte) (int, error) {
	n, err := unix.Read(int(d), p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}
