package buckettest

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/remote"
)

// BenchUpload measures the upload of a 64 MiB segment object, directly and through
// the S3-like proxy. It alternates with a bare presigned PUT of the same bytes, and
// reports its rate as a share of that.
func BenchUpload(b *testing.B, driver Driver, store remote.S3Config) {
	isolate(b)
	proxy, err := s3proxy.Start(store.Endpoint, s3proxy.S3Like())
	check(b, err)
	defer proxy.Close()
	data := noise(64 << 20)
	for _, route := range [][2]string{{"loopback", store.Endpoint}, {"s3-like", proxy.URL}} {
		b.Run(route[0], func(b *testing.B) {
			store.Endpoint = route[1]
			c := client(driver.open(b, store))
			var ours, raw time.Duration
			for i := 0; b.Loop(); i++ {
				key, began := fmt.Sprint(route[0], i), time.Now()
				check(b, upload(b.Context(), c, key, data))
				ours += time.Since(began)
				raw += rawPut(b, store, data)
				check(b, c.Delete(b.Context(), key, "raw"))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*len(data))/1e6/ours.Seconds(), "MB/s")
			b.ReportMetric(100*raw.Seconds()/ours.Seconds(), "%-of-raw")
		})
	}
}

func rawPut(b *testing.B, store remote.S3Config, data []byte) time.Duration {
	endpoint, err := url.Parse(store.Endpoint)
	check(b, err)
	signer, err := minio.New(endpoint.Host, &minio.Options{
		Region: store.Region, Creds: credentials.NewStaticV4(store.AccessKey, store.SecretKey, ""),
	})
	check(b, err)
	target, err := signer.PresignedPutObject(b.Context(), store.Bucket, "raw", time.Hour)
	check(b, err)
	request, err := http.NewRequestWithContext(b.Context(), http.MethodPut, target.String(), section(data))
	check(b, err)
	request.ContentLength = int64(len(data))
	began := time.Now()
	response, err := http.DefaultClient.Do(request)
	check(b, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		b.Fatalf("the raw PUT got %s", response.Status)
	}
	return time.Since(began)
}
