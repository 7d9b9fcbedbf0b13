package buckettest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/remote"
)

// rig is a driver that reaches a real store through a proxy.
type rig struct {
	driver Driver
	config remote.S3Config
	proxy  *s3proxy.Proxy
	client *remote.Client // through the proxy
	direct remote.Bucket  // past it
}

// RunFaults checks a driver, under a remote.Client, against the ways in which stores
// and networks fail. The store must come from StartMinIO.
func RunFaults(t *testing.T, driver Driver, store remote.S3Config) {
	isolate(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *rig)
	}{
		{"LostReplyIsSettledByReadingBack", lostReply},
		{"WriteInProgressIsRetried", writeInProgress},
		{"RunOfConflictsHarmsNoOtherCall", runOfConflicts},
		{"ProbeRefusesWithTheCause", probeRefuses},
		{"WrongSettingsAreNamed", wrongSettings},
		{"UploadsArePlainBodies", plainBodies},
		{"StoreChecksIntegrity", integrity},
		{"RetriesSendTheWholeBody", retriedBodies},
		{"LostReplyToFinish", lostFinish},
		{"CancelledUploadLeavesNoParts", cancelledUpload},
		{"BrokenDownloadsResume", brokenDownloads},
		{"EncryptionAndStorageClass", encryptionAndClass},
	} {
		t.Run(test.name, func(t *testing.T) {
			proxy, err := s3proxy.Start(store.Endpoint, s3proxy.Shape{})
			check(t, err)
			defer proxy.Close()
			r := &rig{driver: driver, config: store, proxy: proxy}
			r.config.Prefix = rand.Text()
			r.direct = driver.open(t, r.config)
			r.config.Endpoint = proxy.URL
			r.client = client(driver.open(t, r.config))
			test.run(t, r)
		})
	}
}

var (
	isPut = s3proxy.Method(http.MethodPut)
	isGet = s3proxy.Method(http.MethodGet)
)

func hasQuery(method, name string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.Method == method && r.URL.Query().Has(name) }
}

func lostReply(t *testing.T, r *rig) {
	var version remote.Version
	for i, fault := range []s3proxy.Fault{{Applied: true, Drop: true}, {Applied: true, Status: 500, Code: "InternalError"}} {
		r.proxy.Inject(s3proxy.First(1, isPut, fault))
		r.proxy.Reset()
		body := fmt.Append(nil, "commit ", i)
		var err error
		version, err = r.client.Swap(t.Context(), "manifest", body, version)
		check(t, err)
		if stored := wantObject(t, r.direct, "manifest", body); stored != version || r.proxy.Count(http.MethodGet, "") == 0 {
			t.Fatalf("got version %q, stored %q, by the requests %v", version, stored, r.proxy.Counts())
		}
	}
}

func writeInProgress(t *testing.T, r *rig) {
	r.proxy.Inject(s3proxy.First(2, isPut, s3proxy.Fault{Status: 409, Code: "ConditionalRequestConflict"}))
	check(t, r.client.Create(t.Context(), "tail", strings.NewReader("batches"), 7))
	wantObject(t, r.direct, "tail", []byte("batches"))
}

func runOfConflicts(t *testing.T, r *rig) {
	put(t, r.direct, "taken", []byte("theirs"))
	for range 60 {
		_, err := r.client.Swap(t.Context(), "taken", []byte("ours"), "")
		wantError(t, err, remote.ErrConflict)
	}
	r.proxy.Inject(s3proxy.First(2, isGet, s3proxy.Fault{Status: 503, Code: "SlowDown"}))
	_, _, err := r.client.Read(t.Context(), "taken")
	check(t, errors.Join(err, r.client.Health()))
}

