package statuspage

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestFilesAreServedUnderThePolicy(t *testing.T) {
	for _, c := range []struct {
		path, contentType string
		status            int
	}{
		{"/", "text/html", http.StatusOK},
		{"/ui/page.js", "text/javascript", http.StatusOK},
		{"/ui/page.css", "text/css", http.StatusOK},
		{"/ui/icon.svg", "image/svg+xml", http.StatusOK},
		{"/ui/", "text/plain", http.StatusNotFound},
		{"/ui/missing.js", "text/plain", http.StatusNotFound},
		{"/ui/../statuspage.go", "text/plain", http.StatusBadRequest},
	} {
		response := httptest.NewRecorder()
		Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, c.path, nil))
		if got := response.Header().Get("Content-Type"); response.Code != c.status || !strings.HasPrefix(got, c.contentType) {
			t.Errorf("%s: got %d %s, want %d %s", c.path, response.Code, got, c.status, c.contentType)
		}
		if got := response.Header().Get("Content-Security-Policy"); !strings.HasPrefix(got, "default-src 'none';") || strings.Contains(got, "unsafe") {
			t.Errorf("%s: the policy is %q", c.path, got)
		}
	}
}
