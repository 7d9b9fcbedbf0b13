// Package statuspage serves the status page: static files that read the HTTP
// API from the browser, with the rights of whoever is looking.
//
// The files in ui are served as they are written. They put data into the page
// only as text, and the content security policy makes the browser enforce that.
package statuspage

import (
	"embed"
	"net/http"
	"strings"
)

//go:embed ui
var files embed.FS

// policy allows the page's own files and requests, and no markup made from strings.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the page at /, and its files below /ui/.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Referrer-Policy", "no-referrer")
		switch path := r.URL.Path; {
		case path == "/":
			http.ServeFileFS(w, r, files, "ui/page.html")
		case strings.HasSuffix(path, "/"):
			http.NotFound(w, r)
		default:
			http.ServeFileFS(w, r, files, path)
		}
	})
}
