package bench

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/record"
)

// The load generator sends prebuilt requests, and reads replies at fixed
// positions, which these versions have. So it is not what is measured.
const (
	produceVersion = 7
	fetchVersion   = 11
	readBuffer     = 256 << 10
)

// load is a batch that is sent again and again.
type load struct {
	batch   record.Batch
	records int64
}

// newLoad returns a batch of incompressible records.
func newLoad(records, size int) load {
	list, now := make([]record.Record, records), time.Now().UnixMilli()
	for i := range list {
		list[i] = record.Record{Value: make([]byte, size), Timestamp: now}
		rand.Read(list[i].Value)
	}
	batch, err := record.Build(record.None, list)
	if err != nil {
		panic(err)
	}
	return load{batch, int64(records)}
}

func frame(r kmsg.Request) []byte { return kmsg.NewRequestFormatter().AppendRequest(nil, r, 1) }

func (l load) request(topic string, partition int32, acks int16) []byte {
	return frame(&kmsg.ProduceRequest{Version: produceVersion, Acks: acks, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: l.batch}}},
	}})
}

// client is one connection, used for one topic.
type client struct {
	net.Conn
	in    *bufio.Reader
	topic string
	// wait is a fetch's longest wait, in milliseconds.
	wait int32
}

func dial(addr, topic string) (*client, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	return &client{conn, bufio.NewReaderSize(conn, readBuffer), topic, 500}, nil
}

// reply returns the head of the next reply, and the length of the whole.
func (c *client) reply(head int) ([]byte, int, error) {
	b, err := c.in.Peek(4 + head)
	if err != nil {
		return nil, 0, err
	}
	return b[4:], 4 + int(binary.BigEndian.Uint32(b)), nil
}

func (c *client) awaitAck() error {
	errorAt := 4 + 4 + 2 + len(c.topic) + 4 + 4
	head, size, err := c.reply(errorAt + 2)
	if err != nil {
		return err
	}
	code := int16(binary.BigEndian.Uint16(head[errorAt:]))
	if _, err := c.in.Discard(size); err != nil {
		return err
	}
	return kerr.ErrorForCode(code)
}

// produce sends a request count times, with at most inFlight unanswered.
func (c *client) produce(request []byte, count, inFlight int) error {
	for i := range count + inFlight - 1 {
		if i < count {
			if _, err := c.Write(request); err != nil {
				return err
			}
		}
		if i >= inFlight-1 {
			if err := c.awaitAck(); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetch reads and drops batches of a load from offset on, and returns the offset after them.
func (c *client) fetch(l load, partition int32, offset int64, maxBytes int32) (int64, error) {
	_, err := c.Write(frame(&kmsg.FetchRequest{
		Version: fetchVersion, ReplicaID: -1, MaxWaitMillis: c.wait, MinBytes: 1, MaxBytes: 50 << 20, SessionEpoch: -1,
		Topics: []kmsg.FetchRequestTopic{{Topic: c.topic, Partitions: []kmsg.FetchRequestTopicPartition{
			{Partition: partition, CurrentLeaderEpoch: -1, FetchOffset: offset, LogStartOffset: -1, PartitionMaxBytes: maxBytes},
		}}},
	}))
	if err != nil {
		return offset, err
	}
	errorAt := 4 + 4 + 2 + 4 + 4 + 2 + len(c.topic) + 4 + 4
	batchesAt := errorAt + 2 + 8 + 8 + 8 + 4 + 4 + 4
	head, size, err := c.reply(batchesAt)
	if err != nil {
		return offset, err
	}
	if err := kerr.ErrorForCode(int16(binary.BigEndian.Uint16(head[errorAt:]))); err != nil {
		return offset, err
	}
	if batches := int64(size-4-batchesAt) / int64(len(l.batch)); batches > 0 {
		if head, _, err = c.reply(batchesAt + 8); err != nil {
			return offset, err
		}
		base := int64(binary.BigEndian.Uint64(head[batchesAt:]))
		if base > offset || base+l.records <= offset {
			return offset, fmt.Errorf("asked for offset %d and got %d", offset, base)
		}
		offset = base + batches*l.records
	}
	_, err = c.in.Discard(size)
	return offset, err
}

func (c *client) consume(l load, from, to int64, maxBytes int32) (err error) {
	for from < to && err == nil {
		from, err = c.fetch(l, 0, from, maxBytes)
	}
	return err
}

// ask sends any other request, and drops the reply.
func (c *client) ask(r kmsg.Request) error {
	if _, err := c.Write(frame(r)); err != nil {
		return err
	}
	_, size, err := c.reply(0)
	if err == nil {
		_, err = io.CopyN(io.Discard, c.in, int64(size))
	}
	return err
}
