package buckets

import (
	"testing"

	"github.com/tierlog/tierlog/internal/config"
)

func TestDriver(t *testing.T) {
	s3 := config.Location{Bucket: "logs"}
	for c, want := range map[config.Remote]string{
		{Location: config.Location{Dir: "data"}, Driver: "aws"}:                            "directory",
		{Location: s3, Driver: "auto"}:                                                     "aws",
		{Location: s3, Driver: "auto", Endpoint: "https://S3.eu-west-1.amazonaws.com:443"}: "aws",
		{Location: s3, Driver: "auto", Endpoint: "https://s3.cn-north-1.amazonaws.com.cn"}: "aws",
		{Location: s3, Driver: "auto", Endpoint: "http://127.0.0.1:9000"}:                  "minio",
		{Location: s3, Driver: "aws", Endpoint: "http://127.0.0.1:9000"}:                   "aws",
		{Location: s3, Driver: "minio"}:                                                    "minio",
	} {
		if got := Driver(c); got != want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
