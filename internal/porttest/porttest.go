// Package porttest finds addresses for the programs that tests start.
package porttest

import (
	"net"
	"testing"
)

// Reserve returns a loopback address that nothing listens on. Until the test ends
// the system gives its port to nobody who asks for any free one, but a listener
// that names it, with SO_REUSEADDR as Go's have, can take it any number of times.
func Reserve(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	address := listener.Addr().String()
	// An accepted connection holds the port after its listener has closed.
	hold := func(conn net.Conn, err error) {
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
	}
	hold(net.Dial("tcp", address))
	hold(listener.Accept())
	return address
}
