package kafka

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

// scriptedConn gives its input at most step bytes at a time, and keeps its output.
type scriptedConn struct {
	net.Conn
	input  []byte
	step   int
	output bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error) {
	if len(c.input) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), c.step)], c.input)
	c.input = c.input[n:]
	return n, nil
}

func (c *scriptedConn) Write(p []byte) (int, error)      { return c.output.Write(p) }
func (c *scriptedConn) Close() error                     { return nil }
func (c *scriptedConn) RemoteAddr() net.Addr             { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (c *scriptedConn) SetReadDeadline(time.Time) error  { return nil }
func (c *scriptedConn) SetWriteDeadline(time.Time) error { return nil }

// cutFrame is the model of the frame reader.
func cutFrame(stream []byte, limits frameLimits) (frame, rest []byte, ok bool) {
	if len(stream) < sizeBytes {
		return nil, nil, false
	}
	size, rest := int(binary.BigEndian.Uint32(stream)), stream[sizeBytes:]
	if size > len(rest) || size > limits.produce || size > limits.other && binary.BigEndian.Uint16(rest) != produceKey {
		return nil, nil, false
	}
	return rest[:size], rest[size:], true
}

// FuzzFrameReader repeats its input so that a short one can hold large frames.
func FuzzFrameReader(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02ab\x00\x00\x00\x00"), uint16(0), uint16(3))
	f.Add([]byte("\x00\x00\x00\x05hello"), uint16(999), uint16(20_000))
	f.Add([]byte("\x00\x01\x00\x04\x00\x00pq"), uint16(5000), uint16(30_000))
	f.Add([]byte("\x00\x01\x00\x04\x00\x03pq"), uint16(5000), uint16(30_000))
	f.Add([]byte("\xff\xff\xff\xff"), uint16(1), uint16(1))
	f.Fuzz(func(t *testing.T, input []byte, step, repeats uint16) {
		limits := frameLimits{produce: 4 * readBufferBytes, other: 1000}
		stream := bytes.Repeat(input, min(int(repeats), (1<<20)/max(len(input), 1)))
		b := newBudget(readBufferBytes)
		in := newFrameReader(t.Context(), &scriptedConn{input: stream, step: int(step) + 1}, b, time.Hour, time.Hour)
		for ok := true; ok; {
			var want []byte
			want, stream, ok = cutFrame(stream, limits)
			if got, err := in.next(limits); (err == nil) != ok || !bytes.Equal(got, want) {
				t.Fatalf("got %.40x, %v; want %.40x, %v", got, err, want, ok)
			}
		}
		in.close()
		if !b.bytes.TryAcquire(b.limit) {
			t.Fatal("the reader kept some of the budget")
		}
	})
}

func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// allowedBytes is the most that handling a frame may allocate.
func allowedBytes(frame []byte) uint64 {
	const (
		anyRequest = 8 << 20
		perByte    = 1 << 10
		ceiling    = 96 << 20
		// A few bytes can decompress to a large batch, or ask for many partitions.
		engineWork = 512 << 20
	)
	d := decoder{rest: frame}
	if slices.Contains([]kmsg.Key{kmsg.Produce, kmsg.CreateTopics, kmsg.CreatePartitions}, kmsg.Key(d.int16())) {
		return engineWork
	}
	return uint64(min(anyRequest+perByte*len(frame), ceiling))
}

// FuzzHandlers gives one frame to a connection, as a user with every right or
// in the middle of a login. It must end, and any response must be well formed.
func FuzzHandlers(f *testing.F) {
	// A node serves so many inputs, since they leave topics and groups behind.
	const inputsPerNode = 500
	var framer client
	requests := []kmsg.Request{
		&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=root,r=nonce")},
		at(3, kmsg.NewPtrApiVersionsRequest()), kmsg.NewPtrListGroupsRequest(),
		kmsg.NewPtrDescribeClusterRequest(), &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"},
	}
	for request := range guardedRequests(f) {
		requests = append(requests, request)
	}
	slices.SortStableFunc(requests, func(a, b kmsg.Request) int { return int(a.Key() - b.Key()) })
	for _, request := range requests {
		api := apisByKey(true)[request.Key()]
		for _, version := range []int16{api.min, request.GetVersion(), api.max} {
			f.Add(framer.frame(at(version, request))[sizeBytes:], !api.beforeLogin)
		}
	}
	for _, topics := range []int{maxRequestEntries, 340_000} {
		f.Add(framer.frame(offsetFetchOf(topics))[sizeBytes:], true)
	}

	n := startNode(f, withUsers, func(n *node) { n.engineO.FS, n.engineO.CheckInterval = memfs.New(1<<30), time.Hour })
	root, err := n.serverO.Auth.Password("root", password)
	check(f, err)
	inputs := 0
	f.Fuzz(func(t *testing.T, frame []byte, loggedIn bool) {
		n.t = t
		defer func() { n.t = f }()
		if inputs++; inputs%inputsPerNode == 0 {
			n.stop()
			n.store, n.engineO.FS = membucket.New(), memfs.New(1<<30)
			n.start()
		}
		_, err := n.engine.EnsureTopic("t")
		check(t, err)

		// Polls and joins end at once, as they do when the server stops.
		socket := &scriptedConn{}
		stopped := &Server{
			opts: n.server.opts, engine: n.engine, groups: n.server.groups, apis: n.server.apis, warnings: n.server.warnings,
			answers: n.server.answers, fetching: n.server.fetching,
			running: t.Context(), stopping: n.server.noWait, noWait: n.server.noWait,
		}
		c := newConn(stopped, socket, endpoint{"broker.test", 9092})
		if loggedIn {
			c.become(root)
		} else {
			c.saslHandshake(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
		}
		before := allocatedBytes()
		err = c.handle(slices.Clone(frame))
		c.out.close()
		if allocated := allocatedBytes() - before; allocated > allowedBytes(frame) {
			t.Fatalf("%d bytes made the server allocate %d", len(frame), allocated)
		}
		if socket.output.Len() > 0 {
			checkResponse(t, frame, socket.output.Bytes())
		} else if err == nil && binary.BigEndian.Uint16(frame) != produceKey {
			t.Fatal("no response and no error")
		}
	})
}

func checkResponse(t *testing.T, request, output []byte) {
	d := decoder{rest: request}
	response := kmsg.ResponseForKey(d.int16())
	response.SetVersion(d.int16())
	out := decoder{rest: output, flexible: response.IsFlexible() && response.Key() != apiVersionsKey}
	equal(t, "size", int(out.int32()), len(output)-sizeBytes)
	equal(t, "correlation id", out.int32(), d.int32())
	out.skipTags()
	if version := response.GetVersion(); version < 0 || version > response.MaxVersion() {
		response.SetVersion(0)
	}
	check(t, response.ReadFrom(out.rest))
}
