package cluster

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/tiering"
)

// A follower and a leader take turns. The follower sends the reports that have
// changed, and the leader answers with deliveries once it has any, or after a
// heartbeat. docs/formats/cluster.md has the layout.

const (
	// heartbeat is the longest that a leader keeps a follower waiting.
	heartbeat = 100 * time.Millisecond
	// maxReports bounds the partitions of one connection.
	maxReports = 1 << 17
	// maxPayloadBytes bounds a delivery, which can be one batch of any size.
	maxPayloadBytes = 1 << 30
	// keptPayloadBytes bounds the buffer that is kept for the next delivery.
	keptPayloadBytes = 4 << 20
	wireBufferBytes  = 32 << 10
)

// sweepInterval is how often each side looks at all of so many partitions,
// whether they have changed or not.
func sweepInterval(partitions int) time.Duration {
	return min(max(heartbeat, time.Duration(partitions)*100*time.Microsecond), 5*heartbeat)
}

// term is a partition under one leader.
type term struct {
	tiering.Partition
	Epoch int32
}

// report is a follower's position, or with Paused asks for nothing until the next.
type report struct {
	Term     term
	Position replication.Position
	Paused   bool
}

type deliveryKind uint8

const (
	endOfTurn deliveryKind = iota
	// ofBatches is followed by whole batches, or by none.
	ofBatches
	// ofHistory is followed by a replication.History in JSON.
	ofHistory
)

// delivery precedes Size bytes for one partition.
type delivery struct {
	Kind  deliveryKind
	Term  term
	Marks replication.Marks
	Size  uint32
}

// wire is one end of a connection for replication.
type wire struct {
	conn    net.Conn
	in      *bufio.Reader
	payload []byte
}

func newWire(conn net.Conn) *wire {
	return &wire{conn: conn, in: bufio.NewReaderSize(conn, wireBufferBytes)}
}

func (w *wire) allow(d time.Duration) {
	_ = w.conn.SetDeadline(time.Now().Add(d)) // it fails only on a closed connection, as will what follows
}

func (w *wire) writeReports(reports []report) error {
	data, err := binary.Append(binary.BigEndian.AppendUint32(nil, uint32(len(reports))), binary.BigEndian, reports)
	if err == nil {
		w.allow(requestTimeout)
		_, err = w.conn.Write(data)
	}
	return err
}

func readReports(in io.Reader) ([]report, error) {
	var count uint32
	if err := binary.Read(in, binary.BigEndian, &count); err != nil {
		return nil, err
	}
	if count > maxReports {
		return nil, fmt.Errorf("%d reports are too many", count)
	}
	reports := make([]report, count)
	return reports, binary.Read(in, binary.BigEndian, reports)
}

// readDelivery returns the next delivery and its bytes, which last until the next call.
func (w *wire) readDelivery() (d delivery, payload []byte, err error) {
	w.allow(requestTimeout)
	if err := binary.Read(w.in, binary.BigEndian, &d); err != nil {
		return d, nil, err
	}
	if d.Size > maxPayloadBytes || d.Kind > ofHistory {
		return d, nil, fmt.Errorf("a delivery of kind %d and %d bytes is malformed", d.Kind, d.Size)
	}
	payload = slices.Grow(w.payload[:0], int(d.Size))[:d.Size]
	if cap(payload) <= keptPayloadBytes {
		w.payload = payload
	}
	_, err = io.ReadFull(w.in, payload)
	return d, payload, err
}
