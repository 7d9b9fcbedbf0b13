package httpapi

import (
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/auth"
)

// guarded runs handle for a known user, unless a foreign web page made the request.
func (s *Server) guarded(handle func(*call) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{server: s, w: w, r: r}
		err := s.checkBrowser(r)
		if err == nil {
			c.user, err = s.authenticate(r)
		}
		if err == nil {
			err = handle(c)
		}
		if err != nil {
			s.fail(w, r, err)
		}
	})
}

// checkBrowser keeps other sites out. A browser sends their requests to
// loopback, and adds any password that it remembers.
func (s *Server) checkBrowser(r *http.Request) error {
	// A site that points its own name at 127.0.0.1 is of the same origin as far
	// as the browser knows. Only the name gives it away.
	if s.opts.Loopback && r.TLS == nil && s.opts.Auth.Anonymous() != nil && !isLocalName(r.Host) {
		return api.Errorf(api.Forbidden, "a listener without users answers to localhost and IP addresses, not to %.100q", r.Host)
	}
	if isCrossOrigin(r) {
		return api.Errorf(api.Forbidden, "web pages of other origins may not use this server")
	}
	return nil
}

func isLocalName(hostPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostPort}).Hostname())
	return host == "" || net.ParseIP(host) != nil || strings.HasSuffix("."+host, ".localhost")
}

// isCrossOrigin is stricter than http.CrossOriginProtection, which lets every GET through.
func isCrossOrigin(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return false
	case "":
		origin, err := url.Parse(r.Header.Get("Origin"))
		return err != nil || origin.String() != "" && !strings.EqualFold(origin.Host, r.Host)
	}
	followsLinkToPage := r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document"
	return !followsLinkToPage
}

func (s *Server) authenticate(r *http.Request) (*auth.User, error) {
	user := s.opts.Auth.Anonymous()
	if name, password, given := r.BasicAuth(); given && user == nil {
		user, err := s.opts.Auth.Password(name, password)
		if err != nil {
			return nil, api.Errorf(api.Unauthenticated, "%v", err)
		}
		return user, nil
	}
	if r.TLS != nil {
		user = s.opts.Auth.Certificate(*r.TLS)
	}
	if user == nil {
		return nil, api.Errorf(api.Unauthenticated, "this server needs a user name and password, or a client certificate")
	}
	return user, nil
}
