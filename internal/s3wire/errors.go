package s3wire

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tierlog/tierlog/remote"
)

// ErrNoNextPage is the error of a listing that cannot be continued.
var ErrNoNextPage = errors.New("the listing is neither complete nor says where it goes on")

// Refusal is an error response. It matches the error of package remote that it
// amounts to, if there is one.
type Refusal struct {
	Status  int    // zero for one key of a batch
	Code    string // empty unless the body was an S3 error
	Message string
	Region  string // where the bucket is, if the store says
}

func (r *Refusal) Error() string {
	var parts []string
	if kind := r.Unwrap(); kind != nil {
		parts = append(parts, kind.Error())
	}
	if r.Status != 0 {
		parts = append(parts, strings.TrimSpace(fmt.Sprint("HTTP ", r.Status, " ", r.Code)))
	} else {
		parts = append(parts, r.Code)
	}
	if r.Message != "" {
		parts = append(parts, r.Message)
	}
	if r.Region != "" && r.Status != http.StatusNotFound && errors.Is(r, remote.ErrMisconfigured) {
		parts = append(parts, "the bucket is in the region "+r.Region)
	}
	return strings.Join(parts, ": ")
}

// Unwrap returns nil for a refusal that may pass. Two of those are easily
// misread: a 409 means that a concurrent write is in progress, not that the key
// exists, and a 404 without a code comes from a gateway, not from the store.
func (r *Refusal) Unwrap() error {
	switch r.Code {
	case "NoSuchKey", "NoSuchUpload":
		return remote.ErrNotFound
	case "AccessDenied", "ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired", "KMS.AccessDeniedException":
		return remote.ErrDenied
	case "NoSuchBucket", "InvalidBucketName", "AuthorizationHeaderMalformed", "InvalidRegion",
		"IllegalLocationConstraintException", "InvalidStorageClass", "InvalidObjectState", "InvalidArgument",
		"InvalidRequest", "KeyTooLongError", "NotImplemented", "KMS.NotFoundException", "KMS.DisabledException":
		return remote.ErrMisconfigured
	}
	switch r.Status {
	case http.StatusPreconditionFailed:
		return remote.ErrConflict
	case http.StatusUnauthorized, http.StatusForbidden:
		return remote.ErrDenied
	case http.StatusMovedPermanently, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return remote.ErrMisconfigured
	}
	return nil
}

// PastEnd reports whether err says that a range begins where the object has ended.
func PastEnd(err error) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Status == http.StatusRequestedRangeNotSatisfiable
}

// PutError adjusts the error of a Put: AWS answers If-Match on a missing key with
// NoSuchKey.
func PutError(err error) error {
	if errors.Is(err, remote.ErrNotFound) {
		return remote.ErrConflict
	}
	return err
}

// IgnoreNotFound adjusts the error of a request that removes something.
func IgnoreNotFound(err error) error {
	if errors.Is(err, remote.ErrNotFound) {
		return nil
	}
	return err
}

// NoCredentials is the error of a failed search for credentials.
func NoCredentials(cause error) error {
	return fmt.Errorf("%w: no AWS credentials in the environment, the shared files or a role: %w", remote.ErrDenied, cause)
}
