package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
)

const (
	// maxRecords bounds one append, since a short line takes far more memory than its bytes.
	maxRecords = 100_000
	// recordBytes and headerBytes are about what each takes in memory beside its text.
	recordBytes, headerBytes = 256, 64
)

func (c *call) appendRecords() error {
	name := c.r.PathValue("topic")
	if err := c.checkTopic(auth.Append, name); err != nil {
		return err
	}
	acks := cmp.Or(strings.ToLower(c.query.Get("acks")), "all")
	if acks != "all" && acks != "1" {
		return api.Errorf(api.BadRequest, "acks: %.60q is neither all nor 1", acks)
	}
	// A topic is created only once the request is known to be good.
	rules := c.engine.Defaults()
	if topic, err := c.engine.Topic(name); err == nil {
		rules = topic.Settings
	}
	memory := c.server.reserve(rules.Durability == settings.Bucket)
	defer memory.release()
	records, err := c.parseRecords(memory, rules)
	if err != nil {
		return err
	}
	topic, err := c.ensureTopic(name)
	if err != nil {
		return err
	}
	shares, err := c.engine.Divide(topic, records)
	if err != nil {
		return err
	}
	ctx, cancel := c.bounded()
	defer cancel()
	appended, err := c.write(ctx, topic, shares, acks == "all")
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, appended)
}

func (c *call) parseRecords(memory *reservation, rules settings.Topic) ([]engine.Outgoing, error) {
	format := cmp.Or(strings.ToLower(c.query.Get("format")), "values")
	if format != "values" && format != "records" {
		return nil, api.Errorf(api.BadRequest, "format: %.60q is neither values nor records", format)
	}
	partition, err := c.number("partition")
	if err != nil {
		return nil, err
	}
	body, err := c.readBody(memory, c.server.opts.MaxBodyBytes)
	if err != nil {
		return nil, err
	}

	var records []engine.Outgoing
	key, now := c.key(), time.Now()
	split := splitterFor(c.r.Header.Get("Content-Type"), format == "records")
	err = split(body, func(line int, text []byte) (err error) {
		if len(records) == maxRecords {
			return api.Errorf(api.TooLarge, "the body holds more than %d records", maxRecords)
		}
		r := api.Record{Record: record.Record{Value: text}, Partition: api.AnyPartition}
		if format == "records" {
			if r, err = api.ParseRecord(text); err != nil {
				return lineError(api.BadRequest, line, "%v", err)
			}
		}
		if key != nil {
			r.Key = key
		}
		if partition != api.AnyPartition {
			r.Partition = partition
		}
		if failure, refused := errors.AsType[*api.Error](checkRecord(r, rules, now)); refused {
			return lineError(failure.Code, line, "%s", failure.Message)
		}
		records = append(records, engine.Outgoing{Record: r.Record, Partition: r.Partition})
		// The batch will be a second copy of the record.
		return memory.grow(recordBytes + headerBytes*len(r.Headers) + len(r.Key) + len(text))
	})
	return records, err
}

// checkRecord finds what the log would refuse while its line is still known,
// and before any partition has taken its share of the request.
func checkRecord(r api.Record, rules settings.Topic, now time.Time) error {
	size := int64(record.HeaderSize + record.MaxSize(r.Record))
	age := now.Sub(time.UnixMilli(r.Timestamp))
	timed := r.Timestamp > 0 && !rules.LogAppendTime
	switch {
	case r.Partition < api.AnyPartition || r.Partition >= rules.Partitions:
		return api.Errorf(api.BadRequest, "there is no partition %d; the topic has %d", r.Partition, rules.Partitions)
	case rules.Compact && r.Key == nil:
		return api.Errorf(api.BadRequest, "the topic is compacted, so a record needs a key")
	case size > rules.MaxMessageBytes:
		return api.Errorf(api.TooLarge, "the record takes %d bytes, and the topic's max.message.bytes is %d", size, rules.MaxMessageBytes)
	case len(r.Headers) > record.MaxHeaders:
		return api.Errorf(api.TooLarge, "the record has %d headers, and the limit is %d", len(r.Headers), record.MaxHeaders)
	case r.Timestamp < -1:
		return api.Errorf(api.BadRequest, "the timestamp is before 1970")
	case timed && rules.TimestampBeforeMax != settings.Unlimited && age > rules.TimestampBeforeMax:
		return api.Errorf(api.BadRequest, "the timestamp is older than message.timestamp.before.max.ms allows")
	case timed && rules.TimestampAfterMax != settings.Unlimited && age < -rules.TimestampAfterMax:
		return api.Errorf(api.BadRequest, "the timestamp is later than message.timestamp.after.max.ms allows")
	}
	return nil
}
