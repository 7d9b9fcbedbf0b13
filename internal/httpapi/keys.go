package httpapi

import (
	"net/http"
	"strconv"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
)

func (c *call) getKey() error {
	topic, err := c.topic(auth.Read, c.r.PathValue("topic"))
	if err != nil {
		return err
	}
	partition, err := c.number("partition")
	if err != nil {
		return err
	}
	// Without filters this scans the topic, so it has no time limit and counts as a read.
	ctx, cancel := c.untilStop()
	defer cancel()
	if err := c.server.takeReadTurn(ctx); err != nil {
		return err
	}
	defer c.server.readers.Release(1)
	newest, partition, err := c.engine.Get(ctx, topic, []byte(c.r.PathValue("key")), partition)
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
