// Package s3wire is what the two S3 drivers have in common, so that they behave
// alike: checked settings, the HTTP transport, checksums, ranges, and the meaning
// of S3's errors. It imports neither SDK.
package s3wire

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/tierlog/tierlog/remote"
)

// DefaultRegion applies when neither the settings nor the environment name one.
const DefaultRegion = "us-east-1"

// maxIdleConnections is how many connections are kept for reuse. It exceeds the
// number of requests that a node has in flight.
const maxIdleConnections = 256

// bucketName admits the names that S3 has ever allowed.
var bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$`)

// Target is a checked S3Config. Its Prefix is empty or ends in a slash.
type Target struct {
	remote.S3Config
	URL *url.URL // of Endpoint; nil for AWS
	// Checksums says whether bodies are sent with a CRC-32C.
	Checksums bool
}

// NewTarget checks c. Its errors match remote.ErrMisconfigured.
func NewTarget(c remote.S3Config) (Target, error) {
	t := Target{S3Config: c}
	t.Checksums = !strings.EqualFold(os.Getenv("AWS_REQUEST_CHECKSUM_CALCULATION"), "when_required")
	t.StorageClass = strings.ToUpper(c.StorageClass)
	if t.Prefix = strings.Trim(c.Prefix, "/"); t.Prefix != "" {
		if t.Prefix == "." || !fs.ValidPath(t.Prefix) {
			return t, misconfigured("the prefix %q is not a plain path", c.Prefix)
		}
		t.Prefix += "/"
	}
	switch {
	case !bucketName.MatchString(c.Bucket):
		return t, misconfigured("%q is not a bucket name", c.Bucket)
	case (c.AccessKey == "") != (c.SecretKey == ""):
		return t, misconfigured("an access key and a secret key are needed together")
	case t.StorageClass == "GLACIER", t.StorageClass == "DEEP_ARCHIVE":
		return t, misconfigured("objects in the storage class %s cannot be read without a restore", t.StorageClass)
	case c.Endpoint == "":
		return t, nil
	}
	// The endpoint is not quoted back, because a wrong one may hold a password.
	u, err := url.Parse(strings.TrimRight(c.Endpoint, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.Path+u.RawQuery+u.Fragment != "" {
		return t, misconfigured("the endpoint must be http:// or https:// and a host, with an optional port and nothing else")
	}
	t.URL, t.Endpoint = u, u.String()
	return t, nil
}

func misconfigured(format string, args ...any) error {
	return fmt.Errorf("%w: %s", remote.ErrMisconfigured, fmt.Sprintf(format, args...))
}

// Class returns the storage class of a write, or "" for the bucket's default.
func (t Target) Class(o remote.PutOptions) string {
	if o.Segment {
		return t.StorageClass
	}
	return ""
}

// Relative returns the key of a listed name. It reports false for a name outside
// prefix, and for the empty markers that consoles make for folders.
func (t Target) Relative(name, prefix string) (string, bool) {
	key, ok := strings.CutPrefix(name, t.Prefix)
	return key, ok && strings.HasPrefix(key, prefix) && !strings.HasSuffix(name, "/")
}

// Tune sets up a transport for many parallel transfers. Timeouts are left to the
// context of each request.
func Tune(t *http.Transport) {
	t.MaxIdleConns, t.MaxIdleConnsPerHost = maxIdleConnections, maxIdleConnections
	t.IdleConnTimeout = time.Minute
	t.DisableCompression = true
	// Stores limit the rate of each connection, and HTTP/2 would use only one.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
}
