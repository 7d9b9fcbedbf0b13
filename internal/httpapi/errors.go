package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// retryAfterSeconds goes with every 503.
const retryAfterSeconds = "1"

var statuses = map[api.Code]int{
	api.BadRequest:       http.StatusBadRequest,
	api.Unauthenticated:  http.StatusUnauthorized,
	api.Forbidden:        http.StatusForbidden,
	api.NotFound:         http.StatusNotFound,
	api.MethodNotAllowed: http.StatusMethodNotAllowed,
	api.Conflict:         http.StatusConflict,
	api.Truncated:        http.StatusConflict,
	api.TooLarge:         http.StatusRequestEntityTooLarge,
	api.BadEncoding:      http.StatusUnsupportedMediaType,
	api.OutOfRange:       http.StatusRequestedRangeNotSatisfiable,
	api.Busy:             http.StatusServiceUnavailable,
	api.Unavailable:      http.StatusServiceUnavailable,
	api.Internal:         http.StatusInternalServerError,
}

// causes lists what the engine can report. The first match counts.
var causes = []struct {
	cause error
	code  api.Code
}{
	{engine.ErrUnknownTopic, api.NotFound},
	{engine.ErrUnknownPartition, api.NotFound},
	{engine.ErrNoKey, api.NotFound},
	{engine.ErrTopicExists, api.Conflict},
	{engine.ErrDeclared, api.Conflict},
	{engine.ErrInternalTopic, api.Forbidden},
	{engine.ErrPartitionCount, api.BadRequest},
	{engine.ErrUnknownGroup, api.NotFound},
	{engine.ErrGroupActive, api.Conflict},
	{engine.ErrTooManyCommits, api.Conflict},
	{engine.ErrGroupName, api.BadRequest},
	{engine.ErrCommitMetadata, api.BadRequest},
	{settings.ErrInvalid, api.BadRequest},
	{settings.ErrTopicName, api.BadRequest},
	{record.ErrTooLarge, api.TooLarge},
	{record.ErrTimestamp, api.BadRequest},
	{record.ErrInvalid, api.BadRequest},
	{tiering.ErrTruncated, api.Truncated},
	{tiering.ErrOutOfRange, api.OutOfRange},
	{tiering.ErrProtected, api.Conflict},
	{tiering.ErrReadOnly, api.Forbidden},
	{tiering.ErrDiskFull, api.Unavailable},
	{tiering.ErrUnavailable, api.Unavailable},
	{tiering.ErrClosed, api.Unavailable},
	{tiering.ErrTooFewReplicas, api.Unavailable},
	{manifest.ErrSuperseded, api.Unavailable},
}

// explain turns an error into its document, and logs one that is the server's fault.
func (s *Server) explain(r *http.Request, err error) *api.Error {
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return failure
	}
	for _, c := range causes {
		if errors.Is(err, c.cause) {
			return api.Errorf(c.code, "%v", err)
		}
	}
	switch {
	case misdirected(err):
		return api.Errorf(api.Unavailable, "%v", err)
	case errors.Is(err, context.DeadlineExceeded):
		return api.Errorf(api.Unavailable, "the bucket or the disk did not answer in time; a write may still take effect")
	case errors.Is(err, context.Canceled):
		return api.Errorf(api.Unavailable, "the server is stopping")
	}
	s.opts.Logger.Error("an HTTP request failed", "method", r.Method, "route", r.Pattern, "error", err)
	return api.Errorf(api.Internal, "%v", err)
}

func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	failure := s.explain(r, err)
	status := statuses[failure.Code]
	switch status {
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", retryAfterSeconds)
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Basic realm="tierlog", charset="UTF-8"`)
	}
	_ = reply(w, status, failure) // an api.Error always marshals
}
