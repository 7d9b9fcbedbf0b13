package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/connqueue"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
)

// patience bounds every wait of a test, so that a fault fails instead of hanging.
const patience = 90 * time.Second

// node is a server on a real engine, with a bucket in memory.
type node struct {
	t       testing.TB
	store   *membucket.Store
	faults  func(membucket.Request) membucket.Fault
	engineO engine.Options
	serverO Options
	piped   bool // in-memory connections, for a synctest bubble

	engine   *engine.Engine
	server   *Server
	listener net.Listener
	stop     func()
}

func startNode(t testing.TB, configure ...func(*node)) *node {
	t.Helper()
	open, err := auth.New()
	check(t, err)
	n := &node{t: t, store: membucket.New(), serverO: Options{Auth: open}}
	n.engineO = engine.Options{
		DataDirs: []string{t.TempDir()}, CheckInterval: 20 * time.Millisecond, Linger: time.Millisecond,
	}
	for _, f := range configure {
		f(n)
	}
	n.start()
	t.Cleanup(func() { n.stop() })
	return n
}

// piped is for tests that count time, and so run in a bubble.
func piped(n *node) {
	n.piped, n.serverO.Advertise, n.engineO.CheckInterval = true, "broker.test:9092", time.Second
}

func (n *node) start() {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var err error
	n.engineO.Bucket = n.store.Connect(n.faults)
	n.engine, err = engine.Open(ctx, n.engineO)
	check(n.t, err)
	n.listen()
	closeServer := n.serve()
	n.stop = sync.OnceFunc(func() {
		closeServer()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := n.engine.Close(ctx); err != nil {
			n.t.Error(err)
		}
	})
}

func (n *node) listen() {
	if n.piped {
		n.listener = connqueue.New(&net.UnixAddr{Name: "pipe"})
		return
	}
	var err error
	n.listener, err = net.Listen("tcp", "127.0.0.1:0")
	check(n.t, err)
}

// serve puts a server on the node's engine and listener.
func (n *node) serve() (closeServer func()) {
	n.serverO.Engine = n.engine
	n.server = NewServer(n.serverO)
	server, listener, served := n.server, n.listener, make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	return func() {
		server.Close()
		if err := <-served; err != nil {
			n.t.Error(err)
		}
	}
}

func (n *node) restart() {
	n.stop()
	n.start()
}

// restore restarts on an empty disk.
func (n *node) restore() {
	n.engineO.DataDirs = []string{n.t.TempDir()}
	n.restart()
}

func (n *node) addr() string { return n.listener.Addr().String() }

func (n *node) createTopic(name string, o settings.Overrides) *engine.Topic {
	n.t.Helper()
	topic, err := n.engine.CreateTopic(name, o, false)
	check(n.t, err)
	for _, log := range topic.Partitions {
		_, err := log.Bounds(context.Background())
		check(n.t, err)
	}
	return topic
}

// quiet keeps the engine's periodic work out of a measurement of memory.
func quiet(n *node) {
	n.engineO.CheckInterval, n.engineO.MaxLag, n.engineO.Lease = time.Hour, time.Hour, time.Hour
}

// warm appends a record and ships it. Until then a new partition has work to do in
// the bucket, and ships at once whatever is appended before that is done.
func (n *node) warm(topic string) {
	n.t.Helper()
	n.dial().append(topic, 0, batchOf(n.t, "a"))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	check(n.t, n.engine.Flush(ctx))
}

// evicting gives every batch a segment, which leaves the disk once it has rolled.
func evicting() settings.Overrides {
	return settings.Overrides{"segment.bytes": "64", "local.retention.bytes": "0"}
}

// awaitEviction returns once the offsets below end are only in the bucket.
func (n *node) awaitEviction(topic *engine.Topic, partition int32, end int64) {
	n.t.Helper()
	eventually(n.t, "eviction", func() bool { return topic.Partitions[partition].Status().LocalStart >= end })
}

// client speaks raw frames, at exactly the versions that it is told.
type client struct {
	net.Conn
	t              testing.TB
	sent, received int32
}

func (n *node) dial() *client {
	n.t.Helper()
	var socket net.Conn
	var err error
	if l, ok := n.listener.(*connqueue.Listener); ok {
		socket, err = l.Dial(context.Background())
	} else {
		socket, err = net.Dial("tcp", n.addr())
	}
	check(n.t, err)
	n.t.Cleanup(func() { socket.Close() })
	return &client{Conn: socket, t: n.t}
}

func (c *client) frame(request kmsg.Request) []byte {
	c.sent++
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, c.sent)
}

func (c *client) write(b []byte) {
	c.t.Helper()
	_, err := c.Write(b)
	check(c.t, err)
}

