package auth

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
)

// TLSFiles names a listener's PEM files.
type TLSFiles struct {
	Cert, Key string
	// ClientCA, if set, holds the authorities that client certificates are checked against.
	ClientCA          string
	RequireClientCert bool
}

// MutualTLSFiles names the PEM files with which a node proves itself, and the
// authorities that it trusts. A client may leave out its certificate, or the
// authorities in favour of the system's.
type MutualTLSFiles struct {
	Cert, Key, CA string
}

// NewTLS returns a server configuration that picks up changed files at the next
// handshake. While they are unusable, as in the middle of a renewal, it keeps
// the last good ones and logs why.
func NewTLS(files TLSFiles, logger *slog.Logger) (*tls.Config, error) {
	clientAuth := tls.NoClientCert
	switch {
	case files.RequireClientCert && files.ClientCA == "":
		return nil, errors.New("client certificates cannot be required without an authority")
	case files.RequireClientCert:
		clientAuth = tls.RequireAndVerifyClientCert
	case files.ClientCA != "":
		clientAuth = tls.VerifyClientCertIfGiven
	}
	r := &reloader{files: MutualTLSFiles{files.Cert, files.Key, files.ClientCA}, clientAuth: clientAuth, logger: logger}
	if err := r.reload(); err != nil {
		return nil, err
	}
	current := func(*tls.ClientHelloInfo) (*tls.Config, error) { return r.current(), nil }
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: current}, nil
}

// NewClientTLS returns a function that gives the configuration for a new
// connection. It follows changed files as NewTLS does.
func NewClientTLS(files MutualTLSFiles, logger *slog.Logger) (func() *tls.Config, error) {
	r := &reloader{files: files, logger: logger}
	return r.current, r.reload()
}

type reloader struct {
	files      MutualTLSFiles
	clientAuth tls.ClientAuthType
	logger     *slog.Logger

	mu       sync.Mutex
	contents [][]byte // of the files that config was built from
	config   *tls.Config
	failure  string // the last one logged
}

func (r *reloader) current() *tls.Config {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.reload(); err == nil {
		r.failure = ""
	} else if err.Error() != r.failure {
		r.failure = err.Error()
		r.logger.Warn("keeping the previous TLS certificate", "error", err)
	}
	return r.config
}

// reload compares contents, not times: that costs little beside a handshake,
// and is right however the files were replaced.
func (r *reloader) reload() error {
	paths := []string{r.files.Cert, r.files.Key, r.files.CA}
	contents := make([][]byte, len(paths))
	for i, path := range paths {
		if path == "" {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		contents[i] = bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	if slices.EqualFunc(contents, r.contents, bytes.Equal) {
		return nil
	}

	config := &tls.Config{MinVersion: tls.VersionTLS12, ClientAuth: r.clientAuth}
	if r.files.Cert != "" {
		cert, err := tls.X509KeyPair(contents[0], contents[1])
		if err != nil {
			return fmt.Errorf("%s and %s: %w", r.files.Cert, r.files.Key, err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	if r.files.CA != "" {
		trusted := x509.NewCertPool()
		if !trusted.AppendCertsFromPEM(contents[2]) {
			return fmt.Errorf("%s holds no PEM certificate", r.files.CA)
		}
		config.ClientCAs, config.RootCAs = trusted, trusted
	}
	r.contents, r.config = contents, config
	return nil
}
