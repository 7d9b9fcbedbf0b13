package minios3

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/xml"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/tierlog/tierlog/internal/s3wire"
)

// maxListingBytes bounds one page of a listing: 1,000 keys of 1 KiB, all escaped.
const maxListingBytes = 8 << 20

// connectTimeout bounds a dial and a TLS handshake, which net/http lets outlive
// the request that began them.
const connectTimeout = 10 * time.Second

func newTransport() (*http.Transport, error) {
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
	}
	s3wire.Tune(transport)
	bundle := os.Getenv("AWS_CA_BUNDLE")
	if bundle == "" {
		return transport, nil
	}
	pem, err := os.ReadFile(bundle)
	if err != nil {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %s holds no PEM certificate", bundle)
	}
	return transport, nil
}

// listingGuard fails a page of a listing that is not the last and leads to no other.
// The SDK takes any XML for a last page, a gateway's HTML included, and follows a
// token that repeats for ever.
type listingGuard struct{ next http.RoundTripper }

func (g listingGuard) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusOK || r.Method != http.MethodGet {
		return response, err
	}
	query := r.URL.Query()
	ofObjects := query.Has("list-type")
	if !ofObjects && !query.Has("uploads") {
		return response, nil
	}
	defer response.Body.Close()
	page, err := io.ReadAll(io.LimitReader(response.Body, maxListingBytes))
	if err != nil {
		return nil, err
	}
	var end struct {
		IsTruncated           *bool
		NextContinuationToken string
	}
	if err := xml.Unmarshal(page, &end); err != nil || end.IsTruncated == nil {
		return nil, s3wire.ErrNoNextPage
	}
	if next := end.NextContinuationToken; ofObjects && *end.IsTruncated && (next == "" || next == query.Get("continuation-token")) {
		return nil, s3wire.ErrNoNextPage
	}
	response.Body = io.NopCloser(bytes.NewReader(page))
	return response, nil
}
