package buckettest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/remote"
)

// RunMocks checks a driver against replies that no store at hand gives.
func RunMocks(t *testing.T, driver Driver) {
	isolate(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, Driver)
	}{
		{"BadSettingsAreRefused", badSettings},
		{"ErrorsAreDistinctAndNotRetried", distinctErrors},
		{"IfMatchOnMissingKey", ifMatchOnMissingKey},
		{"IgnoredRange", ignoredRange},
		{"FailuresInsideADeleteReply", hiddenDeleteFailures},
		{"ListingsArePagedAndNeverPartial", pagedListings},
		{"UploadListingsArePaged", pagedUploads},
		{"ListingsDecodeKeys", encodedListings},
		{"GatewayPagesAreNotResults", gatewayPages},
		{"RedirectsAreNotFollowed", redirects},
		{"RefusedBucketNamesAreNamed", refusedBucketNames},
		{"ChecksumsCanBeTurnedOff", checksumsOff},
		{"ConnectionsAreReused", connectionReuse},
		{"Credentials", credentialSources},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, driver) })
	}
}

// mock serves handler and returns the settings that reach it.
func mock(t *testing.T, handler http.HandlerFunc) remote.S3Config {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return remote.S3Config{Endpoint: server.URL, Bucket: "mock", AccessKey: "access", SecretKey: "secret"}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	if code != "" {
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>mock</Message></Error>", code)
	}
}

func serveObject(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("ETag", `"etag"`)
	w.Header().Set("Last-Modified", "Mon, 02 Jan 2006 15:04:05 GMT")
	_, _ = io.WriteString(w, "object")
}

// wantKind checks that err matches want and none of the other errors of a bucket.
// A nil want stands for a transient error.
func wantKind(t *testing.T, what string, err, want error) {
	t.Helper()
	for _, kind := range []error{remote.ErrNotFound, remote.ErrConflict, remote.ErrDenied, remote.ErrMisconfigured} {
		if err == nil || errors.Is(err, kind) != errors.Is(want, kind) {
			t.Errorf("%s gave the error %v, want the kind %v", what, err, want)
			return
		}
	}
}

func badSettings(t *testing.T, driver Driver) {
	good := mock(t, func(http.ResponseWriter, *http.Request) { t.Error("New made a request") })
	driver.open(t, good)
	for mention, edit := range map[string]func(*remote.S3Config){
		"bucket name":  func(c *remote.S3Config) { c.Bucket = "a/b" },
		"plain path":   func(c *remote.S3Config) { c.Prefix = "a/../b" },
		"http://":      func(c *remote.S3Config) { c.Endpoint = strings.TrimPrefix(c.Endpoint, "http://") },
		"nothing else": func(c *remote.S3Config) { c.Endpoint += "/bucket" },
		"together":     func(c *remote.S3Config) { c.SecretKey = "" },
		"restore":      func(c *remote.S3Config) { c.StorageClass = "glacier" },
	} {
		config := good
		edit(&config)
		_, err := driver(t.Context(), config)
		wantError(t, err, remote.ErrMisconfigured, mention)
	}
}

func distinctErrors(t *testing.T, driver Driver) {
	for _, reply := range []struct {
		status int
		code   string
		want   error
	}{
		{404, "NoSuchKey", remote.ErrNotFound},
		{404, "NoSuchBucket", remote.ErrMisconfigured},
		{404, "", nil},
		{403, "AccessDenied", remote.ErrDenied},
		{403, "", remote.ErrDenied},
		{400, "ExpiredToken", remote.ErrDenied},
		{400, "TokenRefreshRequired", remote.ErrDenied},
		{400, "KeyTooLongError", remote.ErrMisconfigured},
		{301, "PermanentRedirect", remote.ErrMisconfigured},
		{409, "ConditionalRequestConflict", nil},
		{429, "", nil},
		{503, "SlowDown", nil},
	} {
		var requests atomic.Int32
		b := driver.open(t, mock(t, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			refuse(w, reply.status, reply.code)
		}))
		_, _, err := b.Get(t.Context(), "key", 0, -1)
		wantKind(t, fmt.Sprint(reply), err, reply.want)
		if n := requests.Load(); n != 1 {
			t.Errorf("%v: the driver made %d requests", reply, n)
		}
	}
	b := driver.open(t, mock(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	_, _, err := b.Get(t.Context(), "key", 0, -1)
	wantKind(t, "a dropped connection", err, nil)
}

func ifMatchOnMissingKey(t *testing.T, driver Driver) {
	b := driver.open(t, mock(t, func(w http.ResponseWriter, _ *http.Request) { refuse(w, 404, "NoSuchKey") }))
	_, err := client(b).Swap(t.Context(), "key", []byte("body"), "old")
	wantKind(t, "Swap", err, remote.ErrConflict)
}

func ignoredRange(t *testing.T, driver Driver) {
	_, err := client(driver.open(t, mock(t, serveObject))).ReadAt(t.Context(), "key", make([]byte, 2), 3)
	wantError(t, err, remote.ErrMisconfigured, "Range")
}

func hiddenDeleteFailures(t *testing.T, driver Driver) {
	codes := make(chan string, 3)
	c := client(driver.open(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Content-Md5") == "" {
			refuse(w, 400, "InvalidRequest")
			return
		}
		fmt.Fprintf(w, "<DeleteResult><Error><Key>b</Key><Code>%s</Code></Error></DeleteResult>", <-codes)
	})))
	codes <- "InternalError"
	codes <- "NoSuchKey"
	codes <- "AccessDenied"
	close(codes)
	check(t, c.Delete(t.Context(), "a", "b"))
	wantError(t, c.Delete(t.Context(), "a", "b"), remote.ErrDenied)
}

