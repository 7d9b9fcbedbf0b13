package buckettest

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/tierlog/tierlog/remote"
)

// encodedListings has a key that XML cannot carry, as another user of the bucket
// may leave. S3 sends it as it is unless it is asked to encode keys.
func encodedListings(t *testing.T, driver Driver) {
	const odd = "a b+\x01"
	b := driver.open(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		query, key, encoding := r.URL.Query(), odd, ""
		if query.Get("encoding-type") == "url" {
			key, encoding = url.QueryEscape(odd), "<EncodingType>url</EncodingType>"
		}
		switch {
		case !query.Has("uploads"):
			fmt.Fprintf(w, "<ListBucketResult>%s<IsTruncated>false</IsTruncated><Contents><Key>%s</Key></Contents></ListBucketResult>", encoding, key)
		case query.Get("key-marker") == odd:
			fmt.Fprint(w, "<ListMultipartUploadsResult><IsTruncated>false</IsTruncated></ListMultipartUploadsResult>")
		default:
			fmt.Fprintf(w, "<ListMultipartUploadsResult>%s<IsTruncated>true</IsTruncated><NextKeyMarker>%s</NextKeyMarker>"+
				"<Upload><Key>%[2]s</Key><UploadId>1</UploadId></Upload></ListMultipartUploadsResult>", encoding, key)
		}
	}))
	wantKeys(t, b, "", odd)
	wantUploads(t, b, "", odd)
}

// gatewayPages answers with a 200 that is not the store's result. S3 itself sends
// the 200 and then blanks while it finishes an upload, so a cut can leave just those.
func gatewayPages(t *testing.T, driver Driver) {
	for _, page := range []string{"", "  \n", `<?xml version="1.0" encoding="UTF-8"?>` + "\n ", "<html><body>Please wait</body></html>"} {
		b := driver.open(t, mock(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) }))
		_, err := b.StartUpload(t.Context(), "key")
		wantKind(t, fmt.Sprintf("StartUpload with %q", page), err, nil)

		err = b.FinishUpload(t.Context(), remote.Multipart{Key: "key", ID: "1"}, []string{"AAAAAA== etag"})
		wantKind(t, fmt.Sprintf("FinishUpload with %q", page), err, nil)

		err = nil
		for _, err = range b.ListUploads(t.Context(), "") {
		}
		wantKind(t, fmt.Sprintf("ListUploads with %q", page), err, nil)
	}
}

// redirects checks a reply that S3 gives for a new bucket. A signature holds for
// one host, so following it cannot work.
func redirects(t *testing.T, driver Driver) {
	elsewhere := mock(t, func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	b := driver.open(t, mock(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", elsewhere.Endpoint)
		refuse(w, http.StatusTemporaryRedirect, "TemporaryRedirect")
	}))
	_, _, err := b.Get(t.Context(), "key", 0, -1)
	wantKind(t, "Get", err, nil)
}

func refusedBucketNames(t *testing.T, driver Driver) {
	config := mock(t, func(w http.ResponseWriter, _ *http.Request) { refuse(w, 400, "InvalidBucketName") })
	config.Bucket = "two..dots"
	b, err := driver(t.Context(), config)
	if err == nil {
		_, _, err = b.Get(t.Context(), "key", 0, -1)
	}
	wantKind(t, config.Bucket, err, remote.ErrMisconfigured)
}