func probeRefuses(t *testing.T, r *rig) {
	// The proxy cannot take a signed header out, so it answers as such a store would.
	on := func(header string, fault s3proxy.Fault) func(*http.Request) s3proxy.Fault {
		return s3proxy.First(1000, func(r *http.Request) bool { return r.Header.Get(header) != "" }, fault)
	}
	accept := func(header string) func(*http.Request) s3proxy.Fault {
		return func(r *http.Request) s3proxy.Fault {
			if r.Header.Get(header) == "" {
				return s3proxy.Fault{}
			}
			return s3proxy.Fault{Rewrite: func(response *http.Response) {
				response.StatusCode, response.Body = http.StatusOK, http.NoBody
				response.Header = http.Header{"Etag": {`"accepted"`}}
			}}
		}
	}
	for cause, hook := range map[string]func(*http.Request) s3proxy.Fault{
		"ignores If-None-Match": accept("If-None-Match"),
		"ignores If-Match":      accept("If-Match"),
		"NotImplemented":        on("If-None-Match", s3proxy.Fault{Status: 501, Code: "NotImplemented"}),
		"quoted ETags":          on("If-Match", s3proxy.Fault{Status: 412, Code: "PreconditionFailed"}),
		"no ETag":               s3proxy.First(1000, isPut, s3proxy.Fault{Rewrite: func(r *http.Response) { r.Header.Del("ETag") }}),
	} {
		r.proxy.Inject(hook)
		b := r.driver.open(t, r.config)
		wantError(t, client(b).Probe(t.Context()), remote.ErrMisconfigured, cause)
		check(t, remote.NewClient(b, remote.ClientOptions{NoFencing: true}).Probe(t.Context()))
		wantKeys(t, r.direct, "")
	}
}

func wrongSettings(t *testing.T, r *rig) {
	for _, wrong := range []struct {
		edit    func(*remote.S3Config)
		want    error
		mention string
	}{
		{func(c *remote.S3Config) { c.Bucket = "no-such-bucket" }, remote.ErrMisconfigured, "NoSuchBucket"},
		{func(c *remote.S3Config) { c.Region = "eu-west-3" }, remote.ErrMisconfigured, "us-east-1"},
		{func(c *remote.S3Config) { c.StorageClass = "NO_SUCH" }, remote.ErrMisconfigured, "InvalidStorageClass"},
		{func(c *remote.S3Config) { c.SecretKey = "mistyped" }, remote.ErrDenied, "SignatureDoesNotMatch"},
		{func(c *remote.S3Config) { c.AccessKey = "mistyped" }, remote.ErrDenied, "InvalidAccessKeyId"},
	} {
		config := r.config
		wrong.edit(&config)
		wantError(t, client(r.driver.open(t, config)).Probe(t.Context()), wrong.want, wrong.mention)
	}
	wantKeys(t, r.direct, "")
}

func plainBodies(t *testing.T, r *rig) {
	secure := httptest.NewTLSServer(r.proxy)
	defer secure.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)

	r.proxy.Inject(func(request *http.Request) s3proxy.Fault {
		h := request.Header
		framed := h.Get("X-Amz-Trailer")+h.Get("Content-Encoding")+h.Get("Expect") != "" || request.ContentLength < 0
		if isPut(request) && (framed || h.Get("X-Amz-Content-Sha256") != "UNSIGNED-PAYLOAD" || h.Get("Content-Md5") != "") {
			t.Errorf("the body is framed or hashed: %v", h)
		}
		if number := request.URL.Query().Get("partNumber"); number == "1" && request.ContentLength != partBytes {
			t.Errorf("the first part has %d bytes", request.ContentLength)
		}
		return s3proxy.Fault{}
	})
	for i, endpoint := range []string{r.proxy.URL, secure.URL} {
		r.config.Endpoint = endpoint
		c := client(r.driver.open(t, r.config))
		for _, size := range []int{0, 1000, partBytes + 1} {
			key, data := fmt.Sprint(i, "-", size), noise(size)
			check(t, upload(t.Context(), c, key, data))
			wantObject(t, r.direct, key, data)
		}
	}
}

func integrity(t *testing.T, r *rig) {
	for _, size := range []int{1000, partBytes + 1000} {
		var flipped atomic.Bool
		r.proxy.Inject(func(request *http.Request) s3proxy.Fault {
			if isPut(request) && request.ContentLength == 1000 && !flipped.Swap(true) {
				body, _ := io.ReadAll(request.Body)
				body[len(body)/2] ^= 1
				request.Body = io.NopCloser(bytes.NewReader(body))
			}
			return s3proxy.Fault{}
		})
		key, data := fmt.Sprint(size), noise(size)
		check(t, upload(t.Context(), r.client, key, data))
		wantObject(t, r.direct, key, data)
		if !flipped.Load() {
			t.Fatal("no bit was flipped")
		}
	}
}

