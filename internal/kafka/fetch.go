package kafka

import (
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/vfs"
)

// The versions of Fetch at which something changes.
const (
	fetchLogStart      = 5
	fetchStorageErrors = 6
	fetchSessions      = 7
	fetchLeaderEpoch   = 9
	fetchRack          = 11
	fetchLastEpoch     = 12
	fetchTopicIDs      = 13
	fetchNoReplicaID   = 15
	fetchLeaderHint    = 16
)

// The tagged fields of a partition in a Fetch response.
const (
	divergingEpochTag = 0
	currentLeaderTag  = 1
)

const (
	// maxFetchBytes bounds the records of a response, as Kafka's fetch.max.bytes does.
	maxFetchBytes = 55 << 20
	// maxFetchWait bounds a long poll, and so how long the connection of a
	// client that has gone stays open.
	maxFetchWait = time.Minute
	// fetchExpansion is the most that a byte of a request is expected to take
	// while it is answered, and fetchEntryBytes the same for a topic or partition.
	fetchExpansion  = 32
	fetchEntryBytes = 384
)

var fetches = sync.Pool{New: func() any { return new(fetch) }}

// fetch is one Fetch request and the answer gathered for it so far.
type fetch struct {
	version            int16
	maxWait            time.Duration
	minBytes, maxBytes int
	readCommitted      bool
	incremental        bool // it continues a session, and we open none
	topics             []fetchTopic
	partitions         []fetchPartition // of all topics, in the request's order

	pieces []piece
	copied []byte // the records of pieces that are not pinned
	pinned int

	budget  *budget
	charged bool    // the entries hold a share of it
	copies  share   // held once copied has passed freeCopiedBytes
	large   *buffer // which then holds copied
	small   []byte  // and this is what held it before
}

type fetchTopic struct {
	ref        topicRef
	partitions int
}

type fetchPartition struct {
	number int32
	leadership
	refusal   error // set instead of that
	offset    int64
	lastEpoch int32
	maxBytes  int

	fetchResult
}

type fetchResult struct {
	err        error
	start, end int64 // of the log
	diverged   bool
	lastShared int32 // if diverged: the newest epoch that the client may share
	sharedEnd  int64 // and where it ends

	firstPiece, endPiece int
	size                 int
}

// piece is a run of whole batches: a pinned span, or else copied[from:to].
type piece struct {
	span     vfs.Span
	from, to int
}

func (c *conn) fetch(h header, body []byte) error {
	// Earlier responses must not wait for the poll, nor its memory and pinned
	// files for them.
	if err := c.out.drain(); err != nil {
		return err
	}
	entries, err := c.fetching.take(c.running, len(body)*fetchExpansion)
	if err != nil {
		return err
	}
	defer entries.release()
	copies, err := c.answerFetch(h, body, &entries)
	defer copies.release()
	if err != nil || !entries.held() && !copies.held() {
		return err
	}
	return c.out.drain()
}

// answerFetch writes the response. It returns the share that covers the
// records copied into it.
func (c *conn) answerFetch(h header, body []byte, entries *share) (share, error) {
	f := fetches.Get().(*fetch)
	defer f.release()
	if err := c.decodeFetch(f, h, body); err != nil {
		return share{}, err
	}
	c.in.done()
	entries.shrink((len(f.topics)+len(f.partitions))*fetchEntryBytes + 2*len(body))
	f.budget, f.charged = c.fetching, entries.held()
	if f.incremental {
		f.topics = f.topics[:0]
	} else {
		c.longPoll(f)
	}
	c.out.outbox().expect(len(f.copied) + 2*len(body))
	c.encodeFetch(f, h)
	copies := f.copies
	f.copies = share{}
	copies.shrink(len(f.copied) + len(f.copied)/4) // as its buffer may be
	return copies, nil
}

func (f *fetch) release() {
	f.dropPieces()
	clear(f.topics)
	clear(f.partitions)
	f.topics, f.partitions = f.topics[:0], f.partitions[:0]
	fetches.Put(f)
}

