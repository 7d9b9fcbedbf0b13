package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// The versions of Produce at which something changes.
const (
	produceThrottle      = 1
	produceAppendTime    = 2
	produceTransactions  = 3
	produceStorageErrors = 4
	produceLogStart      = 5
	produceZstd          = 7
	produceMessages      = 8
	produceLeaderHint    = 10
	produceTopicIDs      = 13
)

// producedLeaderTag is the tagged field of a partition's result that names its leader.
const producedLeaderTag = 0

const (
	acksNone = 0
	acksOne  = 1
	acksAll  = -1

	// minAckTimeout is the least time allowed for an fsync or an upload. Kafka
	// times only replication, so some clients send a timeout of zero.
	minAckTimeout = 5 * time.Second
	// maxExplainedBytes is the size of a response past which errors have a code
	// and no message. A message can be fifty times the size of what it refuses.
	maxExplainedBytes = 64 << 10
)

var errYielded = refuse(kerr.KafkaStorageError, "the partition is not ready to write, and other requests are waiting for this one's memory")

// produceRequest is the head of a Produce request, and a place in its body.
type produceRequest struct {
	version int16
	acks    int16
	timeout time.Duration
	refusal error // applies to every partition
	topics  decoder

	// yielding is set once a large request has come to a partition that may wait
	// for the bucket. It ends that wait when others need the frame's memory.
	yielding     context.Context
	stopYielding context.CancelFunc
}

// decodeProduce checks the framing of the whole request, so that a malformed
// one writes nothing.
func decodeProduce(h header, body []byte) (produceRequest, error) {
	d := decoder{rest: body, flexible: h.flexible}
	r := produceRequest{version: h.version}
	if h.version >= produceTransactions && d.string() != "" {
		r.refusal = errNoTransactions
	}
	r.acks, r.timeout = d.int16(), max(millis(d.int32()), minAckTimeout)
	if r.acks != acksNone && r.acks != acksOne && r.acks != acksAll {
		r.refusal = kerr.InvalidRequiredAcks
	}
	r.topics = d

	topics := d.length()
	entries := topics
	for range topics {
		d.topic(h.version >= produceTopicIDs)
		partitions := d.length()
		if entries += partitions; entries > maxRequestEntries {
			return r, errTooManyEntries
		}
		for range partitions {
			d.int32()
			d.bytes()
			d.skipTags()
		}
		d.skipTags()
	}
	if d.skipTags(); d.failed {
		return r, errMalformed
	}
	return r, nil
}

// produce appends each batch straight from the frame and writes the response
// as it goes. Where the acknowledgement has to wait, the response says success
// and the sender holds it back until that is true.
func (c *conn) produce(h header, body []byte) error {
	r, err := decodeProduce(h, body)
	if err != nil {
		return err
	}
	d, o := &r.topics, c.out.outbox()
	var failure error
	var hints leaderHints

	o.beginResponse(h)
	topics := d.length()
	o.length(topics)
	for range topics {
		ref := d.topic(h.version >= produceTopicIDs)
		o.topic(ref)
		topic, topicErr := c.topicFor(auth.Append, ref)
		partitions := d.length()
		o.length(partitions)
		for range partitions {
			partition, batch := d.int32(), record.Batch(d.bytes())
			d.skipTags()
			o.int32(partition)
			err := topicErr
			if err == nil && len(c.turnedAway) > 0 {
				err = c.turnedAway.check(ref, partition, batch)
			}
			if err == nil {
				err = c.appendBatch(&r, topic, partition, batch, o)
			}
			if err != nil {
				failure = err
				c.refuseBatch(o, h.version, ref, partition, batch, err, &hints)
			}
		}
		d.skipTags()
		o.noTags()
	}
	if r.yielding != nil {
		r.stopYielding()
	}
	if h.version >= produceThrottle {
		o.int32(0)
	}
	hints.encode(&o.encoder)
	o.endFrame()

	if r.acks == acksNone {
		o.dropFrame()
		if failure != nil { // closing is the only way to tell this client
			return fmt.Errorf("with acks=0: %w", failure)
		}
	}
	return nil
}

