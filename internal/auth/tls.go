package auth

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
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

// NewTLS returns a server configuration that picks up changed files at the next
// handshake. While they are unusable, as in the middle of a renewal, it keeps
// the last good ones and logs why.
func NewTLS(files TLSFiles, logger *slog.Logger) (*tls.Config, error) {
	r := &reloader{files: files, logger: logger}
	if err := r.reload(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: r.configForClient}, nil
}

type reloader struct {
	files  TLSFiles
	logger *slog.Logger

	mu       sync.Mutex
	contents [][]byte // of the files that config was built from
	config   *tls.Config
	failure  string // the last one logged
}

func (r *reloader) configForClient(*tls.ClientHelloInfo) (*tls.Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.reload(); err == nil {
		r.failure = ""
	} else if err.Error() != r.failure {
		r.failure = err.Error()
		r.logger.Warn("keeping the previous TLS certificate", "error", err)
	}
	return r.config, nil
}

// reload compares contents, not times: that costs little beside a handshake,
// and is right however the files were replaced.
func (r *reloader) reload() error {
	paths := []string{r.files.Cert, r.files.Key}
	if r.files.ClientCA != "" || r.files.RequireClientCert {
		paths = append(paths, r.files.ClientCA)
	}
	contents := make([][]byte, len(paths))
	for i, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		contents[i] = bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	if slices.EqualFunc(contents, r.contents, bytes.Equal) {
		return nil
	}

	cert, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return fmt.Errorf("%s and %s: %w", r.files.Cert, r.files.Key, err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{cert}}
	if len(contents) > 2 {
		config.ClientCAs = x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(contents[2]) {
			return fmt.Errorf("%s holds no PEM certificate", r.files.ClientCA)
		}
		config.ClientAuth = tls.VerifyClientCertIfGiven
		if r.files.RequireClientCert {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
	}
	r.contents, r.config = contents, config
	return nil
}
