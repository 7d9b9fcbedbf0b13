package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// maxMessageBytes bounds an error message, which may quote the request.
const maxMessageBytes = 1024

// refusal is a Kafka error with a message of our own.
type refusal struct {
	kind    *kerr.Error
	message string
}

func refuse(kind *kerr.Error, format string, args ...any) error {
	return &refusal{kind, fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.kind }

// causes lists what the engine can report, the more specific first.
var causes = []struct {
	cause error
	kind  *kerr.Error
}{
	{engine.ErrUnknownTopic, kerr.UnknownTopicOrPartition},
	{engine.ErrUnknownPartition, kerr.UnknownTopicOrPartition},
	{engine.ErrTopicExists, kerr.TopicAlreadyExists},
	{engine.ErrDeclared, kerr.PolicyViolation},
	{engine.ErrInternalTopic, kerr.InvalidTopicException},
	{engine.ErrPartitionCount, kerr.InvalidPartitions},
	{settings.ErrTopicName, kerr.InvalidTopicException},
	{settings.ErrInvalid, kerr.InvalidConfig},

	{replication.ErrBadReplicas, kerr.InvalidReplicaAssignment},
	{replication.ErrNoReassignment, kerr.NoReassignmentInProgress},
	{replication.ErrElectionNotNeeded, kerr.ElectionNotNeeded},
	{replication.ErrPreferredUnavailable, kerr.PreferredLeaderNotAvailable},
	{replication.ErrNoCandidate, kerr.EligibleLeadersNotAvailable},

	{record.ErrTooLarge, kerr.MessageTooLarge},
	{record.ErrOldFormat, kerr.InvalidRecord},
	{record.ErrCodec, kerr.UnsupportedCompressionType},
	{record.ErrTimestamp, kerr.InvalidTimestamp},
	{record.ErrCorrupt, kerr.CorruptMessage},
	{record.ErrInvalid, kerr.InvalidRecord},
	{hot.ErrOutOfOrderSequence, kerr.OutOfOrderSequenceNumber},
	{hot.ErrProducerEpoch, kerr.InvalidProducerEpoch},

	{tiering.ErrOutOfRange, kerr.OffsetOutOfRange},
	{tiering.ErrProtected, kerr.PolicyViolation},
	{tiering.ErrReadOnly, kerr.PolicyViolation},
	{tiering.ErrTooFewReplicas, kerr.NotEnoughReplicas},
	// These send the client for fresh metadata, which shows what has become of
	// the topic, its leader or the server. ErrClosed covers ErrNotLeader.
	{tiering.ErrClosed, kerr.NotLeaderForPartition},
	{manifest.ErrSuperseded, kerr.NotLeaderForPartition},
	{context.Canceled, kerr.NotLeaderForPartition},
	// This may wrap a timeout of the bucket or etcd, which is not the request's own.
	// Java's consumer throws at REQUEST_TIMED_OUT in a Fetch.
	{tiering.ErrUnavailable, kerr.KafkaStorageError},
	{context.DeadlineExceeded, kerr.RequestTimedOut},
}

// errorCode returns Kafka's code for err, and 0 for nil.
func errorCode(err error) int16 {
	if err == nil {
		return 0
	}
	if kind, ok := errors.AsType[*kerr.Error](err); ok {
		return kind.Code
	}
	_, hotDamage := errors.AsType[*hot.DamageError](err)
	_, remoteDamage := errors.AsType[*remote.DamageError](err)
	if hotDamage || remoteDamage || errors.Is(err, manifest.ErrCorrupt) {
		return kerr.CorruptMessage.Code
	}
	for _, c := range causes {
		if errors.Is(err, c.cause) {
			return c.kind.Code
		}
	}
	// What remains is trouble with the disk, the bucket or etcd. Clients retry it.
	return kerr.KafkaStorageError.Code
}

// describeError returns the code and message for a response that has both.
func describeError(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	message := err.Error()
	if kind, ok := errors.AsType[*kerr.Error](err); ok && message == kind.Error() {
		message = kind.Description
	}
	message = strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "")
	return errorCode(err), &message
}

// beforeStorageErrors replaces KAFKA_STORAGE_ERROR for a client that predates
// it with a code that it also retries.
func beforeStorageErrors(code int16) int16 {
	if code == kerr.KafkaStorageError.Code {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}