// appendBatch appends one partition's batch. It writes to o only on success.
func (c *conn) appendBatch(r *produceRequest, topic *engine.Topic, partition int32, batch record.Batch, o *outbox) error {
	log, err := topic.Partition(partition)
	switch {
	case err != nil:
		return err
	case r.refusal != nil:
		return r.refusal
	case topic.Internal:
		return engine.ErrInternalTopic
	case len(batch) < record.HeaderSize || len(batch) < batch.Size():
		return refuse(kerr.InvalidRecord, "a partition needs one whole record batch, in the format of Kafka 0.11 and later")
	case r.version < produceZstd && batch.Codec() == record.Zstd:
		return refuse(kerr.UnsupportedCompressionType, "zstd needs Produce v%d or later", produceZstd)
	}
	if r.acks == acksAll {
		if err := log.CheckInSync(batch); err != nil {
			return err
		}
	}
	ctx := c.running
	if c.in.large != nil && (topic.Settings.Durability == settings.Bucket || c.loading(log)) {
		if r.yielding == nil {
			r.yielding, r.stopYielding = c.budget.untilContended(ctx)
		}
		ctx = r.yielding
	}
	c.batch[0] = batch
	receipt, err := log.Append(ctx, c.batch[:]...)
	c.batch[0] = nil
	if ctx != c.running && errors.Is(err, context.Canceled) {
		return errYielded
	}
	if err != nil {
		return err
	}
	if all := r.acks == acksAll; r.acks != acksNone && !log.Acked(receipt, all) {
		o.acks = append(o.acks, pendingAck{
			log: log, receipt: receipt, all: all, version: r.version,
			deadline: time.Now().Add(r.timeout), frameAt: o.frameAt, codeAt: len(o.buf),
		})
	}
	logStart := int64(noOffset)
	if bounds, err := log.Bounds(c.noWait); err == nil {
		logStart = bounds.Start
	}
	encodeProduced(o, r.version, receipt, logStart, nil)
	o.noTags()
	return nil
}

// loading reports whether a log is not ready yet, as during its restore.
func (c *conn) loading(log *tiering.Log) bool {
	_, err := log.Bounds(c.noWait)
	return errors.Is(err, context.Canceled)
}

// refuseBatch writes the result of a partition whose batch was not appended.
func (c *conn) refuseBatch(o *outbox, version int16, topic topicRef, partition int32, batch record.Batch, err error, hints *leaderHints) {
	if c.opts.Cluster != nil {
		c.turnedAway.add(topic, partition, batch, err)
	}
	encodeProduced(o, version, tiering.Receipt{Base: noOffset, AppendTime: -1}, noOffset, err)
	if version < produceLeaderHint || !c.hintLeader(&o.encoder, hints, producedLeaderTag, errorCode(err), topic, partition) {
		o.noTags()
	}
}

// encodeProduced writes a partition's result, from its error code up to its tagged fields.
func encodeProduced(o *outbox, version int16, receipt tiering.Receipt, logStart int64, err error) {
	code, message := describeError(err)
	if len(o.buf)-o.frameAt > maxExplainedBytes {
		message = nil
	}
	o.int16(produceCode(version, code))
	o.int64(receipt.Base)
	if version >= produceAppendTime {
		o.int64(receipt.AppendTime)
	}
	if version >= produceLogStart {
		o.int64(logStart)
	}
	if version >= produceMessages {
		o.length(0) // errors of single records
		o.nullableString(message)
	}
}

func produceCode(version, code int16) int16 {
	if version < produceStorageErrors {
		return beforeStorageErrors(code)
	}
	return code
}

// pendingAck is an append whose success is in an outbox but not yet true.
type pendingAck struct {
	log      *tiering.Log
	receipt  tiering.Receipt
	all      bool
	version  int16
	deadline time.Time
	frameAt  int // where its response begins
	codeAt   int // where its error code is; the base offset follows
}

func (a *pendingAck) settled() bool { return a.log.Acked(a.receipt, a.all) }

// settle waits for the append to be durable, or rewrites its result in buf.
func (a *pendingAck) settle(ctx context.Context, buf []byte) {
	ctx, cancel := context.WithDeadline(ctx, a.deadline)
	defer cancel()
	if err := a.log.Await(ctx, a.receipt, a.all); err != nil {
		code := errorCode(err)
		if code == kerr.NotEnoughReplicas.Code {
			code = kerr.NotEnoughReplicasAfterAppend.Code
		}
		binary.BigEndian.PutUint16(buf[a.codeAt:], uint16(produceCode(a.version, code)))
		binary.BigEndian.PutUint64(buf[a.codeAt+2:], math.MaxUint64) // noOffset
	}
}
