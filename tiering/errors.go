package tiering

import "errors"

var (
	// ErrOutOfRange means that an offset is below the log start or above the end.
	ErrOutOfRange = errors.New("offset out of range")
	// ErrTruncated means that the log has diverged from a reader's position:
	// records that the reader saw were lost before they became durable.
	ErrTruncated = errors.New("the log was truncated before this position")
	// ErrUnavailable means that the request needs the bucket, which does not
	// answer. It may be retried.
	ErrUnavailable = errors.New("partition unavailable")
	// ErrDiskFull means that the disk limit is reached and uploads cannot free
	// room. Nothing was written, and the append may be retried.
	ErrDiskFull = errors.New("the disk limit is reached")
	// ErrReadOnly is the answer of a read replica to any change.
	ErrReadOnly = errors.New("this node is a read replica")
	// ErrClosed means that the node has stopped or the topic was deleted.
	ErrClosed = errors.New("partition closed")
	// ErrNotLeader means that this node of a cluster does not lead the
	// partition, or no longer does. It also matches ErrClosed.
	ErrNotLeader error = notLeaderError{}
	// ErrTooFewReplicas means that fewer than min.insync.replicas are in sync.
	ErrTooFewReplicas = errors.New("too few replicas are in sync")
	// ErrProtected means that deletion.protection forbids the request.
	ErrProtected = errors.New("refused by deletion.protection")
)

type notLeaderError struct{}

func (notLeaderError) Error() string { return "this node does not lead the partition" }
func (notLeaderError) Unwrap() error { return ErrClosed }