func retriedBodies(t *testing.T, r *rig) {
	for _, size := range []int{1 << 20, partBytes + 1<<20} {
		var puts atomic.Int32
		r.proxy.Inject(func(request *http.Request) s3proxy.Fault {
			if !isPut(request) {
				return s3proxy.Fault{}
			}
			switch puts.Add(1) {
			case 1:
				return s3proxy.Fault{Status: 503, Code: "SlowDown"}
			case 2: // the connection breaks in the middle of the body
				_, _ = io.CopyN(io.Discard, request.Body, 1000)
				request.Body = http.NoBody
				return s3proxy.Fault{Drop: true}
			}
			return s3proxy.Fault{}
		})
		key, data := fmt.Sprint(size), noise(size)
		check(t, upload(t.Context(), r.client, key, data))
		wantObject(t, r.direct, key, data)
	}
}

func lostFinish(t *testing.T, r *rig) {
	for i, fault := range []s3proxy.Fault{{Applied: true, Drop: true}, {Status: 200, Code: "InternalError"}} {
		r.proxy.Inject(s3proxy.First(1, hasQuery(http.MethodPost, "uploadId"), fault))
		key, data := fmt.Sprint(i), noise(partBytes+1)
		check(t, upload(t.Context(), r.client, key, data))
		wantObject(t, r.direct, key, data)
	}
	wantUploads(t, r.direct, "")
}

func cancelledUpload(t *testing.T, r *rig) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.proxy.Inject(func(request *http.Request) s3proxy.Fault {
		if !isPut(request) {
			return s3proxy.Fault{}
		}
		cancel()
		return s3proxy.Fault{Drop: true}
	})
	wantError(t, upload(ctx, r.client, "segment", noise(partBytes+1)), context.Canceled)
	wantUploads(t, r.direct, "")
	wantKeys(t, r.direct, "")
}

func brokenDownloads(t *testing.T, r *rig) {
	// Only the injected stalls may time out. If a busy store's did too, the client
	// would take that for an outage and give up. The slow download lasts longer.
	const stallTimeout = 2 * time.Second
	data := noise(100_000)
	c := remote.NewClient(r.driver.open(t, r.config), remote.ClientOptions{StallTimeout: stallTimeout})
	var wg sync.WaitGroup
	hooks := map[string]func(*http.Request) s3proxy.Fault{
		"cut":     s3proxy.First(1000, isGet, s3proxy.Fault{CutAfter: 12_000}),
		"silent":  s3proxy.First(2, isGet, s3proxy.Fault{Stall: true}),
		"stalled": s3proxy.First(2, isGet, s3proxy.Fault{Stall: true, CutAfter: 30_000}),
		"slow":    s3proxy.First(1000, isGet, s3proxy.Fault{BytesPerSecond: 40_000}),
	}
	r.proxy.Inject(func(request *http.Request) s3proxy.Fault { return hooks[filepath.Base(request.URL.Path)](request) })
	for key := range hooks {
		put(t, r.direct, key, data)
		wg.Go(func() {
			got := make([]byte, len(data))
			if n, err := c.ReadAt(t.Context(), key, got, 5); err != nil || !bytes.Equal(got[:n], data[5:]) {
				t.Errorf("%s: ReadAt gave %d bytes and %v", key, n, err)
			}
		})
		wg.Go(func() {
			if got, _, err := c.Read(t.Context(), key); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%s: Read gave %d bytes and %v", key, len(got), err)
			}
		})
	}
	wg.Wait()
}

func encryptionAndClass(t *testing.T, r *rig) {
	r.config.KMSKey, r.config.StorageClass = minioKMSKey, "reduced_redundancy"
	b := r.driver.open(t, r.config)
	c := client(b)
	check(t, c.Probe(t.Context()))
	objects := map[string][]byte{"manifest": noise(10), "small": noise(20), "large": noise(partBytes + 1)}
	_, err := c.Swap(t.Context(), "manifest", objects["manifest"], "")
	check(t, errors.Join(err, upload(t.Context(), c, "small", objects["small"]), upload(t.Context(), c, "large", objects["large"])))

	for key, data := range objects {
		stored := make(chan http.Header, 1)
		r.proxy.Inject(s3proxy.First(1, isGet, s3proxy.Fault{Rewrite: func(r *http.Response) { stored <- r.Header }}))
		wantObject(t, b, key, data)
		h := <-stored
		encrypted := strings.HasSuffix(h.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"), minioKMSKey)
		if cold := h.Get("X-Amz-Storage-Class") == "REDUCED_REDUNDANCY"; !encrypted || cold != (key != "manifest") {
			t.Errorf("%s is stored as %v", key, h)
		}
	}
}
