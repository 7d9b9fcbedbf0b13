package kafka

import (
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
)

// maxTurnedAway bounds the pairs of producer and partition that a connection remembers.
const maxTurnedAway = 1024

// turnedAway keeps an idempotent producer's pipelined batches in order when
// this node learns of their partition between two of them. A log lets a producer
// that it does not know begin at any sequence, so the second batch would overtake
// the retry of the first. A log sees to its own refusals, but these come before
// there is one to ask.
type turnedAway map[batchStream]refusedBatch

// batchStream is the batches of one producer for one partition.
type batchStream struct {
	topic     topicRef
	partition int32
	producer  int64
}

type refusedBatch struct {
	next int32 // the sequence that follows it
	err  error
}

func streamOf(topic topicRef, partition int32, batch record.Batch) (s batchStream, idempotent bool) {
	if len(batch) < record.HeaderSize {
		return s, false
	}
	return batchStream{topic, partition, batch.ProducerID()}, batch.ProducerID() >= 0
}

// check gives a batch that directly follows a refused one the same error. It
// does so once, since the producer may have got the first to another leader.
func (t turnedAway) check(topic topicRef, partition int32, batch record.Batch) error {
	stream, _ := streamOf(topic, partition, batch)
	refused, known := t[stream]
	if !known || len(batch) < record.HeaderSize {
		return nil
	}
	if delete(t, stream); batch.BaseSequence() != refused.next {
		return nil
	}
	return refused.err
}

// add notes a refusal, if it is for want of the topic or the partition.
func (t *turnedAway) add(topic topicRef, partition int32, batch record.Batch, err error) {
	if code := errorCode(err); code != kerr.UnknownTopicOrPartition.Code && code != kerr.UnknownTopicID.Code {
		return
	}
	stream, idempotent := streamOf(topic, partition, batch)
	if !idempotent || !topic.byID && settings.CheckTopicName(topic.name) != nil {
		return
	}
	if *t == nil || len(*t) >= maxTurnedAway {
		*t = turnedAway{}
	}
	stream.topic.name = strings.Clone(topic.name)
	(*t)[stream] = refusedBatch{(batch.BaseSequence() + int32(batch.Count())) & math.MaxInt32, err}
}
