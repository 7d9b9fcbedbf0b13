package tierlog

import (
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// Errors to test for with [errors.Is].
var (
	// ErrUnknownTopic and ErrUnknownPartition name something that does not exist.
	ErrUnknownTopic     = engine.ErrUnknownTopic
	ErrUnknownPartition = engine.ErrUnknownPartition
	// ErrTopicExists is CreateTopic's answer for a name that is taken.
	ErrTopicExists = engine.ErrTopicExists
	// ErrTopicName and ErrInvalidSetting refuse what Kafka would.
	ErrTopicName      = settings.ErrTopicName
	ErrInvalidSetting = settings.ErrInvalid
	// ErrPartitionCount refuses fewer partitions than a topic has, or more than a Node holds.
	ErrPartitionCount = engine.ErrPartitionCount
	// ErrInternalTopic refuses a change to __consumer_offsets, which only Commit writes.
	ErrInternalTopic = engine.ErrInternalTopic
	// ErrDeclared refuses a change to a topic in Options.Topics.
	ErrDeclared = engine.ErrDeclared
	// ErrProtected refuses what deletion.protection forbids.
	ErrProtected = tiering.ErrProtected

	// ErrTooLarge refuses a record over max.message.bytes, and ErrInvalidRecord
	// one without a key in a compacted topic.
	ErrTooLarge      = record.ErrTooLarge
	ErrInvalidRecord = record.ErrInvalid

	// ErrGroupName refuses a Commit under an empty or overlong name, and
	// ErrTooManyCommits one that would take too large a share of Options.MemoryBytes.
	ErrGroupName      = engine.ErrGroupName
	ErrTooManyCommits = engine.ErrTooManyCommits

	// ErrNoKey is Get's answer for a key that is absent or deleted.
	ErrNoKey = engine.ErrNoKey
	// ErrOutOfRange means that an offset has expired, or does not exist yet.
	ErrOutOfRange = tiering.ErrOutOfRange
	// ErrTruncated means that the record at a position was lost before it became durable.
	ErrTruncated = tiering.ErrTruncated

	// ErrUnavailable and ErrDiskFull pass once the bucket answers. The call may be retried.
	ErrUnavailable = tiering.ErrUnavailable
	ErrDiskFull    = tiering.ErrDiskFull

	// ErrOtherStore means that Options.DataDirs were written with another bucket or prefix.
	ErrOtherStore = engine.ErrOtherStore
	// ErrReadOnly is a read replica's answer to any change.
	ErrReadOnly = tiering.ErrReadOnly
	// ErrClosed means that the Node has stopped, or that the topic was deleted meanwhile.
	ErrClosed = tiering.ErrClosed
	// ErrSuperseded means that another process has taken over the bucket's prefix.
	ErrSuperseded = manifest.ErrSuperseded
)
