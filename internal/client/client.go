// Package client calls a server's HTTP API for the command line. A refusal
// comes back as an *api.Error.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
)

// ErrConnection is matched by failures to reach the server or to hear it out.
var ErrConnection = errors.New("no answer from the server")

const (
	dialTimeout = 10 * time.Second
	// retryPause separates two tries of an append or a read.
	retryPause = 500 * time.Millisecond
	// maxErrorBytes bounds what is read of a failure's body.
	maxErrorBytes = 64 << 10
)

// Options says where a server is and how to log in.
type Options struct {
	// Address is host:port, or an http or https URL.
	Address  string
	User     string
	Password auth.Secret
	// TLS, if set, also makes https the scheme of a plain host:port.
	TLS *tls.Config
}

// Client is safe for concurrent use.
type Client struct {
	opts Options
	base string
	http *http.Client
}

// New returns a client. It makes no connection yet.
func New(o Options) (*Client, error) {
	address := o.Address
	if !strings.Contains(address, "://") {
		if address = "http://" + o.Address; o.TLS != nil {
			address = "https://" + o.Address
		}
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the server's address must look like 127.0.0.1:8092 or https://host:8092")
	}
	return &Client{opts: o, base: strings.TrimSuffix(u.String(), "/"), http: &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig: o.TLS, TLSHandshakeTimeout: dialTimeout,
		},
		// Following a redirect would turn an append into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close closes the connections that are idle.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// path joins segments below /v1. Each stays one segment, whatever it holds.
func path(segments ...string) string {
	var joined strings.Builder
	joined.WriteString("/v1")
	for _, segment := range segments {
		joined.WriteString("/" + strings.ReplaceAll(url.PathEscape(segment), ".", "%2E"))
	}
	return joined.String()
}

type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         []byte
}

// do returns a successful response, whose body the caller closes.
func (c *Client) do(ctx context.Context, r request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, c.base+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = r.query.Encode()
	for name, values := range r.header {
		req.Header[name] = values
	}
	if c.opts.User != "" {
		req.SetBasicAuth(c.opts.User, c.opts.Password.Reveal())
	}
	response, err := c.http.Do(req)
	if err != nil {
		return nil, c.connectionError(ctx, errors.Unwrap(err))
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status alone will do
	if failure := new(api.Error); json.Unmarshal(text, failure) == nil && failure.Code != "" {
		return nil, failure
	}
	if response.StatusCode >= http.StatusInternalServerError {
		return nil, c.connectionError(ctx, fmt.Errorf("a proxy answered %s", response.Status))
	}
	return nil, fmt.Errorf("%s answered %s: %.200q", c.base, response.Status, bytes.TrimSpace(text))
}

func (c *Client) connectionError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w at %s: %w", ErrConnection, c.base, err)
}

// fetch makes a request and decodes the JSON that answers it.
func fetch[T any](ctx context.Context, c *Client, r request) (document T, err error) {
	response, err := c.do(ctx, r)
	if err != nil {
		return document, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return document, c.connectionError(ctx, err)
	}
	if response.StatusCode != http.StatusNoContent && json.Unmarshal(body, &document) != nil {
		return document, fmt.Errorf("%s is not tierlog's HTTP API", c.base)
	}
	return document, nil
}

// exchange sends a JSON document, and returns the one that answers it.
func exchange[Out, In any](ctx context.Context, c *Client, method, path string, document In) (answer Out, err error) {
	body, err := json.Marshal(document)
	if err != nil {
		return answer, err
	}
	return fetch[Out](ctx, c, request{method: method, path: path, header: http.Header{"Content-Type": {"application/json"}}, body: body})
}

func (c *Client) command(ctx context.Context, method, path string) error {
	_, err := fetch[struct{}](ctx, c, request{method: method, path: path})
	return err
}

// HasCode reports whether err is the server's refusal with this code.
func HasCode(err error, code api.Code) bool {
	failure, ok := errors.AsType[*api.Error](err)
	return ok && failure.Code == code
}

// MayHaveApplied reports whether a change that failed with err may have been made all the same.
func MayHaveApplied(err error) bool {
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Op == "dial" {
		return false
	}
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return failure.Code.MayHaveApplied()
	}
	return errors.Is(err, ErrConnection) || errors.Is(err, context.Canceled)
}