func pagedListings(t *testing.T, driver Driver) {
	page := func(key, more string) string {
		return "<ListBucketResult><Contents><Key>" + key + "</Key><Size>1</Size></Contents>" + more + "</ListBucketResult>"
	}
	const complete, truncated = "<IsTruncated>false</IsTruncated>", "<IsTruncated>true</IsTruncated>"
	open := func(second http.HandlerFunc) remote.Bucket {
		return driver.open(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("continuation-token") == "next" {
				second(w, r)
				return
			}
			fmt.Fprint(w, page("a", truncated+"<NextContinuationToken>next</NextContinuationToken>"))
		}))
	}
	say := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
	}
	wantKeys(t, open(say(page("b", complete))), "", "a", "b")
	wantKeys(t, open(say(page("folder-marker/", complete))), "", "a")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, broken := range []struct {
		name   string
		second http.HandlerFunc
	}{
		{"refused", func(w http.ResponseWriter, _ *http.Request) { refuse(w, 500, "InternalError") }},
		{"cut short", say(page("b", complete)[:40])},
		{"empty", say("")},
		{"a gateway's page", say("<html><body>Please wait</body></html>")},
		{"without a token", say(page("b", truncated))},
		{"the first again", say(page("a", truncated+"<NextContinuationToken>next</NextContinuationToken>"))},
		{"cancelled", func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() }},
	} {
		var last error
		entries := 0
		for _, last = range open(broken.second).List(ctx, "") {
			if entries++; entries > 3 {
				break // it goes round in a circle
			}
		}
		wantKind(t, "a second page that is "+broken.name, last, nil)
	}
}

func pagedUploads(t *testing.T, driver Driver) {
	config := mock(t, func(w http.ResponseWriter, r *http.Request) {
		entries := "<Upload><Key>p/b</Key><UploadId>2</UploadId></Upload><Upload><Key>q/c</Key><UploadId>3</UploadId></Upload>" +
			"<IsTruncated>false</IsTruncated>"
		if query := r.URL.Query(); query.Get("key-marker") != "p/a" || query.Get("upload-id-marker") != "1" {
			entries = "<Upload><Key>p/a</Key><UploadId>1</UploadId></Upload><IsTruncated>true</IsTruncated>" +
				"<NextKeyMarker>p/a</NextKeyMarker><NextUploadIdMarker>1</NextUploadIdMarker>"
		}
		fmt.Fprint(w, "<ListMultipartUploadsResult>", entries, "</ListMultipartUploadsResult>")
	})
	config.Prefix = "/p/"
	wantUploads(t, driver.open(t, config), "", "a", "b")
}

func checksumsOff(t *testing.T, driver Driver) {
	config := mock(t, func(w http.ResponseWriter, r *http.Request) {
		for name := range r.Header {
			if strings.HasPrefix(name, "X-Amz-") && strings.Contains(name, "Checksum") {
				refuse(w, 400, "InvalidArgument")
				return
			}
		}
		w.Header().Set("ETag", `"stored"`)
		if r.URL.Query().Has("delete") {
			fmt.Fprint(w, "<DeleteResult></DeleteResult>")
		}
	})
	wantError(t, upload(t.Context(), client(driver.open(t, config)), "key", noise(9)), remote.ErrMisconfigured)
	t.Setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "WHEN_REQUIRED")
	c := client(driver.open(t, config))
	check(t, upload(t.Context(), c, "key", noise(9)))
	check(t, c.Delete(t.Context(), "key"))
}

// connectionReuse sends its requests in waves. Between two, every connection is
// idle, which is when a small pool closes them.
func connectionReuse(t *testing.T, driver Driver) {
	const waves, parallel = 157, 64 // 10,048 requests
	config := mock(t, serveObject)
	proxy, err := s3proxy.Start(config.Endpoint, s3proxy.Shape{})
	check(t, err)
	defer proxy.Close()
	config.Endpoint = proxy.URL
	c := client(driver.open(t, config))
	for range waves {
		errs := make([]error, parallel)
		var wg sync.WaitGroup
		for i := range errs {
			wg.Go(func() { _, errs[i] = c.ReadAt(t.Context(), "key", make([]byte, len("object")), 0) })
		}
		wg.Wait()
		check(t, errors.Join(errs...))
	}
	if n := proxy.Connections(); n > 2*parallel {
		t.Errorf("%d requests used %d connections", proxy.Count("", ""), n)
	}
}