// decodeFetch reads the request into f and finds its partitions.
func (c *conn) decodeFetch(f *fetch, h header, body []byte) error {
	d := decoder{rest: body, flexible: h.flexible}
	f.version = h.version
	if h.version < fetchNoReplicaID {
		d.int32() // the replica id: whatever it claims, the client reads as a consumer
	}
	f.maxWait = min(millis(d.int32()), maxFetchWait)
	f.minBytes, f.maxBytes = int(d.int32()), min(int(d.int32()), maxFetchBytes)
	f.minBytes = min(f.minBytes, max(f.maxBytes, 1))
	isolation := d.take(1)
	f.readCommitted = len(isolation) == 1 && isolation[0] == 1
	f.incremental = false
	if h.version >= fetchSessions {
		d.int32() // the session's id
		epoch := d.int32()
		f.incremental = epoch != 0 && epoch != -1
	}
	for topics := d.length(); topics > 0 && !d.failed; topics-- {
		if err := c.decodeFetchTopic(f, &d); err != nil {
			return err
		}
	}
	if h.version >= fetchSessions {
		for forgotten := d.length(); forgotten > 0 && !d.failed; forgotten-- {
			d.topic(h.version >= fetchTopicIDs)
			d.take(4 * d.length())
			d.skipTags()
		}
	}
	if h.version >= fetchRack {
		d.string()
	}
	if d.skipTags(); d.failed {
		return errMalformed
	}
	return nil
}

func (c *conn) decodeFetchTopic(f *fetch, d *decoder) error {
	ref := d.topic(f.version >= fetchTopicIDs)
	topic, topicErr := c.topicFor(auth.Read, ref)
	if topicErr == nil {
		ref.name = topic.Name // the response outlives the frame
	} else {
		ref.name = strings.Clone(ref.name)
	}
	partitions := d.length()
	if len(f.topics)+len(f.partitions)+partitions >= maxRequestEntries {
		return errTooManyEntries
	}
	f.topics = append(f.topics, fetchTopic{ref, partitions})
	for ; partitions > 0 && !d.failed; partitions-- {
		p := fetchPartition{number: d.int32(), lastEpoch: noEpoch, refusal: topicErr}
		leaderEpoch := int32(noEpoch)
		if f.version >= fetchLeaderEpoch {
			leaderEpoch = d.int32()
		}
		p.offset = d.int64()
		if f.version >= fetchLastEpoch {
			p.lastEpoch = d.int32()
		}
		if f.version >= fetchLogStart {
			d.int64()
		}
		p.maxBytes = int(d.int32())
		d.skipTags()
		if topicErr == nil {
			p.leadership, p.refusal = ledPartition(topic, p.number, leaderEpoch)
		}
		f.partitions = append(f.partitions, p)
	}
	d.skipTags()
	return nil
}

// encodeFetch writes the response, which takes over the pinned pieces.
func (c *conn) encodeFetch(f *fetch, h header) {
	o := c.out.outbox()
	o.beginResponse(h)
	o.int32(0) // throttle time
	if f.version >= fetchSessions {
		if f.incremental {
			o.int16(kerr.FetchSessionIDNotFound.Code)
		} else {
			o.int16(0)
		}
		o.int32(0) // no session
	}
	var hints leaderHints
	rest := f.partitions
	o.length(len(f.topics))
	for _, topic := range f.topics {
		o.topic(topic.ref)
		o.length(topic.partitions)
		for i := range topic.partitions {
			c.encodeFetched(o, f, topic.ref, &rest[i], &hints)
		}
		rest = rest[topic.partitions:]
		o.noTags()
	}
	hints.encode(&o.encoder)
	o.endFrame()
	clear(f.pieces)
}

// encodeFetched writes one partition.
func (c *conn) encodeFetched(o *outbox, f *fetch, topic topicRef, p *fetchPartition, hints *leaderHints) {
	code := errorCode(p.err)
	if f.version < fetchStorageErrors {
		code = beforeStorageErrors(code)
	}
	o.int32(p.number)
	o.int16(code)
	o.int64(p.end)
	o.int64(p.end) // without transactions every offset is stable
	if f.version >= fetchLogStart {
		o.int64(p.start)
	}
	if f.readCommitted { // aborted transactions
		o.length(0)
	} else {
		o.length(-1)
	}
	if f.version >= fetchRack {
		o.int32(-1) // no preferred replica
	}
	o.length(p.size) // never null, which librdkafka cannot read
	for _, piece := range f.pieces[p.firstPiece:p.endPiece] {
		if piece.span.Len() > 0 {
			o.splices = append(o.splices, splice{len(o.buf), piece.span})
		} else {
			o.buf = append(o.buf, f.copied[piece.from:piece.to]...)
		}
	}

	if code != 0 && f.version >= fetchLeaderHint && c.hintLeader(&o.encoder, hints, currentLeaderTag, code, topic, p.number) {
		return
	}
	if p.diverged {
		o.onlyTag(divergingEpochTag, 4+8+1)
		o.int32(p.lastShared)
		o.int64(p.sharedEnd)
	}
	o.noTags() // of the tagged structure, or else of the partition
}
