package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// The timestamps that ask for something other than a time.
const (
	latestOffset        = -1
	earliestOffset      = -2
	greatestTimestamp   = -3
	earliestLocalOffset = -4
	latestTieredOffset  = -5
	earliestPending     = -6 // the first offset that is in no segment object
)

// specialSince holds the version of ListOffsets that brought each of them.
var specialSince = map[int64]int16{
	latestOffset: 0, earliestOffset: 0, greatestTimestamp: 7,
	earliestLocalOffset: 8, latestTieredOffset: 9, earliestPending: 11,
}

// listOffsetsTimeout is the version from which a request has a timeout.
const listOffsetsTimeout = 10

var noRecord = record.Record{Offset: noOffset, Epoch: noEpoch, Timestamp: -1}

func (c *conn) listOffsets(request *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	response := kmsg.NewPtrListOffsetsResponse()
	if request.Version < listOffsetsTimeout {
		request.TimeoutMillis = 0 // kmsg has filled in a default of its own
	}
	work := c.newPartitionWork(request.TimeoutMillis)
	defer work.wait()
	for _, t := range request.Topics {
		topic, topicErr := c.visibleTopic(t.Topic)
		_, repeated := distinct(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) int32 { return p.Partition })
		results := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			work.start(func(ctx context.Context) {
				found, err := noRecord, topicErr
				if err == nil && repeated[p.Partition] {
					err = kerr.InvalidRequest
				}
				if err == nil {
					found, err = listOffset(ctx, request.Version, topic, p)
				}
				results[i] = kmsg.ListOffsetsResponseTopicPartition{
					Partition: p.Partition, ErrorCode: errorCode(err),
					Offset: found.Offset, LeaderEpoch: found.Epoch, Timestamp: found.Timestamp,
				}
			})
		}
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: results})
	}
	return response
}

// listOffset returns noRecord with any error, and if there is no such offset.
func listOffset(ctx context.Context, version int16, topic *engine.Topic, p kmsg.ListOffsetsRequestTopicPartition) (record.Record, error) {
	if since, special := specialSince[p.Timestamp]; p.Timestamp < 0 && (!special || version < since) {
		return noRecord, kerr.UnsupportedVersion
	}
	led, err := ledPartition(topic, p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return noRecord, err
	}
	// This waits for a new leader's high watermark, so that no answer goes back on its predecessor's.
	bounds, err := led.log.Bounds(ctx)
	if err != nil {
		return noRecord, err
	}
	var found record.Record
	var ok bool
	switch {
	case p.Timestamp >= 0:
		found, ok, err = led.log.OffsetForTime(ctx, p.Timestamp)
	case p.Timestamp == greatestTimestamp:
		found, ok, err = led.log.MaxTimestamp(ctx)
	default:
		found, ok, err = led.border(ctx, bounds, p.Timestamp)
	}
	if err != nil || !ok {
		return noRecord, err
	}
	return found, nil
}

// border finds one of the ends of the log or of its tiers.
func (l leadership) border(ctx context.Context, bounds tiering.Bounds, which int64) (_ record.Record, _ bool, err error) {
	found := noRecord
	switch which {
	case latestOffset:
		found.Offset = bounds.End
	case earliestOffset:
		found.Offset = bounds.Start
	case earliestLocalOffset:
		found.Offset = max(bounds.Start, bounds.LocalStart)
	case latestTieredOffset:
		if bounds.Tiered <= bounds.Start {
			return noRecord, false, nil
		}
		found.Offset = bounds.Tiered - 1
	case earliestPending:
		found.Offset = max(bounds.Start, bounds.Tiered)
	}
	if found.Offset >= bounds.End {
		found.Epoch = l.epoch
	} else {
		found.Epoch, err = l.log.EpochAt(ctx, found.Offset)
	}
	return found, true, err
}