// send writes the requests with one call.
func (c *client) send(requests ...kmsg.Request) {
	c.t.Helper()
	var frames []byte
	for _, r := range requests {
		frames = append(frames, c.frame(r)...)
	}
	c.write(frames)
}

func (c *client) readFrame() ([]byte, error) {
	_ = c.SetReadDeadline(time.Now().Add(patience)) // a closed pipe refuses it
	var size [sizeBytes]byte
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return nil, err
	}
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err := io.ReadFull(c, frame)
	return frame, err
}

// receive reads the next response, which must answer the oldest open request
// and be, byte for byte, what kmsg would have encoded.
func (c *client) receive(request kmsg.Request) kmsg.Response {
	c.t.Helper()
	frame, err := c.readFrame()
	check(c.t, err)
	c.received++
	equal(c.t, "correlation id", int32(binary.BigEndian.Uint32(frame)), c.received)
	body, response := frame[4:], request.ResponseKind()
	if request.IsFlexible() && request.Key() != apiVersionsKey {
		body = body[1:]
	}
	check(c.t, response.ReadFrom(body))
	if again := response.AppendTo(nil); string(again) != string(body) {
		c.t.Fatalf("%T v%d is\n%.300x\nbut kmsg encodes it as\n%.300x", response, request.GetVersion(), body, again)
	}
	return response
}

func (c *client) do(request kmsg.Request) kmsg.Response {
	c.t.Helper()
	c.send(request)
	return c.receive(request)
}

// expectClosed fails if the server sends anything more.
func (c *client) expectClosed() {
	c.t.Helper()
	if frame, err := c.readFrame(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("want a closed connection, got %x, %v", frame, err)
	}
}

func at[R kmsg.Request](version int16, request R) R {
	request.SetVersion(version)
	return request
}

func produceOf(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 12, Acks: acksAll, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}
}

func produced(response kmsg.Response) kmsg.ProduceResponseTopicPartition {
	return response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

// append produces each batch in turn.
func (c *client) append(topic string, partition int32, batches ...record.Batch) {
	c.t.Helper()
	for _, batch := range batches {
		expectCode(c.t, produced(c.do(produceOf(topic, partition, batch))).ErrorCode, nil)
	}
}

// fetchOf asks partition i for offsets[i], without waiting.
func fetchOf(topic string, offsets ...int64) *kmsg.FetchRequest {
	request := at(12, kmsg.NewPtrFetchRequest())
	request.MinBytes, request.Topics = 1, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

func waiting(d time.Duration, request *kmsg.FetchRequest) *kmsg.FetchRequest {
	request.MaxWaitMillis = int32(d.Milliseconds())
	return request
}

func fetched(response kmsg.Response) []kmsg.FetchResponseTopicPartition {
	return response.(*kmsg.FetchResponse).Topics[0].Partitions
}

func listOffsetsOf(topic string, timestamp int64) *kmsg.ListOffsetsRequest {
	request := at(11, kmsg.NewPtrListOffsetsRequest())
	request.Topics = []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: noEpoch, Timestamp: timestamp}},
	}}
	return request
}

func listed(response kmsg.Response) kmsg.ListOffsetsResponseTopicPartition {
	return response.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
}

func metadataOf(version int16, topics ...string) *kmsg.MetadataRequest {
	request := at(version, kmsg.NewPtrMetadataRequest())
	for i := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topics[i]})
	}
	return request
}

func batchOf(t testing.TB, values ...string) record.Batch {
	t.Helper()
	var records []record.Record
	for _, v := range values {
		records = append(records, record.Record{Timestamp: time.Now().UnixMilli(), Value: []byte(v)})
	}
	batch, err := record.Build(record.None, records)
	check(t, err)
	return batch
}

// edited returns batch with its header or records changed, and a CRC to match.
func edited(t testing.TB, batch record.Batch, edit func(*kmsg.RecordBatch)) record.Batch {
	t.Helper()
	var b kmsg.RecordBatch
	check(t, b.ReadFrom(batch))
	edit(&b)
	out := b.AppendTo(nil)
	binary.BigEndian.PutUint32(out[8:], uint32(len(out)-12))
	binary.BigEndian.PutUint32(out[17:], crc32.Checksum(out[21:], crc32.MakeTable(crc32.Castagnoli)))
	return out
}

func valuesIn(t testing.TB, batches []byte) []string {
	t.Helper()
	var values []string
	for batch, err := range record.Batches(batches) {
		check(t, err)
		for r, err := range batch.Records() {
			check(t, err)
			values = append(values, string(r.Value))
		}
	}
	return values
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		t.Fatalf("%s: got %.500s, want %.500s", what, g, w)
	}
}

func expectCode(t testing.TB, code int16, want *kerr.Error) {
	t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
