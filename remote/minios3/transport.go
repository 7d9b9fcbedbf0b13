package minios3

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/tierlog/tierlog/internal/s3wire"
)

// maxListingBytes bounds one page of a listing: 1,000 keys of 1 KiB, all escaped.
const maxListingBytes = 8 << 20

func newTransport() (*http.Transport, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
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

// listingGuard fails a page of a listing that does not say whether it is the last.
// The SDK takes any XML for a last page, a gateway's HTML included.
type listingGuard struct{ next http.RoundTripper }

func (g listingGuard) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusOK || !r.URL.Query().Has("list-type") {
		return response, err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(io.LimitReader(response.Body, maxListingBytes))
	if err != nil {
		return nil, err
	}
	if !bytes.Contains(page, []byte("<IsTruncated")) {
		return nil, s3wire.ErrNoNextPage
	}
	response.Body = io.NopCloser(bytes.NewReader(page))
	return response, nil
}
