// Package api holds the JSON documents of the HTTP API, for the server and the
// command line's client alike. internal/httpapi/openapi.yaml describes each field.
package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Response headers.
const (
	// HeaderFrom is the offset that a read begins at.
	HeaderFrom = "Tierlog-From"
	// HeaderTo is the offset that a read stops before, if that is known when it begins.
	HeaderTo = "Tierlog-To"

	HeaderPartition = "Tierlog-Partition"
	HeaderOffset    = "Tierlog-Offset"
	HeaderEpoch     = "Tierlog-Epoch"
	HeaderTimestamp = "Tierlog-Timestamp"
)

// Status is the state of a node, as far as the caller may see it.
type Status struct {
	Version     string       `json:"version"`
	StartedAt   time.Time    `json:"started_at"`
	Now         time.Time    `json:"now"`
	Epoch       int64        `json:"epoch"`
	Slot        *int         `json:"slot,omitempty"`
	ReadOnly    bool         `json:"read_only"`
	UploadLagMs int64        `json:"upload_lag_ms"`
	Bucket      BucketStatus `json:"bucket"`
	Disk        DiskStatus   `json:"disk"`
	Cache       CacheStatus  `json:"cache"`
	// Cluster is nil on a single node. With it, UploadLagMs is the greatest of any member's.
	Cluster *Cluster `json:"cluster,omitempty"`
	Topics  []Topic  `json:"topics"`
	Groups  []Group  `json:"groups"`
	// GroupsError says why Groups may be incomplete.
	GroupsError string `json:"groups_error,omitempty"`
}

// BucketStatus says where the remote tier is, and why it fails if it does.
type BucketStatus struct {
	URL   string `json:"url,omitempty"`
	Error string `json:"error,omitempty"`
}

// DiskStatus is the use of the data directories.
type DiskStatus struct {
	Bytes int64 `json:"bytes"`
	Limit int64 `json:"limit"`
}

// CacheStatus is the use of the chunk cache.
type CacheStatus struct {
	Bytes  int64 `json:"bytes"`
	Hits   int64 `json:"hits"`
	Misses int64 `json:"misses"`
}

// Topics is a list of topics.
type Topics struct {
	Topics []Topic `json:"topics"`
}

// Topic describes a topic. Lists leave out its Settings.
type Topic struct {
	Name       string      `json:"name"`
	ID         string      `json:"id"`
	Durability string      `json:"durability"`
	Declared   bool        `json:"declared"`
	Internal   bool        `json:"internal"`
	Settings   []Setting   `json:"settings,omitempty"`
	Partitions []Partition `json:"partitions"`
}

// Setting is one setting of a topic, in Kafka's spelling.
type Setting struct {
	Name       string `json:"name"`
	Value      string `json:"value"`
	Overridden bool   `json:"overridden"`
	Doc        string `json:"doc"`
}

// Partition says what each tier holds. The bucket has the offsets
// [Start, Shipped) and the disk [LocalStart, End).
type Partition struct {
	Partition  int32 `json:"partition"`
	Loaded     bool  `json:"loaded"`
	Start      int64 `json:"start"`
	LocalStart int64 `json:"local_start"`
	Tiered     int64 `json:"tiered"`
	Shipped    int64 `json:"shipped"`
	End        int64 `json:"end"`

	LocalBytes     int64 `json:"local_bytes"`
	RemoteBytes    int64 `json:"remote_bytes"`
	RemoteSegments int64 `json:"remote_segments"`
	UnshippedBytes int64 `json:"unshipped_bytes"`
	UploadLagMs    int64 `json:"upload_lag_ms"`

	AppendedRecords int64 `json:"appended_records"`
	AppendedBytes   int64 `json:"appended_bytes"`
	ReadBytes       int64 `json:"read_bytes"`

	Error string `json:"error,omitempty"`
	// Replication is nil on a single node. With it, the figures are the leader's.
	Replication *Replication `json:"replication,omitempty"`
}

// Changes maps the names of topic settings to new values. Nil restores the default.
type Changes map[string]*Scalar

// Scalar is the text of a JSON string, number or boolean. A list of strings is
// joined with commas, as Kafka writes its lists.
type Scalar string

// UnmarshalJSON implements json.Unmarshaler.
func (s *Scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '{':
		return errors.New("an object is not a value")
	case '"':
		return json.Unmarshal(data, (*string)(s))
	case '[':
		var items []string
		err := json.Unmarshal(data, &items)
		*s = Scalar(strings.Join(items, ","))
		return err
	}
	*s = Scalar(data)
	return nil
}

// Appended says where the records of one request went.
type Appended struct {
	Count      int         `json:"count"`
	Partitions []Placement `json:"partitions"`
}

// Placement is the part of an append that went to one partition.
type Placement struct {
	Partition   int32 `json:"partition"`
	Count       int   `json:"count"`
	FirstOffset int64 `json:"first_offset"`
	LastOffset  int64 `json:"last_offset"`
	Epoch       int32 `json:"epoch"`
}

// Trimmed is the log start after a trim.
type Trimmed struct {
	Start int64 `json:"start"`
}

// Groups is a list of consumer groups.
type Groups struct {
	Groups []Group `json:"groups"`
}

// Group is a consumer group and its committed positions.
type Group struct {
	Name    string        `json:"name"`
	State   string        `json:"state"`
	Members int           `json:"members"`
	Offsets []GroupOffset `json:"offsets"`
}

// GroupOffset is the next offset that a group reads from a partition. Lag is
// absent while the partition is not loaded.
type GroupOffset struct {
	Topic       string    `json:"topic"`
	Partition   int32     `json:"partition"`
	Offset      int64     `json:"offset"`
	Epoch       int32     `json:"epoch"`
	Lag         *int64    `json:"lag,omitempty"`
	Metadata    string    `json:"metadata,omitempty"`
	CommittedAt time.Time `json:"committed_at"`
}

// Commits asks to move a group's positions.
type Commits struct {
	Offsets []Commit `json:"offsets"`
}

// Commit is one new position. Without a Partition it applies to all of the topic's.
type Commit struct {
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition,omitempty"`
	// Offset is anything that ParsePosition reads.
	Offset   Scalar `json:"offset"`
	Epoch    *int32 `json:"epoch,omitempty"`
	Metadata string `json:"metadata,omitempty"`
}

// Code names a kind of failure.
type Code string

// The codes.
const (
	BadRequest       Code = "bad_request"
	Unauthenticated  Code = "unauthenticated"
	Forbidden        Code = "forbidden"
	NotFound         Code = "not_found"
	MethodNotAllowed Code = "method_not_allowed"
	Conflict         Code = "conflict"
	Truncated        Code = "truncated"
	TooLarge         Code = "too_large"
	BadEncoding      Code = "unsupported_encoding"
	OutOfRange       Code = "out_of_range"
	Busy             Code = "busy"
	Unavailable      Code = "unavailable"
	Internal         Code = "internal"
)

// MayHaveApplied reports whether a change that failed with this code may have been made all the same.
func (c Code) MayHaveApplied() bool { return c == Unavailable || c == Internal }

// Error is the body of every failure, and the last line of a read that fails midway.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"error"`
	// Line is the line of the request's body that is at fault, from 1, or 0.
	Line int `json:"line,omitempty"`
}

// Errorf returns an *Error.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }
