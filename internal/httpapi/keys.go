package httpapi

import (
	"context"
	"net/http"
	"strconv"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/record"
)

type keyRequest struct {
	Places []place
	Key    string
}

// latest is a key's newest record in one partition, or nil.
type latest struct{ record *record.Record }

// GobEncode keeps an empty value apart from a tombstone, which gob alone would not.
func (l latest) GobEncode() ([]byte, error) {
	if l.record == nil {
		return nil, nil
	}
	return api.Record{Record: *l.record}.AppendJSON(nil), nil
}

func (l *latest) GobDecode(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	r, err := api.ParseRecord(data)
	l.record = &r.Record
	return err
}

var askForKey = question[keyRequest, []latest]{name: "key", answer: (*call).searchLed}

func (c *call) getKey() error {
	topic, err := c.topic(auth.Read, c.r.PathValue("topic"))
	if err != nil {
		return err
	}
	partition, err := c.number("partition")
	if err != nil {
		return err
	}
	var only *int32
	if partition != api.AnyPartition {
		only = &partition
	}
	places, err := selectPlaces(topic, only)
	if err != nil {
		return err
	}
	// Without filters this scans the topic, so it has no time limit and counts as a read.
	ctx, cancel := c.untilStop()
	defer cancel()
	logs, elsewhere := c.led(places...) // what another leader has on its disk is not known here
	release, err := c.takeReadTurn(ctx, elsewhere != nil || mayNeedBucket(ctx, 0, logs...))
	if err != nil {
		return err
	}
	defer release()
	found, err := atLeaders(ctx, c, places, func(node int32, led []place) ([]latest, error) {
		return askForKey.ask(ctx, c, node, keyRequest{led, c.r.PathValue("key")})
	})
	if err != nil {
		return err
	}
	byPartition := make([]*record.Record, len(topic.Partitions))
	for p, l := range found {
		byPartition[p.Partition] = l.record
	}
	newest, partition, err := topic.Newest(byPartition)
	if err != nil {
		return err
	}
	header := c.w.Header()
	header.Set(api.HeaderPartition, strconv.Itoa(int(partition)))
	header.Set(api.HeaderOffset, strconv.FormatInt(newest.Offset, 10))
	header.Set(api.HeaderEpoch, strconv.Itoa(int(newest.Epoch)))
	header.Set(api.HeaderTimestamp, strconv.FormatInt(newest.Timestamp, 10))
	if c.r.Header.Get("Accept") == "application/x-ndjson" {
		send(c.w, http.StatusOK, "application/x-ndjson", append(api.Record{Record: newest, Partition: partition}.AppendJSON(nil), '\n'))
		return nil
	}
	send(c.w, http.StatusOK, "application/octet-stream", newest.Value)
	return nil
}

func (c *call) searchLed(ctx context.Context, in keyRequest) ([]latest, error) {
	logs, err := c.led(in.Places...)
	if err != nil {
		return nil, err
	}
	if c.fromPeer { // a client's request has its turn already
		release, err := c.takeReadTurn(ctx, mayNeedBucket(ctx, 0, logs...))
		if err != nil {
			return nil, err
		}
		defer release()
	}
	records, err := engine.Latest(ctx, logs, []byte(in.Key))
	found := make([]latest, len(records))
	for i, r := range records {
		found[i].record = r
	}
	return found, err
}
