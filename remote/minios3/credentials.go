package minios3

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tierlog/tierlog/internal/s3wire"
	"github.com/tierlog/tierlog/remote"
)

// roleTimeout bounds a request for a role's credentials. Outside a cloud, the
// metadata address often does not answer at all.
const roleTimeout = 3 * time.Second

// rereadInterval is how long credentials that do not expire are kept. Without it
// the SDK parses the shared file for every request.
const rereadInterval = time.Minute

func newCredentials(c remote.S3Config, transport http.RoundTripper) *credentials.Credentials {
	if c.AccessKey != "" {
		return credentials.NewStaticV4(c.AccessKey, c.SecretKey, c.SessionToken)
	}
	chain := &credentialChain{sources: []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}}
	role := &credentials.IAM{Client: &http.Client{Transport: transport, Timeout: roleTimeout}}
	// The SDK asks the instance's metadata service unless one of these names
	// another source, and knows neither of the variables that control that.
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		role.Endpoint = os.Getenv("AWS_ENDPOINT_URL_STS")
	case os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") != "", os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
	case strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return credentials.New(chain)
	default:
		role.Endpoint = os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT")
	}
	chain.sources = append(chain.sources, role)
	return credentials.New(chain)
}

// credentialChain takes credentials from the first source that has any. The SDK's
// own chain hides why none has, and goes on to send anonymous requests.
type credentialChain struct {
	sources []credentials.Provider
	expired func() bool // nil without credentials; guarded by the Credentials that holds the chain
}

func (c *credentialChain) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	c.expired = nil
	cause := errors.New("AWS_ACCESS_KEY_ID is not set")
	for _, source := range c.sources {
		value, err := source.RetrieveWithCredContext(cc)
		if err != nil {
			cause = err
		} else if value.AccessKeyID != "" && value.SecretAccessKey != "" {
			c.expired = source.IsExpired
			if value.Expiration.IsZero() {
				read := time.Now()
				c.expired = func() bool { return time.Since(read) > rereadInterval }
			}
			return value, nil
		}
	}
	return credentials.Value{}, s3wire.NoCredentials(cause)
}

func (c *credentialChain) Retrieve() (credentials.Value, error) {
	return c.RetrieveWithCredContext(nil)
}

func (c *credentialChain) IsExpired() bool { return c.expired == nil || c.expired() }
